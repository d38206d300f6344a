"""Asking the real dynamic loader about a library made by support.elf."""

import subprocess
import sys

from support.bundles import unpack_bundle

# In another process: a damaged library may crash, and a loaded one cannot be unloaded.
_READ_BUNDLES = """
import ctypes, os, sys
library = ctypes.CDLL(sys.argv[1], os.RTLD_NOW)
assert library.answer() == 42
library.bundle_address.restype = ctypes.c_void_p
mappings = [[int(x, 16) for x in line.split()[0].split("-")] for line in open("/proc/self/maps")]
for index in range(int(sys.argv[2])):
    address = library.bundle_address(index)
    end = next(end for start, end in mappings if start <= address < end)
    print(ctypes.string_at(address, end - address).hex())
"""


def loaded_bundles(path, count):
    """Load the library, call it, and return {id: code} for what each record points at."""
    command = [sys.executable, "-IS", "-c", _READ_BUNDLES, path, str(count)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    return [unpack_bundle(bytes.fromhex(line)) for line in lines]
