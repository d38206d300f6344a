"""From glibc 2.41, dlopen refuses a library that wants an executable stack."""

from collections.abc import Iterator

from rocforge.verify.audit.evidence import Evidence, Fault


def check(evidence: Evidence) -> Iterator[Fault]:
    for binary in evidence.contents.binaries:
        if binary.elf.executable_stack and binary.is_library:
            yield evidence.blame(binary)(
                binary.path,
                "Asks for an executable stack, or has no GNU_STACK header to say otherwise. "
                'glibc 2.41 and later refuse it with "cannot enable executable stack as shared '
                'object requires". Link with -z noexecstack, or run patchelf --clear-execstack.',
            )
