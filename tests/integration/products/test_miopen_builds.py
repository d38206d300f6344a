"""Whole builds of MIOpen: Debian's real ones, and stand-ins for AMD's binary and for the source."""

from pathlib import Path

import pytest

import support
from rocforge.catalog.model import Supplier
from rocforge.catalog.targets import parse_targets
from rocforge.elf.image import open_image
from rocforge.elf.imports import Import, imports_of
from rocforge.elf.relink import Relink
from rocforge.elf.rewrite import rewrite
from rocforge.products.miopen.checks import LAYERS, layer_checks
from rocforge.progress import Progress
from rocforge.verify.report import read_report
from rocforge.verify.smoke.environment import create_test_environment
from rocforge.verify.smoke.gpu import on_gpus
from support.builds import User
from support.graphs import graph_of

pytestmark = [pytest.mark.real, pytest.mark.slow]

STANDIN = Path(*support.__path__) / "standin_sources/miopen"
GPU = "gfx1100"


def undo_the_support(library):
    """Give MIOpen back its own imports, as rocforge's first release left them."""
    with open_image(library) as image:
        ours = [each for each in imports_of(image).values() if "rocforge_miopen_" in each.name]
    restored = {each: Import(each.name.removeprefix("rocforge_miopen_")) for each in ours}
    assert restored
    rewrite(library, [Relink(imports=restored)])


@pytest.mark.parametrize(
    ("rocm", "broken"),
    [("6.4", [layer.name for layer in LAYERS]), ("7.2", ["dropout"])],
)
def test_debians_miopen_passes_only_with_the_support_library(settings, tmp_path, rocm, broken):
    user = User(tmp_path / "user")
    user.run("build", "miopen", f"--rocm={rocm}", "--supplier=debian", f"--arch={GPU}")
    smoke = read_report(user.package(f"miopen-rocm{rocm}")).outcomes
    launched = {o.check for o in smoke if (o.ran_on, o.status) == ("dry-run", "passed")}
    assert {f"MIOpen {layer.name}" for layer in LAYERS} <= launched
    assert "MIOpen obeys the user's settings" in launched

    system = graph_of(rocm, "miopen", supplier=Supplier.DEBIAN).platform.system
    environment = create_test_environment(
        [f"miopen-rocm{rocm}"], user.output, Supplier.DEBIAN, system, tmp_path, settings, Progress()
    )
    undo_the_support(environment.prefix / "lib/libMIOpen.so")
    layers = [layer for layer in LAYERS if layer.name in broken]
    outcomes = on_gpus(
        environment, parse_targets(GPU), "MIOpen", lambda device: layer_checks(device, layers)
    )
    failed = {o.check for o in outcomes if (o.ran_on, o.status) == ("dry-run", "failed")}
    assert {f"MIOpen {name}" for name in broken} <= failed
