#!/usr/bin/env bash
# Repackages what repack.json lists from the ROCm in ROCM_PATH.
set -euo pipefail

# shellcheck source=recipes/common/rocm.sh
source "$RECIPE_DIR/rocm.sh"

repack take "$RECIPE_DIR/repack.json"

# Changes that a product makes to the supplier's files.
if [[ -f $RECIPE_DIR/adapt.py ]]; then
  rocforge-python "$RECIPE_DIR/adapt.py"
fi

# Files that the recipe adds to the supplier's, such as a pkg-config file.
if [[ -d $RECIPE_DIR/extra ]]; then
  cp -R "$RECIPE_DIR/extra/." "$PREFIX"
fi

repack lower
