"""MIOpen."""

from rocforge.products.base import Product
from rocforge.products.miopen import checks, recipes


class Miopen(Product):
    recipes = staticmethod(recipes.recipes)
    checks_on_old_glibc = staticmethod(checks.host_checks)
    checks = staticmethod(checks.checks)


PRODUCT = Miopen()
