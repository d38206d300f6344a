# A stand-in for MAGMA: the same options, targets and layout around a few files.
cmake_minimum_required(VERSION 3.18)
project(MAGMA C CXX)

option(MAGMA_ENABLE_HIP "Build for AMD GPUs" OFF)
option(USE_FORTRAN "Build the Fortran interface" ON)
set(LAPACK_LIBRARIES "" CACHE STRING "LAPACK and BLAS")
if(NOT MAGMA_ENABLE_HIP OR USE_FORTRAN)
  message(FATAL_ERROR "The stand-in builds only with MAGMA_ENABLE_HIP=ON and USE_FORTRAN=OFF.")
endif()

find_package(HIP REQUIRED)
find_package(hipBLAS REQUIRED)
find_package(hipSPARSE REQUIRED)
if(NOT LAPACK_LIBRARIES)
  find_package(LAPACK REQUIRED)
endif()

string(APPEND CMAKE_CXX_FLAGS " -std=c++14 -DADD_ -D__HIP_PLATFORM_AMD__")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY lib)
set(MAGMA_HAVE_HIP 1)
configure_file(include/magma_config.h.in include/magma_config.h)
configure_file(lib/pkgconfig/magma.pc.in lib/pkgconfig/magma.pc @ONLY)
include_directories(${HIP_INCLUDE_DIRS} "${CMAKE_BINARY_DIR}/include" include control)

include("${CMAKE_SOURCE_DIR}/CMake.src.hip")
add_library(magma SHARED ${libmagma_all})
target_link_libraries(magma hip::host ${LAPACK_LIBRARIES} hip::device roc::hipblas roc::hipsparse)
