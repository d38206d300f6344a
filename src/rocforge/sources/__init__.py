"""Fetching a product's source, and recording exactly what it is."""
