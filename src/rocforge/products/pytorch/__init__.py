"""PyTorch."""

from rocforge.products.base import Product
from rocforge.products.pytorch import checks, preflight, recipes


class Pytorch(Product):
    recipes = staticmethod(recipes.recipes)
    checks = staticmethod(checks.checks)
    preflight = staticmethod(preflight.preflight)


PRODUCT = Pytorch()
