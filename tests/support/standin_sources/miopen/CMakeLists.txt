# A stand-in for MIOpen's project. It asks for the packages that MIOpen 6.0 and 6.3 ask for, with
# their defaults, and like them runs a tool of its own that links SQLite. The library says which
# options it was configured with.
cmake_minimum_required(VERSION 3.15)
project(MIOpen C CXX)

option(Boost_USE_STATIC_LIBS "" ON)
find_package(Boost REQUIRED COMPONENTS filesystem CONFIG)
find_package(BZip2 REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(nlohmann_json 3.9.1 REQUIRED)
find_package(zstd REQUIRED)
find_package(rocblas REQUIRED)
find_library(ROCBLAS rocblas REQUIRED)
find_path(HALF_INCLUDE_DIR half/half.hpp)

macro(feature name package)
  option(${name} "" ON)
  if(${name})
    find_package(${package} CONFIG REQUIRED)
  endif()
endmacro()
feature(MIOPEN_USE_MLIR rocMLIR)
feature(MIOPEN_USE_COMPOSABLEKERNEL composable_kernel)
feature(MIOPEN_ENABLE_AI_KERNEL_TUNING frugally-deep)
feature(MIOPEN_ENABLE_AI_IMMED_MODE_FALLBACK frugally-deep)

add_executable(tool tool.c)
target_link_libraries(tool PRIVATE SQLite::SQLite3)
add_custom_command(TARGET tool POST_BUILD COMMAND tool)

add_library(MIOpen SHARED miopen.cpp)
target_compile_definitions(MIOpen PRIVATE __HIP_PLATFORM_AMD__ "OPTIONS=\"comgr=${MIOPEN_USE_COMGR}.\"")
target_include_directories(MIOpen SYSTEM PRIVATE "${HALF_INCLUDE_DIR}")
target_link_libraries(MIOpen PRIVATE -Wl,--no-as-needed "${ROCBLAS}"
  Boost::filesystem BZip2::BZip2 SQLite::SQLite3 zstd::libzstd_shared)
set_target_properties(MIOpen PROPERTIES VERSION 1.0 SOVERSION 1)
add_subdirectory(test)

install(TARGETS MIOpen)
install(FILES LICENSE.txt DESTINATION include/miopen RENAME miopen.h)
foreach(name gfx90a68.db gfx90878.db gfx1030_36.kdb shared.model)
  install(FILES LICENSE.txt DESTINATION share/miopen/db RENAME ${name})
endforeach()
