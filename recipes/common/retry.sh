#!/usr/bin/env bash
# Runs a compiler, and again if it crashed: ROCm's does now and then, as does any that runs out of
# memory. A file whose precompiled header was refused is compiled without it.
set -u

# With larger pools in malloc, clang compiles a few percent sooner.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=4096
GLIBC_TUNABLES+=:glibc.malloc.top_pad=$((64 << 20)):glibc.malloc.mmap_threshold=$((32 << 20))

crashed='frontend command failed|unable to execute command|internal compiler error|PLEASE submit'
refused='error: .*(precompiled header|PCH file|AST file)'

# Prints the diagnostics of the last attempt only, as ccache stores them with the object.
attempt() {
  diagnostics=$("$@" 2>&1 >&3)
  status=$?
}

has_crashed() {
  ((status > 128)) || { ((status != 0)) && [[ $diagnostics =~ $crashed ]]; }
}

exec 3>&1
attempt "$@"

if ((status != 0)) && [[ $diagnostics =~ $refused ]]; then
  plain=()
  while (($#)); do
    if [[ $1 == -include-pch ]]; then shift; else plain+=("$1"); fi
    shift
  done
  set -- "${plain[@]}"
  attempt "$@"
fi

if has_crashed; then
  attempt "$@"
  if has_crashed; then
    targets=$(printf '%s\n' "$@" | sed -nE 's/^--(offload-arch|amdgpu-target)=//p' | paste -sd' ')
    echo "error: the compiler crashed twice on ${!#} for ${targets:-the host}" >&2
  fi
fi

[[ -z $diagnostics ]] || echo "$diagnostics" >&2
exit "$status"
