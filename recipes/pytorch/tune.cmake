# Brings every compile of PyTorch's within reach of ccache, and keeps the list of GPUs out of them.
#
# Passed as CMAKE_PROJECT_Torch_INCLUDE, so no release of PyTorch needs a patch for it.
include_guard(GLOBAL)
include("${CMAKE_CURRENT_LIST_DIR}/passes.cmake")

# Each CPU kernel is compiled through a one-line file that includes it by its absolute path.
function(torch_include_cpu_kernels_relatively)
  file(GLOB_RECURSE stubs "${CMAKE_BINARY_DIR}/aten/src/ATen/*.cpp.*.cpp")
  foreach(stub IN LISTS stubs)
    file(READ "${stub}" text)
    string(REPLACE "${CMAKE_SOURCE_DIR}/" "../" text "${text}")
    file(WRITE "${stub}" "${text}")
  endforeach()
endfunction()

# One Python package serves every set of GPUs, so it learns of them when it runs.
function(torch_drop_gpu_list_from_bindings)
  if(TARGET torch_python)
    set_source_files_properties("${CMAKE_SOURCE_DIR}/torch/csrc/cuda/Module.cpp"
      TARGET_DIRECTORY torch_python PROPERTIES COMPILE_FLAGS "")
  endif()
endfunction()

# Sets `result` to what hipcc adds to a command on its way to clang. Older ones name their headers
# and device libraries, and have every function inlined unless optimisation is off.
function(torch_flags_of_hipcc result)
  separate_arguments(last UNIX_COMMAND "$ENV{LAST_FLAGS}")
  file(TOUCH "${CMAKE_BINARY_DIR}/probe.hip")
  execute_process(
    COMMAND env HIPCC_VERBOSE=1 HCC_AMDGPU_TARGET=gfx906
            "${HIP_HIPCC_EXECUTABLE}" "-###" ${last} -c probe.hip
    WORKING_DIRECTORY "${CMAKE_BINARY_DIR}" OUTPUT_VARIABLE said ERROR_VARIABLE said)
  if(NOT said MATCHES "hipcc-cmd: *([^\n]+)")
    message(FATAL_ERROR "${HIP_HIPCC_EXECUTABLE} does not say how it runs clang:\n${said}")
  endif()
  separate_arguments(flags UNIX_COMMAND "${CMAKE_MATCH_1}")
  list(POP_FRONT flags clang)
  list(REMOVE_ITEM flags "-###" ${last} -c -x hip probe.hip -o probe.o)
  list(FILTER flags EXCLUDE REGEX "^(-O|-std=|--(offload|cuda-gpu)-arch=)")
  set(${result} "${flags}" PARENT_SCOPE)
endfunction()

# Upstream hands each GPU kernel file to a script of HIP's, which preprocesses it once more to find
# its headers and knows no compiler launcher. Here they are ordinary sources, with the same flags.
function(torch_compile_kernels_directly)
  if(NOT TARGET torch_hip)
    return()
  endif()
  get_target_property(folder torch_hip SOURCE_DIR)
  foreach(variable Caffe2_HIP_SRCS HIP_CLANG_FLAGS HIP_HIPCC_FLAGS)
    get_directory_property(${variable} DIRECTORY "${folder}" DEFINITION ${variable})
  endforeach()

  set(kernels ${Caffe2_HIP_SRCS})
  list(FILTER kernels INCLUDE REGEX "\\.(cu|hip)$")
  list(REMOVE_DUPLICATES kernels)
  get_target_property(sources torch_hip SOURCES)
  set(scripted ${sources})
  list(FILTER scripted INCLUDE REGEX "_generated_.*\\.o$")
  if(NOT kernels OR NOT scripted)
    return()
  endif()

  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  foreach(kernel IN LISTS kernels)
    if(NOT EXISTS "${kernel}")
      set_source_files_properties("${kernel}" PROPERTIES GENERATED TRUE)
    endif()
  endforeach()

  # Some of these hold several flags in one string, and count on hipcc to split them.
  torch_flags_of_hipcc(added)
  string(JOIN " " flags ${added} ${HIP_HIPCC_FLAGS} ${HIP_CLANG_FLAGS})
  string(REGEX REPLACE "--(offload-arch|amdgpu-target)=[^ ]+ ?" "" flags "${flags}")

  hip_add_passes(torch_hip "${kernels}" "$ENV{PYTORCH_ROCM_ARCH}" --offload-arch=)
  foreach(pass IN LISTS torch_hip_passes)
    # CMake drops an option that it has seen, unless it is in a group of this kind.
    target_compile_options(${pass} PRIVATE "SHELL:${flags}")
    target_compile_definitions(${pass} PRIVATE $<TARGET_PROPERTY:torch_hip,COMPILE_DEFINITIONS>)
    # prepare.sh may have put a rocPRIM that compiles sooner into this folder.
    target_include_directories(${pass} PRIVATE
      "${CMAKE_BINARY_DIR}/patched" $<TARGET_PROPERTY:torch_hip,INCLUDE_DIRECTORIES>)
    add_dependencies(${pass} ATEN_CPU_FILES_GEN_TARGET ATEN_CUDA_FILES_GEN_TARGET)
  endforeach()

  list(REMOVE_ITEM sources ${scripted})
  set_source_files_properties(${torch_hip_joined}
    TARGET_DIRECTORY torch_hip PROPERTIES GENERATED TRUE EXTERNAL_OBJECT TRUE)
  set_property(TARGET torch_hip PROPERTY SOURCES ${sources} ${torch_hip_joined})
  target_link_options(torch_hip PRIVATE $ENV{GPU_CODE_LAST})
endfunction()

# package.py sets the run paths. Until the end, CMake's trial programs need theirs.
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL set CMAKE_SKIP_RPATH ON CACHE BOOL "" FORCE)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL torch_include_cpu_kernels_relatively)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL torch_drop_gpu_list_from_bindings)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL torch_compile_kernels_directly)
