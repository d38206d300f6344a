"""One module a product, named as in the release table, with `recipes(kit) -> list[Recipe]`."""
