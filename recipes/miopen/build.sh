#!/usr/bin/env bash
# Compiles MIOpen with the clang in ROCM_PATH, then packages it as a supplier's binary would be.
set -euo pipefail

# shellcheck source=recipes/common/rocm.sh
source "$RECIPE_DIR/rocm.sh"
use_ccache

clang=$ROCM_PATH/llvm/bin/clang++
[[ -x $clang ]] || clang=$("$ROCM_PATH/bin/hipconfig" --hipclangpath)/clang++
targets=${GPU_TARGETS//,/;}
unset GPU_TARGETS

# MIOpen's own script fetches the versions that it pins, and builds them as static libraries.
grep -vFf "$RECIPE_DIR/unneeded.txt" requirements.txt |
  cat "$RECIPE_DIR/added.txt" - >requirements.needed
mv requirements.needed requirements.txt
CMAKE_BUILD_PARALLEL_LEVEL=$CPU_COUNT CXX=$clang \
  cmake -P install_deps.cmake --minimum --prefix "$SRC_DIR/deps"

mapfile -t options <"$RECIPE_DIR/options.txt"
PKG_CONFIG_PATH=$SRC_DIR/deps/lib/pkgconfig cmake -S . -B build -G Ninja "${options[@]}" \
  -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_C_COMPILER=gcc \
  -DCMAKE_CXX_COMPILER="$clang" \
  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache \
  -DCMAKE_CXX_FLAGS_RELEASE="$OPTIMISATION -DNDEBUG" \
  -DCMAKE_PREFIX_PATH="$SRC_DIR/deps;$ROCM_PATH/${ROCM_CMAKE_DIRS//,/;$ROCM_PATH/};${PREFIX:?}" \
  -DCMAKE_INSTALL_PREFIX=/opt/rocm \
  -DCMAKE_INSTALL_LIBDIR=lib \
  -DCMAKE_SKIP_RPATH=ON \
  -DBUILD_TESTING=OFF \
  -DGPU_TARGETS="$targets" \
  -DAMDGPU_TARGETS="$targets" \
  -DMIOPEN_BACKEND=HIP \
  -C "$RECIPE_DIR/options.cmake"

cmake --build build --parallel "$CPU_COUNT"
ccache --show-log-stats
DESTDIR=$SRC_DIR/staged cmake --install build

# repack.json looks for MIOpen in this tree, and for what it links below the tree's `supplier`.
staged=$SRC_DIR/staged/opt/rocm
ln -s "$ROCM_PATH" "$staged/supplier"
install -D -m 644 -t "$staged/share/doc/miopen" LICENSE*
ROCM_PATH=$staged repack take "$RECIPE_DIR/repack.json"
