# find_package(Torch) for a libtorch that brings its own ROCm.
#
# PyTorch's own file searches for an installed ROCm and for protobuf, and fails without them.
# This one defines the same variables and targets from what lies beside it. A project that compiles
# HIP code finds HIP for itself.

get_filename_component(TORCH_INSTALL_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(TORCH_INCLUDE_DIRS
  "${TORCH_INSTALL_PREFIX}/include" "${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include")
set(TORCH_CXX_FLAGS "-D_GLIBCXX_USE_CXX11_ABI=@CXX11_ABI@")
set(TORCH_LIBRARIES torch)

# In a conda environment's Python package it is a link, and what it needs is beside the real file.
get_filename_component(TORCH_LIBRARY "${TORCH_INSTALL_PREFIX}/lib/libtorch.so" REALPATH)

if(NOT TARGET torch)
  get_filename_component(_torch_folder "${TORCH_LIBRARY}" DIRECTORY)
  foreach(_torch_name c10 c10_hip torch_cpu torch_hip torch)
    add_library(${_torch_name} SHARED IMPORTED)
    set_target_properties(${_torch_name} PROPERTIES
      IMPORTED_LOCATION "${_torch_folder}/lib${_torch_name}.so"
      INTERFACE_INCLUDE_DIRECTORIES "${TORCH_INCLUDE_DIRS}"
      INTERFACE_COMPILE_DEFINITIONS "USE_ROCM;__HIP_PLATFORM_AMD__"
      INTERFACE_COMPILE_FEATURES cxx_std_17
      INTERFACE_COMPILE_OPTIONS "${TORCH_CXX_FLAGS}")
  endforeach()

  # No program calls libtorch_hip, which registers its operators as it loads, so a linker that
  # drops unused libraries would leave one that sees no GPU.
  set_property(TARGET torch PROPERTY INTERFACE_LINK_LIBRARIES
    "-Wl,--push-state,--no-as-needed,\"$<TARGET_FILE:torch_hip>\",--pop-state"
    torch_cpu torch_hip c10 c10_hip)
  unset(_torch_folder)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Torch DEFAULT_MSG TORCH_LIBRARY)
