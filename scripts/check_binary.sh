#!/usr/bin/env bash
# Usage: check_binary.sh [ENVIRONMENT] [--launcher CMD] [--json]
# Runs PyTorch's smoke test on an installed environment, by default the active one.
set -euo pipefail
scripts=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")

if (($# == 0)) || [[ $1 == -* ]]; then
  active=${VIRTUAL_ENV:-${CONDA_PREFIX:-}}
  if [[ -z $active ]]; then
    echo "error: no environment is active. Activate one, or name its folder." >&2
    exit 2
  fi
  set -- "$active" "$@"
fi
"$scripts/bootstrap.sh"
exec "$scripts/../.venv/bin/rocforge" smoke "$@"
