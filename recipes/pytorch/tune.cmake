# Brings every compile of PyTorch's within reach of ccache.
#
# Passed as CMAKE_PROJECT_Torch_INCLUDE, so no release of PyTorch needs a patch for it.
include_guard(GLOBAL)

# Each CPU kernel is compiled through a one-line file that includes it by its absolute path.
function(torch_include_cpu_kernels_relatively)
  file(GLOB_RECURSE stubs "${CMAKE_BINARY_DIR}/aten/src/ATen/*.cpp.*.cpp")
  foreach(stub IN LISTS stubs)
    file(READ "${stub}" text)
    string(REPLACE "${CMAKE_SOURCE_DIR}/" "../" text "${text}")
    file(WRITE "${stub}" "${text}")
  endforeach()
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

  add_library(torch_hip_kernels OBJECT ${kernels})
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  foreach(kernel IN LISTS kernels)
    if(NOT EXISTS "${kernel}")
      set_source_files_properties("${kernel}" PROPERTIES GENERATED TRUE)
    endif()
  endforeach()
  # Some of these hold several flags in one string, and count on hipcc to split them.
  string(JOIN " " flags -x hip ${HIP_HIPCC_FLAGS} ${HIP_CLANG_FLAGS})
  target_compile_options(torch_hip_kernels PRIVATE "SHELL:${flags}")
  target_compile_definitions(torch_hip_kernels PRIVATE
    $<TARGET_PROPERTY:torch_hip,COMPILE_DEFINITIONS>)
  target_include_directories(torch_hip_kernels PRIVATE
    $<TARGET_PROPERTY:torch_hip,INCLUDE_DIRECTORIES>)
  add_dependencies(torch_hip_kernels ATEN_CPU_FILES_GEN_TARGET ATEN_CUDA_FILES_GEN_TARGET)

  list(REMOVE_ITEM sources ${scripted})
  set_property(TARGET torch_hip PROPERTY SOURCES ${sources} $<TARGET_OBJECTS:torch_hip_kernels>)
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL torch_include_cpu_kernels_relatively)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL torch_compile_kernels_directly)
