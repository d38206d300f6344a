# Stands in for PyTorch's build: its libraries, linked to each other as the real ones are, and
# installed into the source's own torch/ with the run path $ORIGIN.
cmake_minimum_required(VERSION 3.18)
project(StandIn CXX)
set(CMAKE_INSTALL_PREFIX "${CMAKE_SOURCE_DIR}/torch")
set(CMAKE_INSTALL_RPATH "$ORIGIN")
add_link_options(LINKER:--no-as-needed)

function(library name source)
  add_library(${name} SHARED ${source})
  target_link_libraries(${name} PRIVATE ${ARGN})
  install(TARGETS ${name} DESTINATION lib)
endfunction()

set_source_files_properties(empty.cpp PROPERTIES COMPILE_OPTIONS "-x;c++")
library(c10 empty.cpp)
library(c10_hip empty.cpp c10)
library(torch_cpu empty.cpp c10)
library(torch_hip kernels.cpp torch_cpu c10_hip "$ENV{ROCM_PATH}/lib/libamdhip64.so")
library(torch empty.cpp torch_cpu torch_hip)
library(torch_python empty.cpp torch)

set(gpus "$ENV{PYTORCH_ROCM_ARCH}")
list(TRANSFORM gpus PREPEND --offload-arch=)
target_compile_options(torch_hip PRIVATE -cuid=kernels ${gpus})
target_link_options(torch_hip PRIVATE $ENV{GPU_CODE_LAST})

foreach(folder include/ATen include/c10 include/caffe2 include/torch include/pybind11
    share/cmake/Caffe2 share/cmake/Torch)
  install(FILES empty.cpp DESTINATION ${folder} RENAME empty.h)
endforeach()
install(FILES empty.cpp DESTINATION share/cmake/ATen RENAME ATenConfig.cmake)
