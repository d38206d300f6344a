"""Build roots: where their packages come from, and how commands run in them."""
