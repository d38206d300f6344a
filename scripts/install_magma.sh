#!/usr/bin/env bash
# Usage: install_magma.sh PACKAGE|URL [PREFIX]
# Puts MAGMA into PREFIX/magma, where PyTorch's build looks. PREFIX defaults to /opt/rocm.
set -euo pipefail
scripts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

if (($# == 2)) && [[ $1 != -* && $2 != -* ]]; then
  set -- "$1" --prefix "$2"
fi
"$scripts/bootstrap.sh"
exec "$scripts/../.venv/bin/rocforge" install "$@"
