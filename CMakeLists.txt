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
find_package(OpenMP)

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

# Gives `variable` the C++ files of some folders of src. A few neighbours at a time are compiled as
# one, since a file alone takes longer to read its headers than to compile its own code. So names
# in anonymous namespaces must differ within a folder.
function(sources_in variable)
  set(files_at_once 16)
  set(all "")
  foreach(folder IN LISTS ARGN)
    file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${folder}/*.cc)
    list(LENGTH files count)
    math(EXPR batches "(${count} + ${files_at_once} - 1) / ${files_at_once}")
    string(REPLACE "/" "_" name ${folder})
    foreach(file IN LISTS files)
      list(FIND files ${file} position)
      math(EXPR batch "${position} % ${batches}")
      set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${name}_${batch})
    endforeach()
    list(APPEND all ${files})
  endforeach()
  set(${variable} ${all} PARENT_SCOPE)
endfunction()

file(GLOB op_folders CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/src src/ops/*)
sources_in(host_sources core memory device device/cpu dispatch autograd bags/cpu bags/sharded)
sources_in(op_sources ${op_folders} bags/common)  # A CUDA build compiles these for both devices.
sources_in(kernel_sources device/cpu/kernels bags/cpu/kernels)
file(GLOB cuda_sources CONFIGURE_DEPENDS src/device/cuda/*.cu src/bags/cuda/*.cu)

add_library(widend SHARED ${host_sources})
set_target_properties(widend PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
target_include_directories(widend PUBLIC include)
target_link_libraries(widend PRIVATE widend_options Threads::Threads ${CMAKE_DL_LIBS})
if(LINUX)
  target_link_options(widend PRIVATE LINKER:-Bsymbolic-functions)  # Its own calls skip the PLT.
endif()
if(OpenMP_CXX_FOUND)
  target_link_libraries(widend PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "This compiler has no OpenMP, so widend will run on one thread.")
  target_compile_options(widend PRIVATE -Wno-unknown-pragmas)
endif()

include(src/device/cpu/instruction_sets.cmake)

if(WIDEND_CUDA STREQUAL "1")
  include(src/device/cuda/enable.cmake)
  add_subdirectory(src/device/cuda)
else()
  target_sources(widend PRIVATE ${op_sources})
  # None of our own, so that changing one of those rebuilds only what includes it.
  target_precompile_headers(widend PRIVATE
    <algorithm> <atomic> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional> <span>
    <stdexcept> <string> <unordered_map> <variant> <vector>)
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
  foreach(module IN LISTS modules)
    cmake_path(GET module STEM name)
    add_custom_command(
      OUTPUT ${name}.cc
      COMMAND Python::Interpreter -m cython -3 --cplus -X auto_pickle=False
              -X c_string_encoding=utf8 -I ${PROJECT_SOURCE_DIR}/python ${module} -o ${name}.cc
      DEPENDS ${module} ${declarations})
    Python_add_library(${name} MODULE WITH_SOABI ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
    target_include_directories(${name} PRIVATE python/widend/_native)
    # Every call passes through these two. The others spend their time in the library.
    target_compile_options(${name} PRIVATE $<IF:$<IN_LIST:${name},_operator$<SEMICOLON>_handle>,-O2,-Og>)
    target_link_libraries(${name} PRIVATE widend)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/..")
    install(TARGETS ${name} LIBRARY DESTINATION _native)
  endforeach()
endif()
