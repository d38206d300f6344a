"""The cache, downloads, processes, conda environments and archives."""
