"""What a recipe's script can see of this machine, when conda-build runs it in a root."""

from pathlib import Path, PurePath

import pytest

from rocforge.builders.conda_build import CONDA_BUILD, BuildSite
from rocforge.recipe.recipe import Recipe
from rocforge.suppliers.base import RocmInstall
from rocforge.system.cache import workspace
from support.standin_compiler import compiler_root

pytestmark = pytest.mark.real


def test_a_script_sees_the_cgroups_that_limit_its_memory(settings, progress):
    files = {
        "meta.yaml": b"package:\n  name: a\n  version: '1'\nbuild:\n  string: '0'\n",
        "build.sh": b"echo sees $(cat /proc/self/cgroup) $(ls /sys/fs/cgroup)",
    }
    recipe = Recipe("a", "1", "0", "a", files, has_environment=False)
    rocm = RocmInstall(PurePath("/usr"), compiler_root(settings))
    with workspace(settings) as place:
        site = BuildSite(rocm, place, place.folder / "staging", 1, settings, progress)
        CONDA_BUILD.build(recipe, site)
    lines = site.log_of(recipe).read_text().splitlines()
    (seen,) = [line.split()[1:] for line in lines if line.startswith("sees ")]
    ours = Path("/proc/self/cgroup").read_text().split()
    assert set(seen) == {*ours, *(entry.name for entry in Path("/sys/fs/cgroup").glob("*"))}
