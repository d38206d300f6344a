"""Rewrites the README's support table from the release table. `make docs` runs it."""

import re

from rocforge.catalog.loading import builtin_catalog
from rocforge.catalog.support import support_markdown
from rocforge.resources import DATA

readme = DATA / "README.md"
table = re.compile(r"^\| ROCm \| Supplier .*\n(\|.*\n)*", re.MULTILINE)
readme.write_text(table.sub(lambda _: support_markdown(builtin_catalog()), readme.read_text()))
