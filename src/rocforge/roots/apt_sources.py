"""The configuration of a private apt: where packages come from, and whose signature counts."""

import base64
import re
import tempfile
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rocforge.errors import InputError
from rocforge.roots.spec import RootSpec
from rocforge.settings import Settings
from rocforge.system.process import Log, redact

# mmdebstrap takes a suite that it has never heard of for Debian's, so it is asked about one
# that all of its versions know.
_KNOWN_UBUNTU_SUITE = "focal"
_COMPONENTS = {"debian": ("main",), "ubuntu": ("main", "universe")}
_ARMOUR = re.compile(r"-----BEGIN PGP PUBLIC KEY BLOCK-----.*?-----END [A-Z ]+-----", re.DOTALL)
# How to reach a server carries over from the host. What to fetch and whom to trust does not.
_HOST_SETTING = re.compile(
    r"Acquire::(https?::|Check-Valid-Until|Check-Date|Max-FutureTime|M(in|ax)-ValidTime"
    r"|Retries|ForceIPv[46]|Queue-Mode|By-Hash|Connect::|EnableSrvRecords)",
    re.IGNORECASE,
)
_DEFAULTS = """\
APT::Architecture "amd64";
APT::Architectures "amd64";
APT::Install-Recommends "false";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
Dir::Cache::srcpkgcache "";
Dir::Etc::main "/dev/null";
Dir::Etc::parts "/dev/null";
pkgCacheGen::ForceEssential ",";
"""
# Lowering the distribution, rather than raising a host, works when one server mirrors both.
PREFERENCES = "\n".join(
    f"Package: *\nPin: release o={origin}\nPin-Priority: 400\n" for origin in ("Debian", "Ubuntu")
)


def mirror_of(spec: RootSpec, settings: Settings) -> str | None:
    return settings.debian_mirror if spec.distribution == "debian" else settings.ubuntu_mirror


def configuration(host_dump: Iterable[str]) -> str:
    """An apt.conf, given the lines of the host's `apt-config dump`."""
    return _DEFAULTS + "".join(f"{line}\n" for line in host_dump if _HOST_SETTING.match(line))


def sources(spec: RootSpec, kind: str, keyring: Path, settings: Settings, log: Log) -> str:
    """A .sources file for `spec`, where `kind` is deb or deb-src."""
    components = _COMPONENTS[spec.distribution]
    stanzas = [
        _stanza(kind, url, suite, components, keyring)
        for url, suite in _distribution_suites(spec, settings, log)
    ]
    for extra in spec.repositories:
        stanzas.append(_stanza(kind, extra.url, extra.suite, extra.components, extra.key))
    return "\n".join(stanzas)


def armoured(key: Path) -> str:
    content = key.read_bytes()
    if blocks := _ARMOUR.findall(content.decode("ascii", "replace")):
        return "\n".join(line.strip() for block in blocks for line in block.splitlines())
    if content[:1] not in (b"\x98", b"\x99", b"\x9a", b"\xc6"):  # the headers of a key packet
        raise InputError(
            f"{key} is not an OpenPGP public key.", "Give the key that signs the repository."
        )
    lines = textwrap.wrap(base64.b64encode(content).decode(), 64)
    return "\n".join(
        ["-----BEGIN PGP PUBLIC KEY BLOCK-----", "", *lines, "-----END PGP PUBLIC KEY BLOCK-----"]
    )


def _stanza(kind: str, url: str, suite: str, components: Sequence[str], key: Path) -> str:
    if not re.fullmatch(r"[a-z0-9+]+:/[^\r\n]+", url):
        raise InputError(
            f"{redact(url)!r} is not the URL of an apt repository.",
            "Write it like https://mirror.example/path.",
        )
    signer = str(key)
    if not re.fullmatch(r"/usr/[\w./-]+", signer):
        # The key itself. apt splits a path at a space, and its own user cannot read a home folder.
        signer = "".join(f"\n {line or '.'}" for line in armoured(key).splitlines())
    return (
        f"Types: {kind}\nURIs: {url.replace(' ', '%20')}\nSuites: {suite}\n"
        f"Components: {' '.join(components)}\nSigned-By: {signer}\n"
    )


def _distribution_suites(spec: RootSpec, settings: Settings, log: Log) -> Iterator[tuple[str, str]]:
    """The URL and name of the suite and, on the default mirror, of its updates."""
    if mirror := mirror_of(spec, settings):
        yield mirror, spec.suite
        return
    asked = _KNOWN_UBUNTU_SUITE if spec.distribution == "ubuntu" else spec.suite
    with tempfile.TemporaryDirectory(prefix="rocforge-") as folder:
        options = ["--mode=chrootless", "--variant=extract"]
        options += [f"--skip={step}" for step in ("check/chrootless", "update", "cleanup")]
        log.run(["mmdebstrap", *options, asked, folder], failure="mmdebstrap failed")
        listing = Path(folder, "etc/apt/sources.list").read_text()
    for url, suite in re.findall(r"^deb (?:\[.*?\] )?(\S+) (\S+)", listing, re.MULTILINE):
        yield url, suite.replace(asked, spec.suite)
