"""What a recipe's script can see of this machine, when conda-build runs it in a root."""

from dataclasses import replace
from pathlib import Path, PurePath

import pytest

from rocforge.builders.conda_build import CONDA_BUILD, BuildSite
from rocforge.recipe.recipe import Recipe
from rocforge.suppliers.base import RocmInstall
from rocforge.system.cache import workspace
from support.standin_compiler import compiler_root

pytestmark = pytest.mark.real


def words_of(script, settings, progress):
    """Build a recipe with this script, and return what follows "sees" in its output."""
    files = {
        "meta.yaml": b"package:\n  name: a\n  version: '1'\nbuild:\n  string: '0'\n",
        "build.sh": script.encode(),
    }
    recipe = Recipe("a", "1", "0", "a", files, has_environment=False)
    rocm = RocmInstall(PurePath("/usr"), compiler_root(settings))
    with workspace(settings) as place:
        site = BuildSite(rocm, place, place.folder / "staging", 1, settings, progress)
        CONDA_BUILD.build(recipe, site)
    lines = site.log_of(recipe).read_text().splitlines()
    (seen,) = [line.split()[1:] for line in lines if line.startswith("sees ")]
    return seen


def test_a_script_sees_the_cgroups_that_limit_its_memory(settings, progress):
    seen = words_of("echo sees $(cat /proc/self/cgroup) $(ls /sys/fs/cgroup)", settings, progress)
    ours = Path("/proc/self/cgroup").read_text().split()
    assert set(seen) == {*ours, *(entry.name for entry in Path("/sys/fs/cgroup").glob("*"))}


def test_its_paths_have_one_length_wherever_the_workspace_is(settings, progress, tmp_path):
    """A library keeps the room of its first run path, and ccache hashes relative paths."""
    script = "echo sees ${#PREFIX} ${#SRC_DIR} $(realpath -m --relative-to=$SRC_DIR $PREFIX)"
    near, far = (
        words_of(script, replace(settings, scratch=tmp_path / name), progress)
        for name in ("near", "a/long/way/off")
    )
    assert near == far == ["255", "233", "../_h_env_placehold_placehold"]
