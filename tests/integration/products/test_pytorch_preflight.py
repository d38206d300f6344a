import os
from dataclasses import replace
from pathlib import PurePath

import pytest

from rocforge.address import Address
from rocforge.catalog.model import Supplier
from rocforge.channel.folder import add_to_folder
from rocforge.errors import MachineError
from rocforge.products.pytorch import recipes as pytorch_preflight
from rocforge.settings import Settings
from rocforge.suppliers.base import RocmInstall
from rocforge.system.conda import can_solve
from support.graphs import graph_of
from support.packages import make_package


@pytest.fixture
def preflight(tmp_path, monkeypatch):
    """Returns the complaint, given what ROCm and conda-forge lack and the gigabytes of memory."""

    def run(headers=(), packages=(), memory=100):
        for name in {"rocprim", "hipcub", "thrust"} - set(headers):
            (tmp_path / "include" / name).mkdir(parents=True)
        monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": memory, "SC_PAGE_SIZE": 10**9}.get)
        monkeypatch.setattr(
            pytorch_preflight,
            "can_solve",
            lambda specs, _: not any(spec.split()[0] in packages for spec in specs),
        )
        node = graph_of("6.4", "pytorch", supplier=Supplier.AMD).root
        try:
            pytorch_preflight.preflight(
                node, RocmInstall(PurePath(tmp_path)), Settings(tmp_path, tmp_path)
            )
        except MachineError as error:
            return error.cause
        return None

    return run


def test_a_machine_that_has_everything_passes(preflight):
    assert preflight() is None


def test_all_that_is_lacking_is_named_at_once(preflight):
    complaint = preflight(["hipcub", "thrust"], ["pyyaml", "ninja", "libstdcxx"], memory=3)
    for words in (
        "no hipcub",
        "no thrust",
        "pyyaml",
        "ninja",
        "needs libstdcxx >=",
        "this machine has 3000 MB",
    ):
        assert words in complaint
    assert "rocprim" not in complaint
    assert "numpy" not in complaint


def test_a_missing_python_is_not_blamed_on_its_packages(preflight):
    assert preflight(packages=["python"]).endswith(
        "no Python 3.12. Choose another with PYTHON_VERSION."
    )


@pytest.mark.real
def test_solving_alone_installs_nothing(tmp_path):
    add_to_folder(tmp_path / "channel", [make_package(tmp_path, "libstdcxx", "14.2")])
    settings = replace(
        Settings(tmp_path / "cache", tmp_path), conda_forge=Address(str(tmp_path / "channel"))
    )
    assert can_solve(["libstdcxx >=14"], settings)
    assert not can_solve(["libstdcxx >=16"], settings)
    assert not list((tmp_path / "cache").glob("pkgs/libstdcxx*"))
