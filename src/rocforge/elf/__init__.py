"""ELF files, offload bundles and kernel data. Knows nothing of conda."""
