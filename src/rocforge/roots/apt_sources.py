"""The configuration of a private apt: where packages come from, and whose signature counts."""

import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from rocforge.roots.mirrors import MAIN, SECURITY, Mirrors, checked_url, is_snapshot
from rocforge.roots.openpgp import read_keys
from rocforge.roots.spec import Repository, RootSpec

_COMPONENTS = {"debian": ("main",), "ubuntu": ("main", "universe")}
# How to reach a server carries over from the host. What to fetch and whom to trust does not.
_HOST_SETTING = re.compile(
    r"Acquire::(https?::|Check-Valid-Until|Check-Date|Max-FutureTime|M(in|ax)-ValidTime"
    r"|Retries|ForceIPv[46]|Queue-Mode|By-Hash|Connect::|EnableSrvRecords)",
    re.IGNORECASE,
)
# Run by root, apt would hand its work to the user _apt, who cannot enter the cache.
_DEFAULTS = """\
APT::Architecture "amd64";
APT::Architectures "amd64";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "3";
Dir::Cache::srcpkgcache "";
Dir::Etc::main "/dev/null";
Dir::Etc::parts "/dev/null";
pkgCacheGen::ForceEssential ",";
"""
_ROCM_PACKAGES = (
    "hip* libamd* libcomposable* libhip* libhsa* libmiopen* liboam* librccl* libroc* roc*"
)
# The first record that matches a version decides. Lowering the distribution, rather than raising
# another repository's host, works even when one server mirrors both.
PREFERENCES = "\n".join(
    f"Package: {packages}\nPin: release {release}\nPin-Priority: {priority}\n"
    for packages, release, priority in (
        (_ROCM_PACKAGES, "a=experimental", 600),
        ("*", "a=experimental", 1),
        ("*", "o=Debian", 400),
        ("*", "o=Ubuntu", 400),
    )
)
SEQUOIA_POLICY = '[hash_algorithms]\nsha1.second_preimage_resistance = "always"\n'
"""For apt 3, which rejects AMD's key because the key's signature on itself uses SHA-1.

A package list that is signed with SHA-1 stays rejected, as that needs collision resistance.
"""


@dataclass(frozen=True)
class AptSource:
    """One suite of one repository, and the keys, by fingerprint, that may sign it."""

    url: str
    suite: str
    components: tuple[str, ...]
    keys: Mapping[str, bytes]

    def stanza(self, kind: str) -> str:
        """Return its entry in a .sources file, where `kind` is deb or deb-src.

        Every version of apt takes fingerprints in Signed-By. Only recent ones take a whole key.
        """
        expiry = "Check-Valid-Until: no\n" if is_snapshot(self.url) else ""
        return (
            f"Types: {kind}\nURIs: {self.url}\nSuites: {self.suite}\n"
            f"Components: {' '.join(self.components)}\nSigned-By: {','.join(self.keys)}\n{expiry}"
        )


def host_configuration() -> str:
    dump = subprocess.run(["apt-config", "dump"], capture_output=True, text=True, check=False)
    return configuration(dump.stdout.splitlines())


def configuration(host_dump: Iterable[str]) -> str:
    """Return an apt.conf, given the lines of the host's `apt-config dump`."""
    return _DEFAULTS + "".join(f"{line}\n" for line in host_dump if _HOST_SETTING.match(line))


def sources(
    spec: RootSpec, mirrors: Mirrors, keys: Mapping[str, bytes], snapshots: Mapping[str, str]
) -> Iterator[AptSource]:
    """Yield the repositories of `spec`: as they are now or, given `snapshots`, as they were."""
    components = _COMPONENTS[spec.distribution]
    with_updates = SECURITY in snapshots if snapshots else not mirrors.chosen
    for archive, suite in _suites(spec.suite, with_updates):
        past = mirrors.snapshot(archive, snapshots[archive]) if snapshots else None
        yield AptSource(past or mirrors.live(archive), suite, components, keys)
    for extra in spec.repositories:
        yield AptSource(checked_url(extra.url), extra.suite, extra.components, _keys_of(extra))


def _suites(suite: str, with_updates: bool) -> list[tuple[str, str]]:
    if suite == "experimental":
        return [(MAIN, "sid"), (MAIN, suite)]
    if suite in ("sid", "unstable") or not with_updates:
        return [(MAIN, suite)]
    return [(MAIN, suite), (MAIN, f"{suite}-updates"), (SECURITY, f"{suite}-security")]


def _keys_of(repository: Repository) -> dict[str, bytes]:
    keys = read_keys(repository.key)
    return {name: keys.get(name, b"") for name in repository.fingerprints or keys}
