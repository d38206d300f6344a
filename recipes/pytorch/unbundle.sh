# shellcheck shell=bash
# Sourced by build.sh for a tree without submodules, such as Debian's: uses installed libraries.

export USE_SYSTEM_LIBS=1 USE_SYSTEM_EIGEN_INSTALL=1 ONNX_NAMESPACE=onnx

# Debian keeps the two that it does not package beside its own packaging.
for library in kineto pocketfft; do
  [[ ! -d debian/$library ]] || ln -sfn "../debian/$library" "third_party/$library"
done

# CMake wants these to exist, though nothing that is built here includes from them.
mkdir -p third_party/{cpp-httplib,opentelemetry-cpp/api/include,fmt}

cat >third_party/fmt/CMakeLists.txt <<'END'
find_library(FMT_LIBRARY fmt REQUIRED)
add_library(fmt-header-only INTERFACE)
target_link_libraries(fmt-header-only INTERFACE "${FMT_LIBRARY}")
add_library(fmt::fmt-header-only ALIAS fmt-header-only)
END

# The generated header insists on the very version of FlatBuffers that made it.
(cd torch/csrc/jit/serialization && flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs)
