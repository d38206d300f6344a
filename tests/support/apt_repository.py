"""A stand-in for AMD's apt repositories: the stand-in ROCm as signed .debs with AMD's names.

It installs over Debian bookworm. None of AMD's own packages is in it.
"""

import os
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from rocforge.catalog.version import RocmVersion
from rocforge.files import sha256_of
from rocforge.progress import Progress
from rocforge.system import cache, host_tools
from rocforge.system.process import tethered
from support.http_server import serve
from support.standin_parts import content_of, share
from support.standin_rocm import MATH_LIBRARIES, standin_rocm

SUITE = "jammy"
_DEPENDS = {
    "rocm-core": "",
    "rocm-llvm": "rocm-core, g++, libtinfo6, zlib1g",
    "rocm-device-libs": "rocm-core",
    "comgr": "rocm-core, libtinfo6",
    "hsa-rocr": "rocm-core, amdgpu-core, libdrm2, libdrm-amdgpu1, libelf1, libnuma1, libstdc++6",
    "hsa-rocr-dev": "hsa-rocr",
    "hip-runtime-amd": "comgr, hsa-rocr-dev, rocm-llvm",
    "hip-dev": "rocm-core",
    **{
        name: ", ".join("hip-runtime-amd" if need == "hip" else need for need in needs)
        for name, needs in MATH_LIBRARIES.items()
    },
    **{f"{name}-dev": name for name in MATH_LIBRARIES},
    "rocm-dev": "hip-dev, hip-runtime-amd, rocm-device-libs",
    "rocm-libs": ", ".join(f"{name}-dev" for name in MATH_LIBRARIES),
}
# The first match owns a file. What none matches is a system library, which Debian supplies.
_OWNERS = {
    "rocm-llvm": r"^llvm/",
    "rocm-device-libs": r"^amdgcn/",
    "rocm-core": r"^\.info/|rocm_version",
    "hip-dev": r"include/hip/|hipcc|hipVersion|cmake/hip/",
    "hsa-rocr-dev": r"include/hsa/",
    "hip-runtime-amd": r"amdhip64|doc/hip/",
    "hsa-rocr": r"hsa",
    "comgr": r"comgr|tinfo",
    **{f"{name}-dev": rf"{name}(\.h|-config\.cmake|\.so)$" for name in MATH_LIBRARIES},
    **{name: name for name in MATH_LIBRARIES},
}


@contextmanager
def amd_mirror(settings, version="5.4.2", *, suite=SUITE):
    """Serve one release on loopback. Yields (settings that point at it, the `Server`)."""
    with serve(amd_folder(settings, version, suite=suite)) as server:
        yield replace(settings, amd_repository=server.url, amd_key=None), server


def amd_folder(settings, version="5.4.2", *, suite=SUITE):
    """The cached folder behind `amd_mirror`. Its key changes only when its packages may have."""
    tree = standin_rocm(settings, version)
    version = RocmVersion.parse(version)
    spelling = version.full if version.patch else version.release

    def make(folder):
        rocm, amdgpu = folder / "rocm/apt" / spelling, folder / "amdgpu" / spelling / "ubuntu"
        _package_tree(tree, version, rocm, folder / "staging")
        make_deb(folder / "staging/amdgpu-core", amdgpu, "amdgpu-core", f"1:{version.full}")
        cache.remove_tree(folder / "staging")
        publish([rocm, amdgpu], suite, folder / "rocm/rocm.gpg.key", settings)

    key = cache.digest(tree.parent.name, suite, content_of(__file__))
    return cache.ensure(settings.cache / "tests" / f"apt-{spelling}-{key}", make, Progress())


def make_deb(contents, repository, name, version, depends=""):
    """Pack the folder `contents` into `repository`'s pool, and add it to the package list."""
    size = sum(path.lstat().st_size for path in contents.rglob("*"))
    fields = {
        "Package": name,
        "Version": version,
        "Architecture": "amd64",
        "Maintainer": "rocforge's tests <tests@example.invalid>",
        "Installed-Size": size // 1024 + 1,
        "Depends": depends,
        "Description": "A stand-in",
    }
    control = "".join(f"{field}: {value}\n" for field, value in fields.items() if value)
    (contents / "DEBIAN").mkdir(parents=True)
    (contents / "DEBIAN").chmod(0o755)
    (contents / "DEBIAN/control").write_text(control)
    deb = repository / "pool/main" / f"{name}_{version.rpartition(':')[2]}_amd64.deb"
    deb.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(
        ["dpkg-deb", "--root-owner-group", "-Zgzip", "-z1", "--build", contents, deb],
        env={**os.environ, "SOURCE_DATE_EPOCH": "1672531200"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    with (repository / "Packages").open("a") as listing:
        listing.write(f"{control}Filename: {deb.relative_to(repository)}\n")
        listing.write(f"Size: {deb.stat().st_size}\nSHA256: {sha256_of(deb)}\n\n")


def publish(repositories, suite, key, settings):
    """Index `repositories` and sign them with a new key, whose public half is written to `key`."""
    host_tools.require([host_tools.Requirement("gpg", "gnupg", "gnupg2")], settings, Progress())
    with tempfile.TemporaryDirectory(prefix="gpg-") as home:

        def gpg(*arguments):  # tethered, so that the gpg-agent it starts ends with it
            command = ["gpg", "--homedir", home, "--batch", "--passphrase", "", *arguments]
            subprocess.run(tethered(command, env={}), capture_output=True, check=True)

        gpg("--quick-generate-key", "A stand-in repository", "ed25519", "sign", "never")
        gpg("--armor", "--output", key, "--export")
        for repository in repositories:
            release = _index(repository, suite)
            gpg("--output", release.with_name("InRelease"), "--clearsign", release)


def _index(repository, suite):
    release = repository / "dists" / suite / "Release"
    text = (
        f"Origin: stand-in\nSuite: {suite}\nCodename: {suite}\nArchitectures: amd64\n"
        "Components: main\nDate: Sun, 01 Jan 2023 00:00:00 UTC\nSHA256:\n"
    )
    for name in ("main/binary-amd64/Packages", "main/source/Sources"):
        listing = release.parent / name
        listing.parent.mkdir(parents=True)
        (repository / listing.name).touch()
        (repository / listing.name).rename(listing)
        text += f" {sha256_of(listing)} {listing.stat().st_size} {name}\n"
    release.write_text(text)
    return release


def _package_tree(tree, version, repository, staging):
    for file in tree.rglob("*"):
        name = file.relative_to(tree)
        owner = next((owner for owner, rule in _OWNERS.items() if re.search(rule, str(name))), None)
        if owner is None or (file.is_dir() and not file.is_symlink()):
            continue
        destination = Path(staging, owner, "opt", tree.name, name)
        if file.is_symlink():
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.symlink_to(file.readlink())
        else:
            share(file, destination)
    build = f"{version.major}{version.minor:02}{version.patch or 0:02}-104~22.04"
    for name, depends in _DEPENDS.items():
        # As with AMD's, this one is numbered below Debian's package of the same name.
        number = "1.0.0" if name == "rocm-device-libs" else version.full
        make_deb(staging / name, repository, name, f"{number}.{build}", depends)
