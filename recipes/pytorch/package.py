"""Lays a part of a finished build out as one package: `package.py NAME REPACK_JSON`.

libtorch has the GPU code. libtorch-host has the other C++ libraries, the headers and the CMake
files, in the prefix's own folders. pytorch has the rest, with links where Python code and
extensions expect to find those.
"""

import os
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from rocforge.catalog.targets import parse_targets
from rocforge.elf.bundles import read_bundles
from rocforge.elf.linkage import run_paths_to
from rocforge.elf.relocate import Relocate, relocate
from rocforge.elf.rewrite import rewrite
from rocforge.errors import BuildError, RocforgeError
from rocforge.repack.assemble import assemble, find_patchelf, host_binaries
from rocforge.repack.notices import Taken, selected, write_notices
from rocforge.repack.selection import RepackSpec, Selection, Tree, private_sonames, select

# The library with the GPU code, and the empty one that links it.
FOR_EACH_SET = ("libtorch_hip.so", "libtorch.so")
# Submodules install their headers beside these, and in the prefix those names are other packages'.
HEADERS = [f"include/{name}" for name in ("ATen", "c10", "caffe2", "torch")]
CMAKE_FILES = [f"share/cmake/{name}" for name in ("ATen", "Caffe2", "Torch")]
# Modules of ours for torch.cuda, each with a function `install`.
ADDED_MODULES = ("compute_node", "sensors", "served_gpus")
EXPECTTEST = Path("/usr/lib/python3/dist-packages/expecttest")
RECIPE = Path(__file__).parent


@dataclass(frozen=True)
class Build:
    spec: RepackSpec
    source: Path
    prefix: Path

    @property
    def library_folders(self) -> list[Path]:
        return [self.prefix / "lib/rocforge" / self.spec.component, self.prefix / "lib"]

    def libraries(self) -> Selection:
        folders = [str(self.source / "torch/lib"), *self.spec.library_dirs]
        spec, rocm = replace(self.spec, library_dirs=folders), Tree(Path(os.environ["ROCM_PATH"]))
        # The bindings are pytorch's, but the private libraries that they link lie with the others.
        with_bindings = select(replace(spec, optional=[*spec.optional, "libtorch_python.so"]), rocm)
        return replace(with_bindings, libraries=select(spec, rocm).libraries)


def package_host(build: Build) -> None:
    selection = build.libraries()
    own = {name: each for name, each in selection.libraries.items() if name not in FOR_EACH_SET}
    if misplaced := [name for name, library in own.items() if read_bundles(library.path)]:
        raise BuildError(
            f"{misplaced[0]} holds GPU code, which a package for every GPU cannot have.",
            "Add it to FOR_EACH_SET in package.py. Nothing needs compiling again.",
        )
    selection = replace(selection, libraries=own)
    assemble(selection, build.spec, build.prefix, None, find_patchelf())
    write_notices(selected(selection, build.spec))

    for folder in (*HEADERS, *CMAKE_FILES):
        shutil.copytree(build.source / "torch" / folder, build.prefix / folder)
    # It names the folder in which PyTorch was built.
    aten = build.prefix / "share/cmake/ATen/ATenConfig.cmake"
    top = "${CMAKE_CURRENT_LIST_DIR}/../../.."
    aten.write_text(aten.read_text().replace(f"{build.source}/torch", top))
    abi = os.environ.get("_GLIBCXX_USE_CXX11_ABI", "1")
    config = (RECIPE / "TorchConfig.cmake").read_text().replace("@CXX11_ABI@", abi)
    (build.prefix / "share/cmake/Torch/TorchConfig.cmake").write_text(config)


def package_gpu_code(build: Build) -> None:
    selection, lib = build.libraries(), build.prefix / "lib"
    lib.mkdir(parents=True, exist_ok=True)
    for name in FOR_EACH_SET:
        run_paths = run_paths_to(build.library_folders, lib / name)
        step = Relocate(run_paths, find_patchelf(), private_sonames(selection))
        rewrite(selection.libraries[name].path, [step], lib / name)
    # served_gpus.py reads these. They are named as kernel files are, so that pruning filters them.
    (folder := lib / "libtorch/gpus").mkdir(parents=True)
    for target in map(str, parse_targets(os.environ["GPU_TARGETS"])):
        (folder / target.replace(":", "-")).write_text(f"{target}\n")
    write_notices()


def package_python(build: Build) -> None:
    site = Path(os.environ["SP_DIR"])
    torch = site / "torch"
    libraries = [f"lib/{name}" for name in (*build.spec.libraries, *build.spec.optional)]
    for name in (*libraries, *HEADERS, *CMAKE_FILES):
        _replace_with_link(torch / name, build.prefix / name)

    # Extensions look for pybind11 among PyTorch's headers, where only its submodule puts it.
    if not (headers := torch / "include/pybind11").exists():
        shutil.copytree(build.prefix / "include/pybind11", headers)

    # torch/lib comes last: a library that was found through a link would look beside the link.
    folders = [*build.library_folders, torch / "lib"]
    for path in host_binaries([*torch.rglob("*"), *site.glob("functorch/**/*.so")]):
        relocate(path, run_paths_to(folders, path), find_patchelf())

    _add_modules(torch / "cuda")

    if EXPECTTEST.is_dir():
        _add_tests(build.source / "test", torch / "test")
    write_notices([Taken(EXPECTTEST.name, EXPECTTEST, [])] if EXPECTTEST.is_dir() else [])


def _add_modules(cuda: Path) -> None:
    code = (cuda / "__init__.py").read_text()
    # Without AMD's library, PyPI's amdsmi raises KeyError, which would end `import torch`.
    code = code.replace(
        "ImportError as err:\n    _PYNVML_ERR", "Exception as err:\n    _PYNVML_ERR"
    )
    for name in ADDED_MODULES:
        shutil.copyfile(RECIPE / f"{name}.py", cuda / f"_{name}.py")
        code += f"\nfrom . import _{name}\n\n_{name}.install()\n"
    (cuda / "__init__.py").write_text(code)


def _add_tests(source: Path, folder: Path) -> None:
    """For the smoke test, with the one module that they need and conda-forge does not have."""
    shutil.copytree(EXPECTTEST, folder / EXPECTTEST.name)
    shutil.copy("/usr/share/doc/python3-expecttest/copyright", folder / EXPECTTEST.name)
    for pattern in os.environ["OWN_TESTS"].split(","):
        for path in source.glob(pattern):
            destination = folder / path.relative_to(source)
            destination.parent.mkdir(exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy)(path, destination)


def _replace_with_link(path: Path, target: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
    else:
        return
    path.symlink_to(os.path.relpath(target, path.parent))


PACKAGES = {"libtorch-host": package_host, "libtorch": package_gpu_code, "pytorch": package_python}

if __name__ == "__main__":
    try:
        repack_spec = RepackSpec.from_json(Path(sys.argv[2]).read_text())
        PACKAGES[sys.argv[1]](
            Build(repack_spec, Path(os.environ["SRC_DIR"]), Path(os.environ["PREFIX"]))
        )
    except RocforgeError as error:
        sys.exit(f"error: {error}")
