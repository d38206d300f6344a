"""Debian's real ROCm, moved into AMD's layout. Both stand-ins here say that they are stand-ins."""

import re
from pathlib import Path, PurePosixPath

from rocforge.catalog.targets import parse_targets
from rocforge.elf.bundles import read_bundles
from rocforge.elf.kernel_data import is_needed
from rocforge.elf.linkage import is_elf, read_elf
from rocforge.elf.prune import prune_library
from rocforge.progress import Progress
from rocforge.roots.root import RootSpec, ensure_root
from rocforge.system import cache
from support import amd
from support.standin_compiler import LLVM, compiler_root, host_path
from support.standin_packages import link_within, standin_packages, write_file
from support.standin_parts import LIBRARIES, content_of, dependencies, patched_copy, share

# From a path in Debian to one below ROCM_PATH. The first that matches counts.
_MOVES = (
    (rf"{LIBRARIES}/amdgcn/", "amdgcn/"),
    (rf"{LIBRARIES}/(rocblas|hipblaslt|hipsparselt)/[\d.]+/", r"lib/\1/"),
    (rf"{LIBRARIES}/", "lib/"),
    (r"/usr/(bin|include|lib/cmake|share/doc|share/miopen|share/rccl)/", r"\1/"),
)

# What stands in for each of AMD's packages of 5.4.2.
_FROM_DEBIAN_12 = {"rocm-device-libs": "rocm-device-libs"}
_FROM_DEBIAN_13 = {
    "comgr": "libamd-comgr2 libamd-comgr-dev",
    "hsa-rocr": "libhsa-runtime64-1 libhsakmt1",
    "hsa-rocr-dev": "libhsa-runtime-dev",
    "hip-runtime-amd": "libamdhip64-5 libhiprtc-builtins5",
    **{
        f"{name}{ours}": f"lib{name}{debians}"
        for name in ("rocblas", "rocsolver", "rocsparse", "hipblas", "hipsparse")
        for ours, debians in (("", "0"), ("-dev", "-dev"))
    },
}
_DEBIAN_13 = RootSpec("debian", "trixie", tuple(" ".join(_FROM_DEBIAN_13.values()).split()))


def real_5_4(settings, gpus="gfx90a"):
    """Return a release like AMD's 5.4.2 for Debian 13, and a folder of its packages' contents.

    The compiler is Debian 12's Perl hipcc and clang 15, with its HIP headers and CMake files.
    The runtime and the libraries under MAGMA are Debian 13's, with the code of `gpus` alone.
    """
    release = amd.describe.__wrapped__("5.4.2")  # A copy of our own, since its Depends change.
    generated = standin_packages(settings, release)
    old, new = compiler_root(settings), ensure_root(_DEBIAN_13, settings, Progress())

    def make(folder):
        for name in release.packages.keys() - {*_FROM_DEBIAN_12, *_FROM_DEBIAN_13}:
            share(generated / name, folder / name)
        for root, sources in ((old, _FROM_DEBIAN_12), (new, _FROM_DEBIAN_13)):
            for name, packages in sources.items():
                _move(root, packages.split(), folder / name, parse_targets(gpus))
        for library in _libraries(folder / "hip-runtime-amd") + _libraries(folder / "hsa-rocr"):
            # AMD's find each other through run paths, which the linker follows too.
            patched_copy(library, folder / "draft", [["--set-rpath", "$ORIGIN"]], settings)
            (folder / "draft").replace(library)
        _add_real_compiler(old, folder)
        _mark(folder / "rocm-core", "Debian 12's hipcc and Debian 13's libraries, as 5.4.2")

    key = cache.digest(generated.name, new.identity, gpus, content_of(__file__))
    contents = cache.ensure(settings.cache / "tests" / f"real-5.4.2-{key}", make, Progress())
    for name in _FROM_DEBIAN_13:
        release.packages[name].depends += _system_packages(new, contents / name)
    return release, contents


