"""The contents of AMD's packages for one release, generated from `support.amd`.

Real, from Debian's ROCm 5.2.3: clang, lld, the bundler, the device libraries, HIP and HSA.
Stand-ins: hipcc, the CMake packages, and every other library. Those have the sonames, links,
bundles and data files that the description gives them, but none of the real functions.
"""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rocforge.progress import Progress
from rocforge.roots.root import Root
from rocforge.settings import Settings
from rocforge.system import cache
from support import amd
from support import standin_parts as parts
from support.bundles import HOST_ID, bundle_of, device_id
from support.standin_compiler import compiler_root, host_path
from support.standin_parts import LIBRARIES, SOURCES, share

# Debian's file for each library that is real.
REAL_LIBRARIES = {
    "amdhip64": "libamdhip64.so.5",
    "hsa-runtime64": "libhsa-runtime64.so.1",
    "hsakmt": "libhsakmt.so.1",
}
_HIP_PATCH = 21153
_MIOPEN_VERSION = {"MAJOR": 3, "MINOR": 0, "PATCH": 0}
_EMPTY_MESSAGEPACK_MAP = b"\x80"


def standin_packages(settings, release):
    """A cached folder with a folder for each package, laid out as below ROCM_PATH."""
    shared = parts.standin_parts(settings)

    def make(folder):
        _Writer(folder, release, shared, compiler_root(settings), settings).write_all()

    sources = parts.content_of(__file__, *sorted(SOURCES.iterdir()))
    key = cache.digest(shared.name, sources, repr(release))
    name = f"rocm-packages-{release.version.full}-{key}"
    return cache.ensure(settings.cache / "tests" / name, make, Progress())


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # It may be a hard link into a root.
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def link_within(top, name, target):
    """Make `name` a relative symlink to `target`. Both are paths below `top`."""
    (top / name).parent.mkdir(parents=True, exist_ok=True)
    (top / name).symlink_to(os.path.relpath(top / target, (top / name).parent))


def defines(prefix, numbers):
    return "".join(f"#define {prefix}_VERSION_{part} {n}\n" for part, n in numbers.items())


