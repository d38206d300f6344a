"""Indexing, storing and publishing conda channels."""
