# shellcheck shell=bash
# Sourced by build.sh: tells PyTorch's setup.py, through the environment, what to build with.

# ROCm's clang compiles host code too, so that one compiler and one cache serve every file.
HIP_CLANG_PATH=$("$ROCM_PATH/bin/hipconfig" --hipclangpath)
export HIP_CLANG_PATH CC=$HIP_CLANG_PATH/clang CXX=$HIP_CLANG_PATH/clang++

# Told where ROCm is, clang no longer looks for the device libraries in its own folder.
resources=$("$CXX" -print-resource-dir)
for folder in "$ROCM_PATH"/amdgcn/bitcode "$resources"/{,lib/}amdgcn/bitcode; do
  [[ ! -f $folder/ocml.bc ]] || export HIP_DEVICE_LIB_PATH=$folder
done

use_ccache
export CCACHE_SLOPPINESS+=,locale
CCACHE_PREFIX="$PYTHON -IS $RECIPE_DIR/precompile.py $CCACHE_PREFIX"

# Extensions are mostly compiled by GCC, which mangles templates as clang did before 18.
export CFLAGS=-w CXXFLAGS=-w
if (($("$CXX" -dumpversion | cut -d. -f1) >= 18)); then
  CXXFLAGS+=" -fclang-abi-compat=17"
fi
export LDFLAGS="-fuse-ld=lld -L$PREFIX/lib -Wl,-rpath-link,$PREFIX/lib,-z,noexecstack,--strip-all"
# The room that a library keeps for its run path must not depend on where it was built. So this is
# the only one: tune.cmake has CMake give none, and setup.py does not link as Python was linked.
LDFLAGS+=,-rpath,$(printf '/room%.0s' {1..20})
export LDSHARED="$CC -shared"

export CMAKE_GENERATOR=Ninja
export CMAKE_PREFIX_PATH=$PREFIX
export CMAKE_PROJECT_Torch_INCLUDE_BEFORE=$RECIPE_DIR/options.cmake
export CMAKE_PROJECT_Torch_INCLUDE=$RECIPE_DIR/tune.cmake
export CMAKE_C_COMPILER_LAUNCHER="$BASH;$RECIPE_DIR/launcher.sh"
export CMAKE_CXX_COMPILER_LAUNCHER=$CMAKE_C_COMPILER_LAUNCHER

export PYTORCH_ROCM_ARCH=${GPU_TARGETS//,/;}
unset GPU_TARGETS
export PYTORCH_BUILD_VERSION=$PKG_VERSION PYTORCH_BUILD_NUMBER=1
export MAGMA_HOME=$PREFIX
export PYTHONUTF8=1
export BLAS=Generic GENERIC_BLAS_LIBRARIES=blas
export USE_DISTRIBUTED=1 USE_GLOO=1 USE_TENSORPIPE=1
export USE_ROCM=1 USE_MAGMA=1 USE_CUDA=0 USE_XPU=0 USE_MPI=0 USE_NUMA=0 BUILD_TEST=0

# PyTorch reads ROCm's version from a header that Debian's ROCm does not have.
if [[ ! -e $ROCM_PATH/include/rocm-core/rocm_version.h && ! -d $ROCM_PATH/.info ]]; then
  IFS=. read -r major minor patch <<<"$ROCM_VERSION"
  export ROCM_INCLUDE_DIRS=$SRC_DIR/rocm-include
  mkdir -p "$ROCM_INCLUDE_DIRS" "$SRC_DIR/rocm-core"
  printf '#define ROCM_%s %s\n' VERSION_MAJOR "$major" VERSION_MINOR "$minor" \
    VERSION_PATCH "$patch" BUILD_INFO "\"$ROCM_VERSION\"" >"$SRC_DIR/rocm-core/rocm_version.h"
  # CMake looks in this folder, and the compiler in the source's own.
  ln -sfn "$ROCM_PATH/include/hip" "$SRC_DIR/rocm-core" -t "$ROCM_INCLUDE_DIRS"
fi
for folder in "$ROCM_PATH"/lib/*/cmake/hip; do
  [[ ! -d $folder ]] || export CMAKE_MODULE_PATH=$folder
done
