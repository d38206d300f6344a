"""Every symbol that a binary imports must be defined by a library that is loaded with it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from rocforge.elf.glibc import is_glibc
from rocforge.verify.audit.audit_target import Kind
from rocforge.verify.audit.contents import Binary
from rocforge.verify.audit.effort import Skip
from rocforge.verify.audit.evidence import Evidence, Fault, error, warning
from rocforge.verify.audit.formats.symbols import Reference, Version
from rocforge.verify.audit.host_glibc import host_glibc
from rocforge.verify.audit.symbol_versions import missing_versions

_SHOWN = 3
_FROM_PYTHON = re.compile(rb"_?Py[A-Z_]")
# These give every symbol a version, so what was linked against them names them for each one.
_FULLY_VERSIONED = re.compile(r"lib(?:stdc\+\+|gcc_s|gomp|gfortran|quadmath|atomic)\.so")


def check(evidence: Evidence) -> Iterator[Fault]:
    scopes = _Scopes(evidence)
    for binary in evidence.contents.binaries:
        # A distribution's plugins count on their programs, and no ROCm user loads them.
        if evidence.is_in_use(binary) and (unresolved := scopes.unresolved(binary)):
            yield _fault(evidence, scopes, binary, unresolved)


def _fault(
    evidence: Evidence, scopes: "_Scopes", binary: Binary, unresolved: Sequence[Reference]
) -> Fault:
    lost = [symbol for symbol in unresolved if not scopes.may_be_loaded_first(binary, symbol)]
    names = [str(symbol)[:120] for symbol in lost or unresolved]
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    fact = f"It imports {', '.join(names[:_SHOWN])}{more}, which nothing that it links provides."
    if lost:
        return error(
            binary.path,
            f'{fact} Loading it, or the first call, fails with "undefined symbol". '
            "Install the libraries that it was built against, or link the one that is missing.",
            "undefined",
        )
    return warning(
        binary.path,
        f"{fact} It works only if another library has been loaded first. Link that library.",
        "underlinked",
    )


class _Scopes:
    """Which binaries the loader searches for each binary's symbols."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._contents = evidence.contents
        self._providers: dict[Binary, set[Binary]] = {}
        self._absent: dict[Binary, set[str]] = {}
        self._missing_versions: set[tuple[Binary, Version]] = set()
        for link in evidence.links:
            if link.name not in link.user.elf.needed:
                continue  # What is opened with dlopen lends no symbols.
            if link.provider:
                self._providers.setdefault(link.user, set()).add(link.provider)
                self._missing_versions |= {
                    (link.user, Version(name, link.name)) for name in missing_versions(link)
                }
            else:
                self._absent.setdefault(link.user, set()).add(link.name)
        needed = {provider for found in self._providers.values() for provider in found}
        self._roots = [binary for binary in self._contents.binaries if binary not in needed]
        self._closures: dict[Binary, set[Binary]] = {}

    def unresolved(self, binary: Binary) -> list[Reference]:
        scope = self._closure(binary)
        absent = {name for member in scope for name in self._absent.get(member, ())}
        could_define_anything = any(
            not _FULLY_VERSIONED.match(name) or name not in binary.elf.version_needs
            for name in absent
        )
        # Unreadable tables have their own finding, and what they define is unknown.
        is_blind = any(self._contents.symbols(member) is None for member in scope)
        glibc, unresolved = host_glibc(binary.elf.machine), []
        for symbol in self._contents.imports(binary):
            library = symbol.version and symbol.version.library
            if _FROM_PYTHON.match(symbol.name) or (glibc and glibc.defines(symbol)):
                continue
            # A missing version has a finding of its own.
            if self._defined(symbol, scope) or (binary, symbol.version) in self._missing_versions:
                continue
            if library and is_glibc(library):
                if glibc and glibc.would_know(symbol):
                    unresolved.append(symbol)
            elif (
                is_blind
                or library in absent
                or (not library and could_define_anything)
                or (not library and not glibc)
            ):
                self._evidence.effort.skip(Skip.IMPORTS)
            elif library or not self._defined(symbol, self._programs_for(binary)):
                unresolved.append(symbol)
        return unresolved

    def may_be_loaded_first(self, binary: Binary, symbol: Reference) -> bool:
        """Whether something that it does not link could still provide the symbol in time."""
        loaders = [root for root in self._roots if binary in self._closure(root)]
        if loaders and all(self._defined(symbol, self._closure(root)) for root in loaders):
            return True
        audited = self._evidence.audited
        if symbol.version or self._evidence.is_from_conda(binary):
            return False
        # Python code can load a library with RTLD_GLOBAL, from its own wheel or from another.
        is_from_pip = audited.kind in (Kind.WHEEL, Kind.ENVIRONMENT)
        if audited.kind is Kind.ENVIRONMENT or (is_from_pip and audited.declared.dependencies):
            return True
        return is_from_pip and self._defined(symbol, self._contents.binaries)

    def _programs_for(self, binary: Binary) -> list[Binary]:
        """A plugin, which nothing links, may take symbols from whichever program opens it."""
        is_plugin = binary.is_library and binary in self._roots
        return [root for root in self._roots if is_plugin and not root.is_library]

    def _defined(self, symbol: Reference, binaries: Iterable[Binary]) -> bool:
        tables = map(self._contents.symbols, binaries)
        return any(table and table.defines(symbol) for table in tables)

    def _closure(self, first: Binary) -> set[Binary]:
        if first not in self._closures:
            reached, pending = {first}, [first]
            while pending:
                fresh = self._providers.get(pending.pop(), set()) - reached
                reached |= fresh
                pending += fresh
            self._closures[first] = reached
        return self._closures[first]
