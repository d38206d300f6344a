"""The library that answers a request must define every symbol version asked of it."""

import re
from collections.abc import Iterable, Iterator

from rocforge.verify.audit.evidence import Evidence, Fault, error, warning


def check(evidence: Evidence) -> Iterator[Fault]:
    for link in evidence.links:
        needs = link.user.elf.version_needs.get(link.name, ())
        if not link.provider or not needs:
            continue
        provider = evidence.subject.name(link.provider.path)
        defined = link.provider.elf.version_definitions
        if not defined:
            yield warning(
                link.user.path,
                f"{provider} has no symbol versions, and the {link.name} that this was linked "
                'against had. Loading prints "no version information available". '
                "Link against the library that is installed.",
            )
        elif missing := _newest_of_each(set(needs) - set(defined)):
            newest = _newest_of_each(defined)
            has = ", ".join(newest[series] for series in missing if series in newest)
            first = next(iter(missing.values()))
            yield error(
                link.user.path,
                f"Needs {', '.join(missing.values())}, but {provider} "
                f"{f'stops at {has}' if has else 'has no such version'}: {link}. "
                f'Loading fails with "version `{first}\' not found". '
                f"Require a newer {link.name}, or build against an older one.",
            )


def _newest_of_each(names: Iterable[str]) -> dict[str, str]:
    """By series: GLIBCXX and CXXABI are numbered apart."""
    ordered = sorted(names, key=lambda name: [int(n) for n in re.findall(r"[0-9]{1,9}", name)])
    return dict(sorted({name.rstrip("0123456789._"): name for name in ordered}.items()))
