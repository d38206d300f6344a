"""A stand-in for Debian's archive and for its snapshots: a few tiny packages, really signed."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from rocforge.files import sha256_of
from rocforge.system.process import tethered

SIGNED = "Sun, 01 Jan 2023 02:00:00 UTC"
SNAPSHOT = "20230101T070000Z"
"""The snapshot that shows lists that were signed at `SIGNED`."""


@dataclass(frozen=True)
class Signer:
    home: Path

    @classmethod
    def create(cls, home, *options, algorithm="ed25519"):
        home.mkdir(mode=0o700, parents=True)
        signer = cls(home)
        signer.gpg(*options, "--quick-generate-key", "A stand-in", algorithm, "sign", "never")
        signer.gpg("--output", signer.key, "--export")
        return signer

    @property
    def key(self):
        return self.home / "key.gpg"

    def gpg(self, *arguments):
        command = ["gpg", "--homedir", self.home, "--batch", "--yes", "--passphrase", ""]
        # Tethered, so that the gpg-agent that it starts ends with it.
        argv = tethered([*command, *arguments], env={})
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


class Archive:
    """The folder behind one mirror. Add packages and sources, and then publish them as a suite."""

    def __init__(self, folder):
        self.folder = folder
        self._lists = {"binary-amd64/Packages": "", "source/Sources": ""}

    def add(self, name, version, files=None, **fields):
        """Add a package. A file's content is text, a `Path` to copy, or ("link", target)."""
        tree = self.folder / "tree"
        for path, content in (files or {f"usr/share/{name}/version": version}).items():
            (file := tree / path).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, tuple):
                file.symlink_to(content[1])
            elif isinstance(content, Path):
                shutil.copy(content, file)
            else:
                file.write_text(content)
        fields = {"package": name, "version": version, "architecture": "amd64", **fields}
        control = "".join(f"{key.title()}: {value}\n" for key, value in fields.items())
        (tree / "DEBIAN").mkdir()
        (tree / "DEBIAN").chmod(0o755)
        (tree / "DEBIAN/control").write_text(control)
        deb = self._pool_file(f"{name}_{version.rpartition(':')[2]}_amd64.deb")
        build = ["dpkg-deb", "--root-owner-group", "-Zgzip", "-z1", "--build", tree, deb]
        subprocess.run(build, capture_output=True, check=True)
        shutil.rmtree(tree)
        self._lists["binary-amd64/Packages"] += (
            f"{control}Filename: pool/main/{deb.name}\n"
            f"Size: {deb.stat().st_size}\nSHA256: {sha256_of(deb)}\n\n"
        )
        return deb

    def add_source(self, name, version, content):
        tarball = self._pool_file(f"{name}_{version}.orig.tar.xz")
        tarball.write_text(content)
        self._lists["source/Sources"] += (
            f"Package: {name}\nBinary: {name}\nVersion: {version}-1\nDirectory: pool/main\n"
            f"Checksums-Sha256:\n {sha256_of(tarball)} {len(content)} {tarball.name}\n\n"
        )
        return tarball

    def publish(self, suite, signer, date=SIGNED, extra=""):
        """Sign what has been added since the last call. `extra` is more lines for Release."""
        release = self.folder / "dists" / suite / "Release"
        text = f"Origin: Debian\nSuite: {suite}\nArchitectures: amd64\nComponents: main\n"
        text += f"Date: {date}\n{extra}SHA256:\n"
        for name, content in self._lists.items():
            (listing := release.parent / "main" / name).parent.mkdir(parents=True)
            listing.write_text(content)
            text += f" {sha256_of(listing)} {listing.stat().st_size} main/{name}\n"
        self._lists = dict.fromkeys(self._lists, "")
        release.write_text(text)
        signer.gpg("--output", release.with_name("InRelease"), "--clearsign", release)

    def _pool_file(self, name):
        (pool := self.folder / "pool/main").mkdir(parents=True, exist_ok=True)
        return pool / name
