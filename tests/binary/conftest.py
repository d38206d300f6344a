import pytest

from rocforge.progress import Progress
from rocforge.toolchain.conda import tool_environment
from support.bundles import plain_bundle
from support.elf import make_library


@pytest.fixture(scope="session")
def patchelf(settings):
    return tool_environment(["patchelf=0.17.2"], settings, Progress()) / "bin/patchelf"


@pytest.fixture
def library(tmp_path):
    """Three bundles for three GPUs, alone in its folder."""
    bundles = [plain_bundle(["gfx900", "gfx90a", "gfx1100"], seed) for seed in range(3)]
    return make_library(tmp_path / "in/libgpu.so", bundles=bundles)
