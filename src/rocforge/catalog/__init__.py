"""The catalog, and the values that it is made of: ROCm versions and GPU targets."""