@dataclass(frozen=True)
class _Writer:
    folder: Path
    release: amd.Release
    shared: Path
    root: Root
    settings: Settings

    def write_all(self):
        for package in self.release.packages.values():
            (self.folder / package.name).mkdir(exist_ok=True)
            self._add_licence(package)
            self._add_development_files(package)
        self._add_version()
        self._add_compiler()
        self._add_hip_development()
        files = {}
        for library in self.release.libraries.values():
            files[library.name] = self._add_library(library, files)
        for data in self.release.data:
            self._add_data(data)

    def _prefix(self, package):
        """The folder below ROCM_PATH that has the package's lib/ and include/."""
        own_folders = self.release.layout.get("folder_per_component")
        return Path(self.release.packages[package].folder if own_folders else "")

    def _development(self, package):
        has_dev = self.release.packages[package].dev
        return self.folder / (f"{package}-dev" if has_dev else package)

    def _expose(self, top, package, name):
        """A component with its own folder has links in ROCm's, unless its postinst makes them."""
        prefix = self._prefix(package)
        if prefix != Path() and not self.release.packages[package].postinst:
            link_within(top, name, prefix / name)

    def _render(self, template, path, **values):
        values["HIP_VERSION"] = f"{self.release.version.release}.{_HIP_PATCH}"
        text = (SOURCES / template).read_text()
        write_file(path, re.sub(r"@([A-Z_]+)@", lambda match: values[match[1]], text))

    def _add_licence(self, package):
        if package.licence:
            path = self.folder / package.name / "share/doc" / package.licence / "LICENSE.txt"
            write_file(path, f"A stand-in for {package.name}, written for rocforge's tests.\n")

    def _add_development_files(self, package):
        top, prefix = self._development(package.name), self._prefix(package.name)
        for header in map(Path, package.headers):
            # The math libraries' headers got folders of their own in 5.2.
            if prefix != Path() and package.dev and package.cmake != "miopen":
                header = Path(header.name)
            path = top / prefix / "include" / header
            if header == Path("miopen/version.h"):
                write_file(path, defines("MIOPEN", _MIOPEN_VERSION))
            else:
                self._render("library.h.in", path, NAME=header.stem.replace("-", "_"))
            self._expose(top, package.name, "include" / header)
        if name := package.cmake:
            library = next(x for x in self.release.libraries.values() if x.name.lower() == name)
            config = top / prefix / f"lib/cmake/{name}/{name}-config.cmake"
            target = library.name if name == "miopen" else f"roc::{name}"
            values = {"NAME": library.name, "SONAME": library.soname, "TARGET": target}
            self._render("library-config.cmake.in", config, **values)
            self._expose(top, package.name, f"lib/cmake/{name}")

    def _add_version(self):
        version, core = self.release.version, self.folder / "rocm-core"
        write_file(core / ".info/version", f"{version.full}-104\n")
        write_file(core / ".info/stand-in", "Generated from a description of AMD's packages\n")
        numbers = {"MAJOR": version.major, "MINOR": version.minor, "PATCH": version.patch or 0}
        header = "rocm-core/rocm_version.h" if version.major >= 6 else "rocm_version.h"
        write_file(core / "include" / header, defines("ROCM", numbers))

    def _add_compiler(self):
        llvm = self.release.layout.get("llvm", "llvm")
        share(self.shared / "llvm", self.folder / "rocm-llvm" / llvm)
        if llvm != "llvm":
            link_within(self.folder / "rocm-llvm", "llvm", llvm)
        share(self.shared / "amdgcn", self.folder / "rocm-device-libs/amdgcn")

        hip = self._prefix("hip-dev")
        owner = "hipcc" if "hipcc" in self.release.packages else "hip-dev"
        hipcc = self.folder / owner / hip / "bin/hipcc"
        self._render("hipcc.in", hipcc, TO_ROOT=os.path.relpath(".", hip / "bin"), HIP=str(hip))
        hipcc.chmod(0o755)

    def _add_hip_development(self):
        hsa = self.folder / "hsa-rocr-dev" / self._prefix("hsa-rocr-dev")
        share(host_path(self.root, "/usr/include/hsa"), hsa / "include/hsa")
        hip = self.folder / "hip-dev" / self._prefix("hip-dev")
        share(host_path(self.root, "/usr/include/hip"), hip / "include/hip")
        (hip / "include/hip/hcc_detail").unlink(missing_ok=True)

        version = self.release.version
        numbers = {"MAJOR": version.major, "MINOR": version.minor, "PATCH": _HIP_PATCH}
        header = hip / "include/hip/hip_version.h"
        text = header.read_text()
        for part, number in numbers.items():
            text = re.sub(rf"(?<=define HIP_VERSION_{part} )\d+", str(number), text)
        write_file(header, text)
        lines = (f"HIP_VERSION_{part}={number}\n" for part, number in numbers.items())
        write_file(hip / "bin/.hipVersion", "".join(lines))  # This is how clang recognises HIP.
        soname = self.release.libraries["amdhip64"].soname
        self._render("hip-config.cmake.in", hip / "lib/cmake/hip/hip-config.cmake", SONAME=soname)

    def _add_library(self, library, earlier):
        """Write the library under its full name, with links from the shorter ones."""
        version, package = self.release.version, library.package
        top, folder = self.folder / package, self._prefix(package) / library.folder
        full = f"{library.soname}.1.{version.major}{version.minor:02}{version.patch or 0:02}"
        for_linkers = f"lib{library.name}.so"
        for owner, name, target in (
            (top, library.soname, full),
            (self._development(package), for_linkers, library.soname),
        ):
            link_within(owner, folder / name, folder / target)
            self._expose(owner, package, f"lib/{name}")

        # A library that is loaded through its link in lib/ takes that for its $ORIGIN.
        per_component = self.release.layout.get("folder_per_component")
        others = ("../lib", "../lib64", "../../lib", "../../lib64") if per_component else ()
        run_path = ":".join(["$ORIGIN", *(f"$ORIGIN/{other}" for other in others)])
        file = top / folder / full
        if library.name in REAL_LIBRARIES:
            self._copy_real(library, file, run_path)
        else:
            links = [earlier.get(name) or self._system_file(name) for name in library.links]
            self._link(library, file, run_path, links)
        return file

    def _system_file(self, soname):
        return host_path(self.root, f"{LIBRARIES}/{soname}")

    def _copy_real(self, library, file, run_path):
        edits = [["--set-rpath", run_path]]
        if library.soname != REAL_LIBRARIES[library.name]:
            edits.append(["--set-soname", library.soname])
        edits += [["--add-needed", self.release.libraries[name].soname] for name in library.links]
        source = self._system_file(REAL_LIBRARIES[library.name])
        parts.patched_copy(source, file, edits, self.settings)
        # HIP opens comgr by its soname, whose number differs between releases.
        comgr = self.release.libraries["amd_comgr"].soname.encode()
        file.write_bytes(file.read_bytes().replace(b"libamd_comgr.so.2", comgr))

    def _link(self, library, file, run_path, links):
        source = SOURCES / f"{library.name}.c"
        with tempfile.TemporaryDirectory() as scratch:
            for index, targets in enumerate(library.bundles):
                Path(scratch, f"{index}.bundle").write_bytes(self._bundle(targets))
            command = [
                *("gcc", "-shared", "-fPIC", "-s", "-o", file),
                f"-DENTRY={library.name.replace('-', '_')}_standin",
                f"-DBUNDLES={len(library.bundles)}",
                '-DSTRINGS="{}"'.format("\\0".join(library.strings)),
                source if source.exists() else SOURCES / "library.c",
                f"-Wl,-soname,{library.soname},--no-as-needed,--enable-new-dtags,-z,noexecstack",
                *("-Xlinker", "-rpath", "-Xlinker", run_path, *links),
            ]
            subprocess.run(command, cwd=scratch, check=True)

    def _code(self, target):
        return (self.shared / f"objects/{target}.hsaco").read_bytes()

    def _bundle(self, targets):
        code = {device_id(target): self._code(target) for target in self.release.targets[targets]}
        return bundle_of({HOST_ID: b"", **code})

    def _add_data(self, data):
        folder = self.folder / data["package"] / data["folder"]
        # Where a processor has code for both settings of XNACK, the last one is the default.
        for target in self.release.targets.get(data.get("targets"), [""]):
            gpu = target and amd.processor_of(target)
            for pattern in data["files"]:
                path = folder / pattern.format(gpu=gpu, target=target.replace(":", "-"))
                if path.suffix in (".co", ".hsaco"):
                    write_file(path, self._code(target))
                else:
                    write_file(path, _EMPTY_MESSAGEPACK_MAP if path.suffix == ".dat" else "\n")
