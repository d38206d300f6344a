#!/usr/bin/env bash
# Compiles the functions that glibc 2.28 lacks, against that glibc's own headers and libraries.
set -euo pipefail

library=librocforge-glibc-compat.so.1
gcc=x86_64-conda-linux-gnu-gcc

# conda-build's variable and conda-forge's specs would each add a run path of this machine.
unset LD_RUN_PATH
"$gcc" -dumpspecs >"$SRC_DIR/builtin.specs"

mkdir -p "$PREFIX/lib"
cd "$RECIPE_DIR/src"
"$gcc" -specs="$SRC_DIR/builtin.specs" \
  -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -fPIC -shared -s \
  -Wl,-soname,$library,--version-script=versions.map,--no-undefined,--as-needed \
  -Wl,-z,relro,-z,now,-z,noexecstack \
  -o "$PREFIX/lib/$library" ./*.c -ldl -lpthread

install -D -m 644 -t "$PREFIX/share/licenses/rocforge-glibc-compat" "$RECIPE_DIR"/licences/*
