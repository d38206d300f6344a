#!/usr/bin/env bash
# Compiles PyTorch, then keeps the part that belongs in this package: libtorch or pytorch.
# Whichever is built second finds its objects in ccache.
set -euo pipefail

# shellcheck source=recipes/common/rocm.sh
source "$RECIPE_DIR/rocm.sh"
# shellcheck source=recipes/pytorch/configure.sh
source "$RECIPE_DIR/configure.sh"
# shellcheck source=recipes/pytorch/jobs.sh
source "$RECIPE_DIR/jobs.sh"
# shellcheck source=recipes/pytorch/prepare.sh
source "$RECIPE_DIR/prepare.sh"

ninja -C build -j "$MAX_JOBS"
cmake --install build >/dev/null

if [[ $PKG_NAME == pytorch ]]; then
  # Gigabytes that are libtorch's, and that would be copied four times on their way to a link.
  # With egg_info among its commands, setup.py does not install them again.
  truncate --size=0 torch/lib/libtorch_{cpu,hip}.so
  "$PYTHON" setup.py --quiet egg_info bdist_wheel --compression=stored
  "$PYTHON" -m pip install --no-deps --no-index --no-compile --find-links=dist --pre torch
fi

rocforge-python "$RECIPE_DIR/package.py" "$PKG_NAME" "$RECIPE_DIR/repack.json"

repack lower
