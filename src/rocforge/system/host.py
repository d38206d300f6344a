"""Which of the table's systems this machine is most like."""

import platform
from collections.abc import Mapping

from msgspec.structs import replace

from rocforge.catalog.model import System

_RHEL_FAMILY = {"rhel", "centos", "fedora", "suse", "opensuse"}


def host_glibc() -> str:
    return platform.libc_ver()[1] or "0"


def host_system(systems: Mapping[str, System], release: Mapping[str, str] | None = None) -> System:
    """`release` is the content of /etc/os-release."""
    if release is None:
        try:
            release = platform.freedesktop_os_release()
        except OSError:
            release = {}
    name, version = release.get("ID", "linux"), release.get("VERSION_ID", "")
    is_rhel = bool(_RHEL_FAMILY & {name, *release.get("ID_LIKE", "").split()})
    major = version.partition(".")[0]
    alike = (f"centos{major}", f"almalinux{major}") if is_rhel else (name + version,)
    unlisted = System(name + version, "rhel" if is_rhel else "debian", "")
    system = next((systems[other] for other in alike if other in systems), unlisted)
    return replace(system, glibc=host_glibc())
