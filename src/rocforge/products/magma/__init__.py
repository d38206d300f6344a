"""MAGMA."""

from rocforge.products.base import Product
from rocforge.products.magma import checks, recipes


class Magma(Product):
    recipes = staticmethod(recipes.recipes)
    checks_on_old_glibc = staticmethod(checks.checks)
    checks = staticmethod(checks.checks)


PRODUCT = Magma()
