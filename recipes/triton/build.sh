#!/usr/bin/env bash
# Installs Triton's wheel, and keeps of it what AMD's GPUs need.
set -euo pipefail

# shellcheck source=recipes/common/rocm.sh
source "$RECIPE_DIR/rocm.sh"

"$PYTHON" -m pip install --no-deps --no-index --no-compile --find-links=. triton
triton=$SP_DIR/triton

# NVIDIA's tools and headers have a licence of their own, and the profiler needs ROCm's tracer.
rm -r "$triton"/backends/nvidia/{bin,include,lib} "$triton"/{instrumentation,profiler}
rm "$triton/_C/libproton.so" "$PREFIX"/bin/proton{,-viewer} "$triton"-*.dist-info/entry_points.txt

strip --strip-unneeded "$triton/_C/libtriton.so"

# Triton looks for its linker here before it looks in the system's ROCm.
mkdir -p "$triton/backends/amd/llvm/bin"
ln -sr "$PREFIX/bin/ld.lld" "$triton/backends/amd/llvm/bin/ld.lld"

rocforge-python "$RECIPE_DIR/finish.py" "$triton"
repack notices
repack lower
