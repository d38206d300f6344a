"""ROCm versions, GPU targets, the release table and the plan. Pure: no I/O but the table."""
