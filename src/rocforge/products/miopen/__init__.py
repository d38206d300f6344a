"""MIOpen."""

from rocforge.products.base import Product
from rocforge.products.miopen import checks, recipes


class Miopen(Product):
    recipes = staticmethod(recipes.recipes)
    checks = staticmethod(checks.checks)


PRODUCT = Miopen()
