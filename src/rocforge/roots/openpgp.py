"""Reading OpenPGP public keys far enough to name them. apt checks the signatures."""

import base64
import hashlib
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

from rocforge.errors import InputError

_BEGIN, _END = "-----BEGIN PGP PUBLIC KEY BLOCK-----", "-----END PGP PUBLIC KEY BLOCK-----"
_ARMOUR = re.compile(rf"{_BEGIN}.*?-----END [A-Z ]+-----", re.DOTALL)
_BASE64_LINE = re.compile(r"[A-Za-z0-9+/]+=*")
_PRIMARY_KEY = 6


def armoured(key: Path) -> str:
    """Return the keys in a file as text, whether the file is armoured or binary."""
    content = key.read_bytes()
    if blocks := _ARMOUR.findall(content.decode("ascii", "replace")):
        return "\n".join(line.strip() for block in blocks for line in block.splitlines())
    if content[:1] not in (b"\x98", b"\x99", b"\x9a", b"\xc6"):  # the headers of a key packet
        raise _not_a_key(key)
    return "\n".join([_BEGIN, "", *textwrap.wrap(base64.b64encode(content).decode(), 64), _END])


def read_keys(file: Path) -> dict[str, bytes]:
    """Map the fingerprint of each key in a file to that key, with its subkeys and signatures."""
    keys: dict[str, bytes] = {}
    try:
        for block in _ARMOUR.findall(armoured(file)):
            content = base64.b64decode("".join(filter(_BASE64_LINE.fullmatch, block.splitlines())))
            fingerprint = ""
            for tag, header, body in _packets(content):
                if tag == _PRIMARY_KEY:
                    fingerprint = _fingerprint(body)
                    keys.setdefault(fingerprint, b"")
                keys[fingerprint] += header + body
    except (ValueError, LookupError):
        raise _not_a_key(file) from None
    if not keys:
        raise _not_a_key(file)
    return keys


def _packets(content: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield each packet's tag, header and body, as section 4.2 of RFC 9580 lays them out."""
    start = 0
    while start < len(content):
        first, second = content[start], content[start + 1]
        if not first & 0x40:
            tag, width = first >> 2 & 0x0F, 1 << (first & 3)
            length = int.from_bytes(content[start + 1 : start + 1 + width])
        elif second < 192:
            tag, width, length = first & 0x3F, 1, second
        elif second < 255:
            tag, width, length = first & 0x3F, 2, (second - 192 << 8) + content[start + 2] + 192
        else:
            tag, width, length = first & 0x3F, 5, int.from_bytes(content[start + 2 : start + 6])
        body = start + 1 + width
        if body + length > len(content):
            raise ValueError("a packet is cut short")
        yield tag, content[start:body], content[body : body + length]
        start = body + length


def _fingerprint(body: bytes) -> str:
    if body[0] == 6:
        return hashlib.sha256(b"\x9b" + len(body).to_bytes(4) + body).hexdigest().upper()
    return hashlib.sha1(b"\x99" + len(body).to_bytes(2) + body).hexdigest().upper()


def _not_a_key(file: Path) -> InputError:
    return InputError(
        f"{file} is not an OpenPGP public key.", "Give the key that signs the repository."
    )
