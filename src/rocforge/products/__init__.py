"""The products. Each is a package here, named as in the catalog, that defines `PRODUCT`."""

import importlib

from rocforge.products.base import Product


def product_named(name: str) -> Product:
    product: Product = importlib.import_module(f"{__name__}.{name}").PRODUCT
    return product