def as_opt_rocm(root, version, folder):
    """Link the ROCm packages of a Debian `root` into `folder`/rocm-VERSION, and return that.

    lib/ also gets the libraries of the root that they link, because this machine may lack them.
    """
    tree = folder / f"rocm-{version}"
    ours = re.compile(r"(lib)?(amd-comgr|amdhip|hip|hsa|miopen|rccl|roc|composable)")
    _move(root, list(filter(ours.match, root.packages)), tree)
    for soname, file in dependencies(root, _libraries(tree)).items():
        if not (tree / "lib" / soname).exists():
            share(file, tree / "lib" / soname)
            package = root.owner(f"{LIBRARIES}/{soname}").name
            if not (licence := tree / f"share/doc/{package}/copyright").exists():
                share(host_path(root, f"/usr/share/doc/{package}/copyright"), licence)
    write_file(tree / ".info/version", f"{version}\n")
    _mark(tree, f"Debian's ROCm {version}, in AMD's layout")
    return tree


def _mark(tree, what):
    write_file(tree / ".info/stand-in", f"{what}\n")


def _move(root, packages, tree, gpus=None):
    for inside in (file for package in packages for file in root.packages[package].files):
        name, source = _moved(inside), root.path / inside.lstrip("/")
        if not name or (tree / name).exists() or (gpus and not is_needed(name, gpus)):
            continue
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink() and "/" not in str(source.readlink()):
            (tree / name).symlink_to(source.readlink())
        elif (source := host_path(root, inside)).is_file():
            _place(source, tree / name, gpus)


def _moved(path):
    moves = (re.subn(f"^{old}", new, path) for old, new in _MOVES)
    return next((name for name, count in moves if count), None)


def _place(source, destination, gpus):
    if destination.suffix == ".cmake":
        write_file(destination, _moved_cmake(source.read_text()))
    elif gpus and ".so." in destination.name and is_elf(source) and read_bundles(source):
        prune_library(source, destination, gpus)
    else:
        share(source, destination)


def _moved_cmake(text):
    """A CMake package finds its prefix by going up from its own folder, now one level less."""
    text = re.sub(r"(get_filename_component\(.* PATH\)\n)\1{3}", r"\1" * 3, text)
    text = text.replace("/../../../../", "/../../../")
    text = text.replace("/lib/x86_64-linux-gnu/amdgcn", "/amdgcn").replace("/x86_64-linux-gnu", "")
    return re.sub(r"(libamdhip64\.so\.5)[.\d]+", r"\1", text)


def _add_real_compiler(root, folder):
    hip = folder / "hip-dev"
    (hip / "bin/hipcc").unlink()
    for script in ("hipcc", "hipcc.pl", "hipconfig", "hipconfig.pl", "hipvars.pm"):
        share(host_path(root, f"/usr/bin/{script}"), hip / "bin" / script)
    share(host_path(root, "/usr/bin/rocm_agent_enumerator"), hip / "bin/rocm_agent_enumerator")
    for file in host_path(root, f"{LIBRARIES}/cmake/hip").glob("*.cmake"):
        _place(file, hip / "lib/cmake/hip" / file.name, gpus=None)
    link_within(hip, "lib/libamdhip64.so", "lib/libamdhip64.so.5")

    llvm = folder / "rocm-llvm/llvm"
    (llvm / "bin/clang++-15").symlink_to("clang")  # Debian's hipcc calls it by this name.
    (builtins,) = host_path(root, LLVM).glob("lib/clang/15.*/lib/linux/*.builtins-x86_64.a")
    share(builtins, llvm / builtins.relative_to(host_path(root, LLVM)))


def _libraries(tree):
    return [path for path in Path(tree).glob("lib/*.so*") if not path.is_symlink() and is_elf(path)]


def _system_packages(root, tree):
    """The packages of `root`, other than its ROCm, that the libraries in `tree` link."""
    sonames = {soname for library in _libraries(tree) for soname in read_elf(library).needed}
    owners = {root.owner(PurePosixPath(LIBRARIES, soname)).name for soname in sonames}
    return sorted(owners - set(_DEBIAN_13.packages))
