"""A small stand-in for AMD's /opt/rocm-X.Y.Z that can be moved, and runs with no namespaces.

Real, from Debian's ROCm 5.2.3: clang, lld, the bundler, the device libraries, HIP and HSA.
Stand-ins: hipcc, the CMake packages, comgr, libtinfo.so.5 and the five math libraries, which
have the real sonames and dependencies, and real kernels for `TARGETS` where the originals do.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePath

from rocforge.catalog.version import RocmVersion
from rocforge.progress import Progress
from rocforge.roots.root import Root
from rocforge.settings import Settings
from rocforge.system import cache
from support import standin_parts as parts
from support.standin_compiler import compiler_root, host_path
from support.standin_parts import LIBRARIES, TARGETS, share

# In the order that they are linked.
MATH_LIBRARIES = {
    "rocblas": ("hip",),
    "rocsparse": ("hip",),
    "rocsolver": ("rocblas", "hip"),
    "hipblas": ("rocsolver", "rocblas"),
    "hipsparse": ("rocsparse", "hip"),
}
_RUNTIME = {
    "libamdhip64.so.5": ("hip", "hip"),
    "libhsa-runtime64.so.1": ("hsa", "hsa-runtime64"),
    "libhsakmt.so.1": (None, "hsakmt"),
}
_NOTICE = "A stand-in for {}, written for rocforge's tests.\n"


def standin_rocm(settings, version="5.4.2", *, tinfo=6, per_component=None):
    """The path of a cached tree, which tests must not change: `copy_of` gives one that they may.

    comgr links libtinfo.so.`tinfo`; 5 is in the tree's lib/ and 6 is the host's. `per_component`
    (the default below 5.2) puts libraries in <component>/lib and comgr in lib64.
    """
    version = RocmVersion.parse(version)
    if per_component is None:
        per_component = version < RocmVersion(5, 2)
    shared = parts.standin_parts(settings)
    name = f"rocm-{version.full}"

    def make(folder):
        root = compiler_root(settings)
        _Tree(folder / name, version, per_component, shared, root, settings).make(tinfo)

    key = cache.digest(shared.name, parts.content_of(__file__), tinfo, per_component)
    return cache.ensure(settings.cache / "tests" / f"{name}-{key}", make, Progress()) / name


def copy_of(tree, folder):
    """`tree` again inside `folder`, through hard links: replace a file, never write into it."""
    share(tree, folder / tree.name)
    return folder / tree.name


@dataclass(frozen=True)
class _Tree:
    path: Path
    version: RocmVersion
    per_component: bool
    shared: Path
    root: Root
    settings: Settings

    def make(self, tinfo):
        share(self.shared / "llvm", self.path / "llvm")
        share(self.shared / "amdgcn", self.path / "amdgcn")
        self._add_version()
        self._add_runtime()
        self._add_hip_development()
        self._add_comgr(tinfo)
        for name, needs in MATH_LIBRARIES.items():
            self._add_math_library(name, needs)
        self._add_tensile()

    def _prefix(self, component):
        return self.path / component if self.per_component and component else self.path

    def _run_path(self, folder):
        others = [self._prefix(name) / "lib" for name in (None, "hip", "hsa", *MATH_LIBRARIES)]
        others += [self.path / "lib64"] if self.per_component else []
        relative = (PurePath("$ORIGIN", os.path.relpath(to, folder)) for to in (folder, *others))
        return ":".join(dict.fromkeys(map(str, relative)))

    def _write(self, path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # it may be a hard link into the root
        path.write_text(text)

    def _render(self, template, path, **values):
        values["HIP_VERSION"] = f"{self.version.release}.21153"
        text = (parts.SOURCES / template).read_text()
        self._write(path, re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text))

    def _licence(self, name, text=None):
        self._write(self.path / "share/doc" / name / "LICENSE.txt", text or _NOTICE.format(name))

    def _place(self, folder, soname):
        """Link the library's shorter names to the full one, and return that."""
        major, minor, patch = map(int, self.version.full.split("."))
        file = folder / f"{soname}.1.{major}{minor:02}{patch:02}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / soname).symlink_to(file.name)
        (folder / soname.rpartition(".")[0]).symlink_to(soname)
        return file

    def _link(self, file, soname, stem, libraries=()):
        options = [f"-Wl,-soname,{soname},--no-as-needed,--enable-new-dtags,-z,noexecstack"]
        options += ["-Xlinker", "-rpath", "-Xlinker", self._run_path(file.parent)]
        objects = [self.shared / f"objects/{stem}.o", *libraries]
        subprocess.run(["gcc", "-shared", *options, *objects, "-o", file], check=True)

    def _add_version(self):
        self._write(self.path / ".info/version", f"{self.version.full}-104\n")
        numbers = zip(("MAJOR", "MINOR", "PATCH"), self.version.full.split("."), strict=True)
        lines = [f"#define ROCM_VERSION_{part} {number}\n" for part, number in numbers]
        lines.append(f'#define ROCM_BUILD_INFO "{self.version.full}.0-104"\n')
        self._write(self.path / "include/rocm_version.h", "".join(lines))

    def _add_runtime(self):
        """HIP and HSA. Their system libraries go in lib/ too, as the host may not have them."""
        hip = host_path(self.root, f"{LIBRARIES}/libamdhip64.so.5")
        files = {"libamdhip64.so.5": hip, **parts.dependencies(self.root, [hip])}
        for soname, source in files.items():
            package = self.root.owner(f"{LIBRARIES}/{soname}").name
            component, licence = _RUNTIME.get(soname, (None, package))
            folder = self._prefix(component) / "lib"
            file = self._place(folder, soname) if soname in _RUNTIME else folder / soname
            parts.copy_with_run_path(source, file, self._run_path(folder), self.settings)
            copyright_file = host_path(self.root, f"/usr/share/doc/{package}/copyright")
            self._licence(licence, copyright_file.read_text())

    def _add_hip_development(self):
        hip = self._prefix("hip")
        share(host_path(self.root, "/usr/include/hip"), hip / "include/hip")
        share(host_path(self.root, "/usr/include/hsa"), self._prefix("hsa") / "include/hsa")
        header = hip / "include/hip/hip_version.h"
        numbers = {"MAJOR": self.version.major, "MINOR": self.version.minor, "PATCH": 21153}
        text = header.read_text()
        for part, number in numbers.items():
            text = re.sub(rf"(?<=define HIP_VERSION_{part} )\d+", str(number), text)
        self._write(header, text)
        lines = (f"HIP_VERSION_{part}={number}\n" for part, number in numbers.items())
        self._write(hip / "bin/.hipVersion", "".join(lines))  # how clang recognises HIP
        self._render("hip-config.cmake.in", hip / "lib/cmake/hip/hip-config.cmake")

        hipcc = hip / "bin/hipcc"
        to_root = os.path.relpath(self.path, hipcc.parent)
        self._render("hipcc.in", hipcc, TO_ROOT=to_root, HIP=os.path.relpath(hip, self.path))
        hipcc.chmod(0o755)
        if self.per_component:
            (self.path / "bin").mkdir()
            (self.path / "bin/hipcc").symlink_to("../hip/bin/hipcc")

    def _add_comgr(self, tinfo):
        terminfo = host_path(self.root, f"{LIBRARIES}/libtinfo.so.6")
        if tinfo == 5:
            terminfo = self.path / "lib/libtinfo.so.5"
            self._link(terminfo, terminfo.name, "tinfo")
            self._licence("libtinfo5")
        folder, soname = self.path / ("lib64" if self.per_component else "lib"), "libamd_comgr.so.2"
        self._link(self._place(folder, soname), soname, "comgr", [terminfo])
        self._licence("amd_comgr")

    def _add_math_library(self, name, needs):
        prefix, soname = self._prefix(name), f"lib{name}.so.0"
        libraries = [
            self._prefix(need) / f"lib/lib{need.replace('hip', 'amdhip64')}.so" for need in needs
        ]
        self._link(self._place(prefix / "lib", soname), soname, name, libraries)
        # The headers got folders of their own in 5.2.
        headers = prefix / "include" / (name if self.version >= RocmVersion(5, 2) else "")
        self._render("library.h.in", headers / f"{name}.h", NAME=name)
        config = prefix / f"lib/cmake/{name}/{name}-config.cmake"
        self._render("library-config.cmake.in", config, NAME=name)
        self._licence(name)

    def _add_tensile(self):
        where = "rocblas/lib/library" if self.per_component else "lib/rocblas/library"
        folder = self.path / where
        for target in TARGETS:
            kernels = folder / f"Kernels.so-000-{target}.hsaco"
            share(self.shared / f"objects/{target}.hsaco", kernels)
        for name in (*TARGETS, "Type_SS_fallback"):
            (folder / f"TensileLibrary_{name}.dat").write_bytes(b"\x80")  # MessagePack for {}
