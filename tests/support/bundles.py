"""Offload bundles as clang lays them out, written without the code under test."""

import hashlib
import struct
import zlib

import zstandard

from support.code_objects import code_object

HOST_ID = "host-x86_64-unknown-linux-gnu-"


def device_id(target):
    return f"hipv4-amdgcn-amd-amdhsa--{target}"


def bundle_of(entries, alignment=4096):
    """A plain bundle of {id: code}."""
    position = 32 + sum(24 + len(name) for name in entries)
    table, body = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)), b""
    for name, code in entries.items():
        padding = -position % alignment
        table += struct.pack("<QQQ", position + padding, len(code), len(name)) + name.encode()
        body += bytes(padding) + code
        position += padding + len(code)
    return table + body


def plain_bundle(targets, seed=0, size=6000):
    """A bundle with a host entry and code for each of `targets`, such as "gfx90a:xnack-"."""
    code = {device_id(target): code_object(target, seed, size) for target in targets}
    return bundle_of({HOST_ID: b"", **code})


def compressed(plain, version=2, method="zstd"):
    """Wrap a plain bundle. A version past 3 gets version 3's fields."""
    payload = zlib.compress(plain) if method == "zlib" else zstandard.compress(plain)
    if version == 1:
        sizes = struct.pack("<I", len(plain))
    elif version == 2:
        sizes = struct.pack("<II", 24 + len(payload), len(plain))
    else:
        sizes = struct.pack("<QQ", 32 + len(payload), len(plain))
    prefix = b"CCOB" + struct.pack("<HH", version, method == "zstd")
    return prefix + sizes + hashlib.md5(plain).digest()[:8] + payload


def unpack_bundle(data):
    """{id: code} of the bundle, plain or compressed, at the start of `data`."""
    if data.startswith(b"CCOB"):
        version, method = struct.unpack_from("<HH", data, 4)
        start = {1: 20, 2: 24, 3: 32}[version]
        checksum = data[start - 8 : start]
        stream = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
        data = stream.decompress(data[start:])
        assert hashlib.md5(data).digest()[:8] == checksum
    assert data.startswith(b"__CLANG_OFFLOAD_BUNDLE__")
    entries, position = {}, 32
    for _ in range(*struct.unpack_from("<Q", data, 24)):
        offset, size, length = struct.unpack_from("<QQQ", data, position)
        position += 24 + length
        entries[data[position - length : position].decode()] = data[offset : offset + size]
    return entries
