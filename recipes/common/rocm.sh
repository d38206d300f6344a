# shellcheck shell=bash
# Sourced by every build script that reads ROCM_PATH.

fail() {
  echo "error: $*" >&2
  exit 1
}

# rocforge-python comes from the package rocforge-repack, from `rocforge build` itself, or, in a
# feedstock, from the recipe's own folder.
if [[ -d $RECIPE_DIR/tool ]]; then
  rocforge-python() { sh "$RECIPE_DIR/tool/bin/rocforge-python" "$@"; }
fi

repack() {
  rocforge-python -m rocforge.repack "$@"
}

# run_ninja -C BUILD -j JOBS [TARGET...] is the call that compiles a build's objects. Under
# `rocforge build --shard` it compiles only a share of them, and ends the script.
run_ninja() {
  "$(command -v rocforge-ninja || echo ninja)" "$@"
}

use_ccache() {
  CCACHE_COMPILERCHECK=string:$("$BASH" "$RECIPE_DIR/compiler_identity.sh" "$HIPCC")
  export CCACHE_COMPILERCHECK
  export CCACHE_COMPILERTYPE=clang
  export CCACHE_BASEDIR=$SRC_DIR
  # Preprocessing HIP costs as much as compiling it with precompiled headers.
  export CCACHE_DEPEND=1
  # Making another build root links these headers again. ccache would take their new ctime for an
  # edit, and throw away the objects that were being compiled at that moment.
  export CCACHE_SLOPPINESS=include_file_ctime
  export CCACHE_STATSLOG=${CCACHE_STATSLOG:-$SRC_DIR/ccache-stats.log}
  export CCACHE_PREFIX="$BASH $RECIPE_DIR/retry.sh"
}

# hipcc takes several times as long to start as clang takes over a file without kernels. Prints the
# clang behind it if that compiles plain C++ in exactly the same way, and else hipcc.
host_compiler() {
  local probe=(-### -x c++ -std=c++14 -O3 -c /dev/null) said clang front_end
  said=$(HIPCC_VERBOSE=1 "$HIPCC" "${probe[@]}" 2>&1) || true
  clang=$(sed -nE 's/^hipcc-cmd: *"?([^" ]+).*/\1/p' <<<"$said")
  if [[ -x $clang ]] && front_end=$(grep -F '"-cc1"' <<<"$said") &&
    [[ $("$clang" "${probe[@]}" 2>&1 | grep -F '"-cc1"') == "$front_end" ]]; then
    echo "$clang"
  else
    echo "$HIPCC"
  fi
}

export ROCM_PATH=${ROCM_PATH:-/opt/rocm}
# Every build has the tool. A script that only borrows these functions need not.
if command -v rocforge-python >/dev/null; then repack require "${ROCM_VERSION%.*}"; fi

HIPCC=$ROCM_PATH/bin/hipcc

# The linker's flag for a library with GPU code, so that no byte of one GPU's cut depends on the
# other GPUs. A build ID would. So would the place of a longer run path, which patchelf would append.
export GPU_CODE_LAST=-Wl,-T,$RECIPE_DIR/gpu_code_last.ld,--build-id=none,-z,max-page-size=4096
GPU_CODE_LAST+=,-rpath,/room-for-the-run-path$(printf -- '-%.0s' {1..80})
