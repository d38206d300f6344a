"""Libraries from a real hipcc, judged by the real loader, comgr and clang-offload-bundler."""

import pytest

from rocforge.catalog.targets import parse_targets
from rocforge.elf.bundles import read_bundles
from rocforge.elf.prune import prune_library
from rocforge.elf.relocate import relocate
from support.bundle_tools import RocmTools
from support.standin_compiler import compiler_root

pytestmark = pytest.mark.real

TARGETS = ["gfx900", "gfx90a:xnack+", "gfx90a:xnack-"]
KEPT = TARGETS[1:]


@pytest.fixture(scope="module")
def tools(settings, tmp_path_factory):
    return RocmTools(compiler_root(settings).path, tmp_path_factory.mktemp("hip"))


@pytest.fixture(scope="module")
def objects(tools):
    return tools.compile("kernel", TARGETS)


@pytest.mark.parametrize(
    "flags",
    [
        "-fuse-ld=bfd",
        "-fuse-ld=bfd -Wl,-z,pack-relative-relocs",
        "-fuse-ld=lld",
        "-fuse-ld=lld -Wl,-z,pack-relative-relocs,--build-id=none",
    ],
)
def test_rocm_finds_each_kept_object_unchanged(tools, objects, patchelf, flags):
    library = tools.link("libkernels.so", objects, flags.split())
    count, before = tools.inspect(library, TARGETS)
    assert count == 2
    assert [list(finding.by_comgr) for finding in before] == [TARGETS] * 2
    assert [{e.id for e in bundle.entries if e.size} for bundle in read_bundles(library)] == [
        set(finding.by_bundler) for finding in before
    ]

    result = prune_library(library, library, parse_targets("gfx90a"))
    assert result.size_after < result.size_before
    pruned = tools.inspect(library, TARGETS)
    relocate(library, ["$ORIGIN"], patchelf)
    assert tools.inspect(library, TARGETS) == pruned

    for old, new in zip(before, pruned[1], strict=True):
        assert new.by_comgr == {target: old.by_comgr[target] for target in KEPT}
        assert new.by_bundler == {
            name: code for name, code in old.by_bundler.items() if not name.endswith("gfx900")
        }


def test_relocatable_device_code_whose_records_share_one_bundle(tools):
    objects = tools.compile("rdc", ["gfx900", "gfx90a"], ["-fgpu-rdc"])
    library = tools.folder / "librdc.so"
    architectures = ["--offload-arch=gfx900", "--offload-arch=gfx90a"]
    tools.run(
        "hipcc", "-shared", "-fgpu-rdc", "--hip-link", *architectures, *objects, "-o", library
    )
    _, before = tools.inspect(library, ["gfx90a"])
    prune_library(library, library, parse_targets("gfx90a"))
    _, after = tools.inspect(library, ["gfx900", "gfx90a"])
    assert before[0].by_comgr
    assert [finding.by_comgr for finding in after] == [finding.by_comgr for finding in before]
