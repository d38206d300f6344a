# Reshapes upstream's `magma` target so that it compiles faster and gives the same code.
#
# Passed as CMAKE_PROJECT_INCLUDE, so upstream's CMakeLists.txt needs no patch. Upstream compiles
# every file as HIP, once for the host and once for each GPU, and parses the same headers each
# time. Here files without kernels are plain C++, the shared headers are precompiled, and the
# slowest files start first.
include_guard(GLOBAL)

set(MAGMA_HOST_COMPILER "" CACHE FILEPATH "What ccache runs for files without kernels")
set(MAGMA_KERNEL_FLAGS "" CACHE STRING "Code generation flags for files with kernels")
set(MAGMA_TARGET_FLAG "--offload-arch=" CACHE STRING "How hipcc is told of a GPU")
set(MAGMA_TUNE_DIR "${CMAKE_CURRENT_LIST_DIR}")

# A precompiled header may stand in for a file's first includes only if nothing precedes them.
function(magma_starts_with_prelude source result)
  file(STRINGS "${source}" directives REGEX "^[ \t]*#" LIMIT_COUNT 4)
  list(FILTER directives EXCLUDE REGEX "include [<\"]hip/hip_runtime\\.h")
  if(directives MATCHES "^#include \"magma_internal\\.h\"")
    set(${result} TRUE PARENT_SCOPE)
  else()
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Precompiles the prelude as `target` would compile it, with the further flags that follow.
function(magma_precompile target output)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}}")
  set(definitions "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  set(includes "$<FILTER:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,EXCLUDE,^/usr/include$>")
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY "${CMAKE_BINARY_DIR}/${folder}")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_CXX_COMPILER}" ${flags} -fPIC -w ${ARGN}
            "-D$<JOIN:${definitions},;-D>" "-I$<JOIN:${includes},;-I>"
            -S -Xclang -emit-pch prelude.h -o "${output}"
    COMMAND_EXPAND_LISTS VERBATIM
    COMMENT "Precompiling ${output}")
endfunction()

# Given a folder, each pass of clang takes the header that was precompiled for it. The header
# records where it was built and changes no object, so ccache is told to look past it.
function(magma_use_precompiled target folder headers)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(TRANSFORM headers PREPEND "${CMAKE_BINARY_DIR}/")
  add_custom_target(${target}_prelude DEPENDS ${headers})
  add_dependencies(${target} ${target}_prelude)
  foreach(source IN LISTS sources)
    magma_starts_with_prelude("${source}" eligible)
    if(eligible)
      set_source_files_properties("${source}" PROPERTIES
        COMPILE_FLAGS "--ccache-skip -include-pch --ccache-skip ${folder}"
        OBJECT_DEPENDS "${headers}")
    endif()
  endforeach()
endfunction()

function(magma_precompile_all)
  file(CONFIGURE OUTPUT prelude.h CONTENT "#include \"magma_internal.h\"\n")

  magma_precompile(magma_host pch/cxx/host.pch -x c++)
  magma_use_precompiled(magma_host pch/cxx pch/cxx/host.pch)

  set(hip -x hip ${MAGMA_KERNEL_FLAGS})
  list(GET GPU_TARGETS 0 any_gpu)
  set(headers pch/hip/host.pch)
  magma_precompile(magma pch/hip/host.pch ${hip} ${MAGMA_TARGET_FLAG}${any_gpu} --cuda-host-only)
  foreach(gpu IN LISTS GPU_TARGETS)
    string(REPLACE ":" "_" name "${gpu}")
    list(APPEND headers pch/hip/${name}.pch)
    magma_precompile(magma pch/hip/${name}.pch ${hip} ${MAGMA_TARGET_FLAG}${gpu} --cuda-device-only)
  endforeach()
  magma_use_precompiled(magma pch/hip "${headers}")
endfunction()

# Ninja starts equally urgent jobs in the order that they are declared.
function(magma_slowest_first variable)
  file(STRINGS "${MAGMA_TUNE_DIR}/slowest.txt" slowest REGEX "^[^#]")
  set(ordered "")
  list(TRANSFORM slowest REPLACE " .*" "")
  foreach(source IN LISTS slowest)
    if(source IN_LIST ${variable})
      list(APPEND ordered "${source}")
    endif()
  endforeach()
  list(APPEND ordered ${${variable}})
  list(REMOVE_DUPLICATES ordered)
  set(${variable} "${ordered}" PARENT_SCOPE)
endfunction()

function(magma_tune)
  get_target_property(kernel_sources magma SOURCES)
  set(host_sources ${kernel_sources})
  list(FILTER kernel_sources INCLUDE REGEX "\\.hip\\.cpp$")
  list(FILTER host_sources INCLUDE REGEX "\\.cpp$")
  list(REMOVE_ITEM host_sources ${kernel_sources})
  magma_slowest_first(kernel_sources)

  add_library(magma_host OBJECT ${host_sources})
  set_target_properties(magma_host PROPERTIES
    POSITION_INDEPENDENT_CODE ON
    CXX_COMPILER_LAUNCHER "env;CCACHE_COMPILER=${MAGMA_HOST_COMPILER};ccache")
  target_compile_options(magma_host PRIVATE "SHELL:-x c++")
  target_link_libraries(magma_host PRIVATE hip::host roc::hipblas roc::hipsparse)

  set_target_properties(magma PROPERTIES SOURCES "${kernel_sources};$<TARGET_OBJECTS:magma_host>")
  # clang refuses a precompiled header over any difference in macros, even an unused one.
  set_target_properties(magma PROPERTIES DEFINE_SYMBOL "")
  target_compile_options(magma PRIVATE ${MAGMA_KERNEL_FLAGS})
  target_link_options(magma PRIVATE LINKER:--no-undefined LINKER:-z,noexecstack)

  magma_precompile_all()

  # Upstream's own install rules also want the sparse library, which PyTorch does not use.
  file(GLOB headers include/*.h "${CMAKE_BINARY_DIR}/include/*.h")
  install(TARGETS magma LIBRARY DESTINATION lib COMPONENT dense)
  install(FILES ${headers} DESTINATION include COMPONENT dense)
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL magma_tune)
