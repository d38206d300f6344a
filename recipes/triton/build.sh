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

# Its interpreter fails on any loop since NumPy 2.4, and on the options of AMD's back end.
sed -i -e 's/int(self.handle.data)$/int(self.handle.data.item())/' \
  -e 's/if k not in RESERVED_KWS}/if k in (*self.arg_names, "warmup")}/' \
  "$triton/runtime/interpreter.py"

# Triton looks for its linker here before it looks in the system's ROCm.
mkdir -p "$triton/backends/amd/llvm/bin"
ln -sr "$PREFIX/bin/ld.lld" "$triton/backends/amd/llvm/bin/ld.lld"

rocforge-python "$RECIPE_DIR/finish.py" "$triton"
repack notices
repack lower
