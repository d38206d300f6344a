"""Libraries whose GPU code was moved out to kpack archives, as AMD's are from ROCm 7.14."""

import msgspec

from rocforge.elf.image import Image

PLACEHOLDER = "@GFXARCH@"
_SECTION = ".rocm_kpack_ref"


class _Reference(msgspec.Struct):
    kpack_search_paths: list[str]


def archive_paths(image: Image) -> tuple[str, ...]:
    """Where the runtime looks for the library's archives, from the library's own folder.

    The runtime puts the GPU's target in the place of PLACEHOLDER. A library that holds its own
    code has no such paths.
    """
    section = image.section(_SECTION)
    if section is None or not section.is_stored:
        return ()
    data = image.contents(section).read(_SECTION).rstrip(b"\0")
    try:
        paths = msgspec.msgpack.decode(data, type=_Reference).kpack_search_paths
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        paths = []
    if not paths or any("\0" in path for path in paths):
        raise image.file.damaged("its list of kpack archives cannot be read")
    return tuple(paths)
