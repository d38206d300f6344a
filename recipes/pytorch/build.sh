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

if [[ -n ${UNBUNDLE:-} ]]; then
  # shellcheck source=recipes/pytorch/unbundle.sh
  source "$RECIPE_DIR/unbundle.sh"
elif [[ ! -f third_party/fmt/CMakeLists.txt ]]; then
  fail "This PyTorch has no submodules. Run 'git submodule update --init --recursive' in it."
fi

for file in ${EMPTY_FILES:-}; do
  [[ -e $file ]] || install -D -m 644 /dev/null "$file"
done

"$PYTHON" "$RECIPE_DIR/hipify.py" .

# A checkout's own build folder was configured for something else.
rm -rf build dist
mkdir build
ln -s "$PREFIX" build/host
cp -R "$RECIPE_DIR/preludes" build
"$PYTHON" setup.py build --cmake-only
"$PYTHON" "$RECIPE_DIR/configured.py" build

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
