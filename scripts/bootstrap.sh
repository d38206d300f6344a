#!/usr/bin/env bash
# Installs rocforge, with the extras named as arguments, into the checkout's .venv.
# Takes no time when that is up to date. PYTHON chooses the interpreter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

fail() {
  echo "error: $*" >&2
  exit 3
}

find_python() {
  local candidate
  for candidate in ${PYTHON:+"$PYTHON"} python3 python3.1{1,2,3,4} python; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  fail "rocforge needs Python 3.11 or newer. Install it, or set PYTHON to one."
}

# Debian and Ubuntu leave pip's installer out of Python.
require_venv() {
  "$1" -c 'import ensurepip' 2>/dev/null && return
  local package install
  package=$("$1" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')
  install="apt-get update -qq && apt-get install -y -qq $package"
  if ((EUID == 0)); then
    sh -c "$install" >&2 && return
  elif sudo -n true 2>/dev/null; then
    sudo -n sh -c "$install" >&2 && return
  fi
  fail "Python cannot make virtual environments. Run: sudo apt-get install $package"
}

extras=$(IFS=, && echo "$*")
stamp=.venv/.installed-$({ cat pyproject.toml && pwd -P && echo "$extras"; } | cksum | tr ' ' -)
is_installed() { [[ -f $stamp && -x .venv/bin/python && -x .venv/bin/rocforge ]]; }
is_installed && exit

# Two makes at once wait for each other here.
exec 9<pyproject.toml
if command -v flock >/dev/null; then flock 9; fi
is_installed && exit

echo "==> Installing rocforge into .venv" >&2
if ! .venv/bin/pip --version >/dev/null 2>&1; then
  python=$(find_python)
  require_venv "$python"
  "$python" -m venv --clear .venv
fi
.venv/bin/python -m pip install --disable-pip-version-check --editable ".${extras:+[$extras]}" \
  >.venv/install.log 2>&1 ||
  fail "pip failed: $(grep -m1 -i '^error' .venv/install.log). The log is $PWD/.venv/install.log"
touch "$stamp"
