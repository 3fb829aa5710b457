cmake_minimum_required(VERSION 3.26)
project(widend LANGUAGES CXX)

option(WIDEND_PYTHON "Build the Python bindings" ON)
option(WIDEND_WERROR "Treat warnings as errors" OFF)
option(WIDEND_LOCAL_ISA "Build only for the best instruction set of this CPU" OFF)
set(WIDEND_CUDA "0" CACHE STRING "1 for the CUDA back end, or host for its test-only emulation")
set(WIDEND_CUDA_ARCH "" CACHE STRING "GPU architectures, such as 80,90")
set(WIDEND_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
if(NOT WIDEND_CUDA MATCHES "^(0|1|host)$")
  message(FATAL_ERROR "WIDEND_CUDA is '${WIDEND_CUDA}', but must be 0, 1 or host.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "widend needs GCC 12 or later, or Clang; set CXX to choose a compiler.")
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
    ${CMAKE_COMMAND} -E env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
endif()
find_package(Threads REQUIRED)

# ---- The library ----

set(host_options
  -Wall -Wextra -Wno-missing-field-initializers
  -Werror=conversion -Wno-sign-conversion
  # Without fused multiply-adds, every instruction set gives the same bits.
  -ffp-contract=off
  # Nothing reads errno or floating-point traps, and loops with sqrt or selects then vectorise.
  -fno-math-errno -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID MATCHES Clang)
  list(APPEND host_options -Wno-bitwise-instead-of-logical)
else()
  # GCC collects its garbage only above 512 MiB, which few files reach. The code is the same.
  list(APPEND host_options --param=ggc-min-heapsize=524288)
endif()
if(LINUX)
  list(APPEND host_options -fno-semantic-interposition)
endif()
if(WIDEND_WERROR)
  list(APPEND host_options -Werror)
endif()
if(WIDEND_CUDA STREQUAL "host")
  list(APPEND host_options -O1)  # The emulation takes longer to build than to run.
endif()
if(WIDEND_SANITIZE)
  add_compile_options(-fsanitize=${WIDEND_SANITIZE} -O1)
  add_link_options(-fsanitize=${WIDEND_SANITIZE})
endif()
add_library(widend_options INTERFACE)
target_include_directories(widend_options INTERFACE include src)
target_compile_options(widend_options INTERFACE ${host_options})

# Adds the C++ files of some folders of src to `variable`. They are compiled as one, or as a few if
# they are large, since each file alone would compile its headers' templates again. So names in
# anonymous namespaces must differ within a call's folders.
function(add_sources variable)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.cc" OUTPUT_VARIABLE patterns)
  file(GLOB files CONFIGURE_DEPENDS ${patterns})
  string(MAKE_C_IDENTIFIER "${ARGN}" name)
  set(bytes 0)
  foreach(file IN LISTS files)
    math(EXPR batch "${bytes} / 100000")
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${name}_${batch})
    file(SIZE ${file} size)
    math(EXPR bytes "${bytes} + ${size}")
  endforeach()
  set(${variable} ${${variable}} ${files} PARENT_SCOPE)
endfunction()

add_sources(host_sources core memory)
add_sources(host_sources device dispatch autograd)
add_sources(host_sources device/cpu)
add_sources(host_sources device/cpu/convolution)
add_sources(host_sources bags/cpu bags/sharded)
add_sources(host_sources graph)
# A CUDA build compiles these for both devices.
file(GLOB op_folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/ops/*)
foreach(folder IN LISTS op_folders ITEMS bags/common)
  add_sources(op_sources ${folder})
endforeach()
add_sources(kernel_sources device/cpu/kernels)
add_sources(kernel_sources device/cpu/convolution/kernels)
add_sources(kernel_sources bags/cpu/kernels)
file(GLOB cuda_sources CONFIGURE_DEPENDS src/device/cuda/*.cu src/bags/cuda/*.cu)

add_library(widend SHARED ${host_sources})
set_target_properties(widend PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(widend PUBLIC include)
target_link_libraries(widend PRIVATE widend_options Threads::Threads ${CMAKE_DL_LIBS})
if(LINUX)
  target_link_options(widend PRIVATE LINKER:-Bsymbolic-functions)  # Its own calls skip the PLT.
endif()

include(src/device/cpu/instruction_sets.cmake)

if(WIDEND_CUDA STREQUAL "1")
  include(src/device/cuda/enable.cmake)
  add_subdirectory(src/device/cuda)
else()
  add_library(operators OBJECT ${op_sources})
  set_target_properties(operators PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  target_link_libraries(operators PRIVATE widend_options)
  target_compile_definitions(operators PRIVATE ${isa_definitions})
  # Nearly every operator includes it anyway, so a change to it rebuilds little more.
  target_precompile_headers(operators PRIVATE src/ops/common/launch.h)
  target_sources(widend PRIVATE $<TARGET_OBJECTS:operators>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT WIDEND_CUDA AND NOT WIDEND_SANITIZE)
    # Outside its inner loops (WIDEND_HOT), an operator only checks and plans.
    target_compile_options(operators PRIVATE -O1 -fstrict-aliasing -ffinite-loops)
    target_compile_definitions(operators PRIVATE WIDEND_OPTIMIZE_ONLY_LOOPS)
  endif()
endif()
if(WIDEND_CUDA STREQUAL "host")
  add_subdirectory(tests/cuda_host)
endif()

install(TARGETS widend LIBRARY DESTINATION .)

# ---- The bindings: one extension module for each .pyx file ----

if(WIDEND_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
  file(GLOB modules CONFIGURE_DEPENDS python/widend/_native/*.pyx)
  file(GLOB declarations CONFIGURE_DEPENDS python/widend/_native/*.pxd)
  list(TRANSFORM modules REPLACE ".*/(.*)[.]pyx" "\\1" OUTPUT_VARIABLE names)
  list(TRANSFORM names APPEND .cpp OUTPUT_VARIABLE translations)
  # Cython takes longer to start than to translate a module, so one process does them all.
  add_custom_command(
    OUTPUT ${translations}
    COMMAND Python::Interpreter -m cython -3 --cplus -X auto_pickle=False -X c_string_encoding=utf8
            -I ${PROJECT_SOURCE_DIR}/python -o ${CMAKE_CURRENT_BINARY_DIR} ${modules}
    DEPENDS ${modules} ${declarations})
  add_custom_target(translate DEPENDS ${translations})
  foreach(name IN LISTS names)
    Python_add_library(${name} MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
    add_dependencies(${name} translate)
    target_include_directories(${name} PRIVATE python/widend/_native)
    # Every call passes through these three. The others spend their time in the library.
    target_compile_options(${name} PRIVATE $<IF:$<IN_LIST:${name},_operator$<SEMICOLON>_handle$<SEMICOLON>_dlpack>,-O2,-Og>)
    target_link_libraries(${name} PRIVATE widend)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/..")
    install(TARGETS ${name} LIBRARY DESTINATION _native)
  endforeach()
endif()
