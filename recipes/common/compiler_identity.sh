#!/usr/bin/env bash
# Prints a hash that changes whenever the compiler does: compiler_identity.sh HIPCC
#
# hipcc is a wrapper, so the hash covers the clang that it runs and the device libraries that it
# links. ccache keeps objects under it, and it is part of the name of every compiled package.

# Debian's clang keeps the device libraries in its own folder, and ROCM_PATH would lead it astray.
[[ ${ROCM_PATH:-} != /usr ]] || unset ROCM_PATH

{
  "$1" --version | grep -v '^InstalledDir'
  cat "$1"
  "$1" -### -x hip --offload-arch=gfx900 -c /dev/null 2>&1 |
    grep -oE '"[^"]*(\.bc|/clang[-+0-9]*)"' | xargs cat
} | sha256sum | cut -d' ' -f1
