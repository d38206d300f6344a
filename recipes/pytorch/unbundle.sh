# shellcheck shell=bash
# Sourced by build.sh for a tree without submodules, such as Debian's: uses installed libraries.

export USE_SYSTEM_LIBS=1 USE_SYSTEM_EIGEN_INSTALL=1 ONNX_NAMESPACE=onnx

# Debian keeps the two that it does not package beside its own packaging.
for library in kineto pocketfft; do
  [[ ! -d debian/$library ]] || ln -sfn "../debian/$library" "third_party/$library"
done

# CMake wants this to exist, though nothing that is built here includes from it.
mkdir -p third_party/opentelemetry-cpp/api/include

# Fills a submodule's folder with CMake targets that stand for installed libraries:
# installed FOLDER TARGET=LIBRARY[,LIBRARY]...
installed() {
  local folder=third_party/$1 pair
  mkdir -p "$folder"
  for pair in "${@:2}"; do
    local target=${pair%=*} libraries=${pair#*=}
    cat <<END
add_library($target INTERFACE IMPORTED GLOBAL)
foreach(name ${libraries//,/ })
  find_library(INSTALLED_\${name} \${name} REQUIRED)
  target_link_libraries($target INTERFACE "\${INSTALLED_\${name}}")
endforeach()
END
  done >"$folder/CMakeLists.txt"
}

installed fmt fmt-header-only=fmt
echo 'add_library(fmt::fmt-header-only ALIAS fmt-header-only)' >>third_party/fmt/CMakeLists.txt
installed ideep/mkl-dnn dnnl=dnnl
installed tensorpipe tensorpipe=tensorpipe,uv uv_a=uv

# The generated header insists on the very version of FlatBuffers that made it.
(cd torch/csrc/jit/serialization && flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs)
