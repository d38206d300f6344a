"""The library that answers a request must define every symbol version asked of it."""

import re
from collections.abc import Iterable, Iterator

from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.loader import Link


def check(evidence: Evidence) -> Iterator[Fault]:
    for link in evidence.links:
        needs = link.user.elf.version_needs.get(link.name, ())
        if not link.provider or not needs:
            continue
        provider = evidence.audited.name(link.provider.path)
        defined = link.provider.elf.version_definitions
        if not defined:
            # With no table of versions at all, glibc before 2.41 stops on an assertion.
            table = evidence.is_in_use(link.user) and evidence.contents.symbols(link.provider)
            yield (error if table and not table.is_versioned else warning)(
                link.user.path,
                f"{provider} has no symbol versions, and the {link.name} that this was linked "
                'against had. Loading prints "no version information available", and may fail. '
                "Link against the library that is installed.",
                "unversioned",
                link.name,
            )
        elif missing := _newest_of_each(missing_versions(link)):
            newest = _newest_of_each(defined)
            has = ", ".join(newest[series] for series in missing if series in newest)
            first = next(iter(missing.values()))
            yield error(
                link.user.path,
                f"Needs {', '.join(missing.values())}, but {provider} "
                f"{f'stops at {has}' if has else 'has no such version'}: {link}. "
                f'Loading fails with "version `{first}\' not found". '
                f"Require a newer {link.name}, or build against an older one.",
                link.name,
            )


def missing_versions(link: Link) -> set[str]:
    """Return the versions that the user needs and that a provider with versions lacks."""
    defined = link.provider.elf.version_definitions if link.provider else ()
    return set(link.user.elf.version_needs.get(link.name, ())) - set(defined) if defined else set()


def _newest_of_each(names: Iterable[str]) -> dict[str, str]:
    """By series: GLIBCXX and CXXABI are numbered apart."""
    ordered = sorted(names, key=lambda name: [int(n) for n in re.findall(r"[0-9]{1,9}", name)])
    return dict(sorted({name.rstrip("0123456789._"): name for name in ordered}.items()))
