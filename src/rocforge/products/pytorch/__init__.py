"""PyTorch."""

from rocforge.products.base import Product
from rocforge.products.pytorch import checks, preflight, recipes


class Pytorch(Product):
    recipes = staticmethod(recipes.recipes)
    checks_on_old_glibc = staticmethod(checks.checks_on_old_glibc)
    checks = staticmethod(checks.checks)
    preflight = staticmethod(preflight.preflight)


PRODUCT = Pytorch()
