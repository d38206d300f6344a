#!/usr/bin/env bash
# Builds a Python package against the installed PyTorch, with the compiler that users would take.
set -euo pipefail

# shellcheck source=recipes/common/rocm.sh
source "$RECIPE_DIR/rocm.sh"

use_ccache
# PyTorch and the compiler's own headers are in the host prefix, which lies beside the source.
# ccache names both relatively, and ignores the folder that Python's -g would record.
export CCACHE_BASEDIR=${SRC_DIR%/*} CCACHE_NOHASHDIR=1
mkdir "$SRC_DIR/compilers"
ln -s "$(command -v ccache)" "$SRC_DIR/compilers/clang"
ln -s "$(command -v ccache)" "$SRC_DIR/compilers/clang++"
export CCACHE_PATH=$PREFIX/lib/rocforge/hipcc/bin
export CC=$SRC_DIR/compilers/clang CXX=$SRC_DIR/compilers/clang++
export PYTORCH_NVCC="$BASH $RECIPE_DIR/hipcc_by_gpu.sh $PREFIX/bin/hipcc"

# libtorch's templates are mangled as GCC does it, and as clang did before 18.
# Unoptimised code would get libstdc++'s assertions, on which PyTorch's kernel templates trap.
export CFLAGS="$OPTIMISATION -w -fclang-abi-compat=17 -D_GLIBCXX_NO_ASSERTIONS"
# A build ID would hash the first run path, which names the build's folder.
export LDFLAGS=-Wl,--strip-all,--build-id=none
[[ -z $GPU_TARGETS ]] || LDFLAGS+=" $GPU_CODE_LAST"
export CXXFLAGS=$CFLAGS HIPCC_COMPILE_FLAGS_APPEND=$CFLAGS
# hipcc adds those flags behind ccache, which would take a quick object for an optimised one.
CCACHE_COMPILERCHECK+=" $HIPCC_COMPILE_FLAGS_APPEND"
export LDSHARED="$CC -shared" LDCXXSHARED="$CXX -shared"

export ROCM_HOME=$PREFIX PYTORCH_ROCM_ARCH=${GPU_TARGETS//,/;}
export CMAKE_GENERATOR=Ninja MAX_JOBS=$CPU_COUNT CMAKE_BUILD_PARALLEL_LEVEL=$CPU_COUNT
export BUILD_VERSION=$PKG_VERSION PYTHONUTF8=1
# torchvision looks here for libjpeg and libwebp, and conda-build names the build environment.
export CONDA_PREFIX=$PREFIX
unset GPU_TARGETS

"$PYTHON" setup.py bdist_wheel --compression=stored
"$PYTHON" -m pip install --no-deps --no-index --no-compile --find-links=dist --pre "$PKG_NAME"

rocforge-python "$RECIPE_DIR/finish.py" "$SP_DIR/$IMPORT_NAME"
repack notices
repack lower
