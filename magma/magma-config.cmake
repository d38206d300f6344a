# find_package(MAGMA) defines the target MAGMA::MAGMA, which is also called magma::magma, and the
# variables MAGMA_INCLUDE_DIRS and MAGMA_LIBRARIES.

get_filename_component(_magma_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

# MAGMA's headers include HIP's. HIP is in the same prefix, or in the ROCm that MAGMA lies in.
set(_magma_places "${_magma_prefix}" "${_magma_prefix}/..")
find_path(MAGMA_HIP_INCLUDE_DIR hip/hip_runtime.h
  PATHS ${_magma_places} PATH_SUFFIXES include NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
find_library(MAGMA_HIP_LIBRARY amdhip64
  PATHS ${_magma_places} PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}"
  NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
mark_as_advanced(MAGMA_HIP_INCLUDE_DIR MAGMA_HIP_LIBRARY)
if(NOT MAGMA_HIP_INCLUDE_DIR OR NOT MAGMA_HIP_LIBRARY)
  set(${CMAKE_FIND_PACKAGE_NAME}_FOUND FALSE)
  set(${CMAKE_FIND_PACKAGE_NAME}_NOT_FOUND_MESSAGE
    "There is no HIP in ${_magma_prefix}. Set MAGMA_HIP_INCLUDE_DIR and MAGMA_HIP_LIBRARY.")
  return()
endif()

set(MAGMA_INCLUDE_DIRS "${_magma_prefix}/include" "${MAGMA_HIP_INCLUDE_DIR}")
list(REMOVE_DUPLICATES MAGMA_INCLUDE_DIRS)
set(MAGMA_LIBRARIES MAGMA::MAGMA)

foreach(_magma_target IN ITEMS MAGMA::MAGMA magma::magma)
  if(NOT TARGET ${_magma_target})
    add_library(${_magma_target} SHARED IMPORTED)
    # The link directory makes a C++ program take the prefix's libstdc++, which MAGMA needs, in
    # place of an older one that came with the compiler.
    set_target_properties(${_magma_target} PROPERTIES
      IMPORTED_LOCATION "${_magma_prefix}/lib/libmagma.so"
      INTERFACE_COMPILE_DEFINITIONS "__HIP_PLATFORM_AMD__;ADD_"
      INTERFACE_INCLUDE_DIRECTORIES "${MAGMA_INCLUDE_DIRS}"
      INTERFACE_LINK_DIRECTORIES "${_magma_prefix}/lib"
      INTERFACE_LINK_LIBRARIES "${MAGMA_HIP_LIBRARY}")
  endif()
endforeach()

unset(_magma_places)
unset(_magma_prefix)
