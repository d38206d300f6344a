"""Where ROCm, build roots, sources and the conda tools come from."""
