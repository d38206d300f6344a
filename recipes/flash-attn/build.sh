#!/usr/bin/env bash
# Lays the recipe's own files over the source, and installs the project that they describe.
set -euo pipefail

# shellcheck source=recipes/common/rocm.sh
source "$RECIPE_DIR/rocm.sh"

rm -r setup.py setup.cfg MANIFEST.in flash_attn.egg-info
# Our interface_fa.py reaches none of these, and nothing checks them.
rm flash_attn/flash_attn_triton_amd/{bench,fp8,test,train,{fwd,bwd}_ref,bwd_prefill{,_fused,_onekernel}}.py
cp -R "$RECIPE_DIR"/extra/. .

"$PYTHON" -m pip wheel --no-deps --no-index --no-build-isolation --wheel-dir=dist .
"$PYTHON" -m pip install --no-deps --no-index --no-compile --find-links=dist "$PKG_NAME"

repack notices
