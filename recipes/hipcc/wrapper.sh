#!/bin/sh
# Runs hipcc or hipconfig on this environment, whatever ROCm the caller's variables name.
prefix=$(dirname "$(dirname "$(readlink -f "$0")")")
export ROCM_PATH="$prefix" HIP_PATH="$prefix" HIP_PLATFORM=amd
export HIP_CLANG_PATH="$prefix/lib/rocforge/hipcc/bin"
unset DEVICE_LIB_PATH HIP_DEVICE_LIB_PATH
exec "$HIP_CLANG_PATH/$(basename "$(readlink -f "$0")")" "$@"
