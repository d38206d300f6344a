# find_package(miopen) defines what ROCm's own file does: the target MIOpen, and the variables
# miopen_INCLUDE_DIR, miopen_INCLUDE_DIRS and miopen_LIBRARIES. ROCm's needs HIP's CMake files,
# which a conda environment does not have.

get_filename_component(_miopen_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

set(miopen_INCLUDE_DIR "${_miopen_prefix}/include")
set(miopen_INCLUDE_DIRS "${miopen_INCLUDE_DIR}")
set(miopen_LIBRARIES MIOpen)

if(NOT TARGET MIOpen)
  add_library(MIOpen SHARED IMPORTED)
  # The link directory makes a C++ program take the prefix's libstdc++, which MIOpen needs, in
  # place of an older one that came with the compiler.
  set_target_properties(MIOpen PROPERTIES
    IMPORTED_LOCATION "${_miopen_prefix}/lib/libMIOpen.so"
    INTERFACE_COMPILE_DEFINITIONS __HIP_PLATFORM_AMD__=1
    INTERFACE_INCLUDE_DIRECTORIES "${miopen_INCLUDE_DIR}"
    INTERFACE_LINK_DIRECTORIES "${_miopen_prefix}/lib"
    # A project that has found HIP for itself, as PyTorch has, keeps that one.
    INTERFACE_LINK_LIBRARIES
      "$<IF:$<TARGET_EXISTS:hip::host>,$<TARGET_NAME_IF_EXISTS:hip::host>,${_miopen_prefix}/lib/libamdhip64.so>")
endif()

unset(_miopen_prefix)
