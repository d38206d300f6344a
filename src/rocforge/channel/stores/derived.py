"""Files that are made from other files of a channel: its pages and its lists of shards."""

from collections.abc import Callable

from rocforge.channel.stores.blobs import Blobs
from rocforge.errors import PublishError
from rocforge.progress import Progress

PAGE = "index.html"

_OUR_PAGE = b'<meta name="generator" content="rocforge">'
_ATTEMPTS = 100


def keep_current(blobs: Blobs, key: str, make: Callable[[bytes | None], bytes]) -> None:
    """Write a file until it matches what `make` reads after it, given the file as it stands.

    Of several publishers, the last to finish therefore leaves a file that is up to date.
    """
    for _ in range(_ATTEMPTS):
        old = blobs.read(key)
        content = make(old.content if old else None)
        if old and old.content == content:
            return
        blobs.write(key, content, old.revision if old else None)
    raise PublishError(
        f"{blobs.address}/{key} keeps changing under other publishers.", "Run it again."
    )


def keep_page_current(
    blobs: Blobs, key: str, render: Callable[[str], str], progress: Progress
) -> None:
    """Do the same for a web page, unless someone else wrote the page that is there."""

    def make(old: bytes | None) -> bytes:
        if old is not None and _OUR_PAGE not in old:
            progress.note(f"    {key} is not ours and stays; delete it to get ours")
            return old
        return render((old or b"").decode(errors="replace")).encode()

    keep_current(blobs, key, make)
