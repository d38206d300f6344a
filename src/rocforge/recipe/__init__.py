"""Conda recipes, and what products make them from."""
