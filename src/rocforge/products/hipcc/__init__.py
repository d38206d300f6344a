"""The HIP compiler."""

from rocforge.products.base import Product
from rocforge.products.hipcc import checks, recipes


class Hipcc(Product):
    recipes = staticmethod(recipes.recipes)
    checks_on_old_glibc = staticmethod(checks.checks_on_old_glibc)
    checks = staticmethod(checks.checks)


PRODUCT = Hipcc()
