cmake_minimum_required(VERSION 3.26)
project(widend LANGUAGES CXX)

option(WIDEND_PYTHON "Build the Python bindings" ON)
option(WIDEND_WERROR "Treat warnings as errors" OFF)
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

file(GLOB sources CONFIGURE_DEPENDS
  src/core/*.cc src/memory/*.cc src/device/*.cc src/device/cpu/*.cc src/dispatch/*.cc
  src/autograd/*.cc src/bags/cpu/*.cc src/bags/sharded/*.cc)
file(GLOB op_sources CONFIGURE_DEPENDS src/ops/*/*.cc src/bags/common/*.cc)
file(GLOB cuda_sources CONFIGURE_DEPENDS src/device/cuda/*.cu src/bags/cuda/*.cu)
add_library(widend SHARED ${sources})
target_include_directories(widend PUBLIC include)
target_link_libraries(widend PRIVATE widend_options Threads::Threads ${CMAKE_DL_LIBS})
if(OpenMP_CXX_FOUND)
  target_link_libraries(widend PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "This compiler has no OpenMP, so widend will run on one thread.")
  target_compile_options(widend PRIVATE -Wno-unknown-pragmas)
endif()

# Compiles the hot loops into the namespace `isa`, with the remaining arguments as flags.
file(GLOB kernel_sources CONFIGURE_DEPENDS src/device/cpu/kernels/*.cc src/bags/cpu/kernels/*.cc)
function(add_instruction_set isa)
  add_library(kernels_${isa} OBJECT ${kernel_sources})
  target_compile_definitions(kernels_${isa} PRIVATE WIDEND_ISA=${isa})
  target_compile_options(kernels_${isa} PRIVATE ${ARGN})
  target_link_libraries(kernels_${isa} PRIVATE widend_options)
  target_precompile_headers(kernels_${isa} PRIVATE src/device/cpu/kernels/simd.h)
  target_sources(widend PRIVATE $<TARGET_OBJECTS:kernels_${isa}>)
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_instruction_set(avx2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -mavx2 -mfma -mf16c -mavx512f -mavx512vl -mavx512bw -mavx512dq)
endif()

if(WIDEND_CUDA STREQUAL "1")
  include(src/device/cuda/enable.cmake)
  add_subdirectory(src/device/cuda)
else()
  target_sources(widend PRIVATE ${op_sources})
endif()
if(NOT WIDEND_CUDA STREQUAL "1")
  # Most files take longer to read these headers than to compile their own code.
  target_precompile_headers(widend PRIVATE
    <cmath> <map> <numeric> <unordered_map> src/dispatch/schema.h src/device/transfer.h)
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
    # Only the operators' entry point is hot, and the others build faster for less optimising.
    target_compile_options(${name} PRIVATE $<IF:$<STREQUAL:${name},_operator>,-O2,-O1>)
    target_link_libraries(${name} PRIVATE widend)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH "$<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>/..")
    install(TARGETS ${name} LIBRARY DESTINATION _native)
  endforeach()
endif()
