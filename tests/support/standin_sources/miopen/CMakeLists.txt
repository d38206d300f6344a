# A stand-in for MIOpen's project. The library says which options it was configured with.
cmake_minimum_required(VERSION 3.15)
project(MIOpen C CXX)
find_package(rocblas REQUIRED)
find_library(ROCBLAS rocblas REQUIRED)
find_file(FETCHED fetched.txt PATH_SUFFIXES share REQUIRED)

string(REPLACE ";" "," embedded "${MIOPEN_EMBED_DB}")
add_library(MIOpen SHARED miopen.c)
target_compile_definitions(MIOpen PRIVATE
  "OPTIONS=\"comgr=${MIOPEN_USE_COMGR} mlir=${MIOPEN_USE_MLIR} embedded=${embedded}.\"")
target_link_libraries(MIOpen PRIVATE -Wl,--no-as-needed "${ROCBLAS}")
set_target_properties(MIOpen PROPERTIES VERSION 1.0 SOVERSION 1)

install(TARGETS MIOpen)
install(FILES "${FETCHED}" DESTINATION include/miopen)
foreach(name gfx90a68.db gfx90878.db gfx1030_36.kdb shared.model)
  install(FILES LICENSE.txt DESTINATION share/miopen/db RENAME ${name})
endforeach()
