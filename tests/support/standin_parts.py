"""What every stand-in ROCm tree shares: the compiler, the real runtime, and compiled objects."""

import os
import shutil
import subprocess
from pathlib import Path

from rocforge.elf.linkage import read_elf
from rocforge.files import sha256_of
from rocforge.progress import Progress
from rocforge.system import cache, host_tools
from rocforge.system.conda import tool_environment
from support.standin_compiler import LLVM, compiler_root, host_path, run_in

SOURCES = Path(__file__).parent / "standin_sources" / "rocm"
TARGETS = ("gfx906", "gfx90a", "gfx1030")
KERNEL_LIBRARIES = ("rocblas", "rocsolver", "rocsparse")
INTERFACE_LIBRARIES = {"hipblas": "rocblas", "hipsparse": "rocsparse"}
LIBRARIES = "/usr/lib/x86_64-linux-gnu"

# Whatever has bash and g++ has these.
_ON_EVERY_HOST = ("ld-linux", "libc.", "libm.", "libgcc_s.", "libstdc++.", "libtinfo.", "libz.")


def standin_parts(settings):
    """A cached folder with llvm/, amdgcn/ and objects/."""
    host_tools.require([host_tools.Requirement("g++", "g++", "gcc-c++")], settings, Progress())
    root = compiler_root(settings)

    def make(folder):
        _copy_compiler(root, folder, settings)
        _compile(root, folder / "objects")

    key = cache.digest(root.identity, content_of(__file__, *sorted(SOURCES.iterdir())))
    return cache.ensure(settings.cache / "tests" / f"rocm-parts-{key}", make, Progress())


def content_of(*files):
    return [sha256_of(Path(file)) for file in files]


def share(source, destination):
    """Place a file or folder through hard links, where the file system allows them."""
    destination = Path(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if Path(source).is_dir():
        shutil.copytree(source, destination, symlinks=True, copy_function=share)
        return
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def copy_with_run_path(source, destination, run_path, settings):
    patchelf = tool_environment(["patchelf"], settings, Progress()) / "bin/patchelf"
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)
    subprocess.run([patchelf, "--set-rpath", run_path, destination], check=True)


def dependencies(root, files):
    """By soname, the libraries of `root` that `files` load and that a host may lack."""
    found, pending = {}, list(files)
    while pending:
        for soname in read_elf(pending.pop()).needed:
            if soname not in found and not soname.startswith(_ON_EVERY_HOST):
                found[soname] = host_path(root, f"{LIBRARIES}/{soname}")
                pending.append(found[soname])
    return found


def _copy_compiler(root, folder, settings):
    llvm = folder / "llvm"
    for name in ("clang", "clang-offload-bundler", "lld"):
        share(host_path(root, f"{LLVM}/bin/{name}"), llvm / "bin" / name)
    for soname, file in dependencies(root, (llvm / "bin").iterdir()).items():
        if read_elf(file).runpath or not dependencies(root, [file]):
            share(file, llvm / "lib" / soname)
        else:
            copy_with_run_path(file, llvm / "lib" / soname, "$ORIGIN", settings)
    (llvm / "bin/clang++").symlink_to("clang")
    (llvm / "bin/ld.lld").symlink_to("lld")
    (headers,) = host_path(root, LLVM).glob("lib/clang/*/include")
    share(headers, llvm / "lib/clang" / headers.parent.name / "include")
    share(host_path(root, f"{LIBRARIES}/amdgcn"), folder / "amdgcn")


def _compile(root, folder):
    shutil.copytree(SOURCES, folder)
    targets = [f"--offload-arch={target}" for target in TARGETS]
    for name in KERNEL_LIBRARIES:
        names = [f"-DENTRY={name}_standin", f"-DKERNEL={name}_kernel"]
        command = ["hipcc", *targets, *names, "-fPIC", "-c", "kernel.cpp", "-o", f"{name}.o"]
        run_in(root, command, folder)
    for name, backend in INTERFACE_LIBRARIES.items():
        names = [f"-DENTRY={name}_standin", f"-DBACKEND={backend}_standin"]
        run_in(root, ["gcc", *names, "-fPIC", "-c", "interface.c", "-o", f"{name}.o"], folder)
    run_in(root, ["gcc", "-fPIC", "-c", "comgr.c", "tinfo.c"], folder)
    for target in TARGETS:
        options = [f"--offload-arch={target}", "--cuda-device-only", "--no-gpu-bundle-output"]
        run_in(root, ["hipcc", *options, "-c", "kernel.cpp", "-o", f"{target}.hsaco"], folder)
