# WIDEND_CUDA=1: nvcc compiles the back end, and every operator, for the CPU and the GPU together.

find_package(CUDAToolkit 13 REQUIRED)

set(options
  --expt-relaxed-constexpr
  # As on the CPU, multiplies and adds are not fused, so both devices give the same bits.
  -fmad=false
  # nvcc does not know GCC's loop pragmas, but passes them on.
  -diag-suppress=1675
  # Templates compare every dtype with zero, unsigned ones too.
  -diag-suppress=186)
if(WIDEND_WERROR)
  list(APPEND options -Werror=all-warnings)
endif()
list(TRANSFORM host_options PREPEND -Xcompiler= OUTPUT_VARIABLE forwarded)

add_library(cuda_objects OBJECT ${cuda_sources} ${op_sources})
set_source_files_properties(${op_sources} PROPERTIES LANGUAGE CUDA)
target_include_directories(cuda_objects PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(cuda_objects PRIVATE ${options} ${forwarded})
string(REPLACE ";" " " architectures "${CMAKE_CUDA_ARCHITECTURES}")
target_compile_definitions(cuda_objects PRIVATE
  WIDEND_WITH_CUDA
  ${isa_definitions}
  WIDEND_CUDA_BUILD="CUDA ${CUDAToolkit_VERSION} for ${architectures}"
  WIDEND_DRIVER_NAME="libcuda.so.1"
  WIDEND_CUBLAS_NAME="libcublas.so.${CUDAToolkit_VERSION_MAJOR}"
  WIDEND_CUSOLVER_NAME="libcusolver.so.12"  # CUDA 13 ships these two under the number 12.
  WIDEND_CUFFT_NAME="libcufft.so.12"
  WIDEND_CUDA_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")

# The runtime is linked statically, so the library loads on a machine without CUDA.
target_sources(widend PRIVATE $<TARGET_OBJECTS:cuda_objects>)
target_link_libraries(widend PRIVATE CUDA::cudart_static)

# What CI compiles: the back end and the operators that train an embedding table. A kernel that
# spills registers, or otherwise uses local memory, fails.
list(FILTER op_sources INCLUDE REGEX "/(embedding|take|row_sums|partial_gradient|ids|optim/descent|bags/common/[a-z_]+)\\.cc$")
add_library(cuda_check OBJECT EXCLUDE_FROM_ALL ${cuda_sources} ${op_sources})
foreach(property INCLUDE_DIRECTORIES COMPILE_OPTIONS COMPILE_DEFINITIONS)
  set_property(TARGET cuda_check PROPERTY ${property} $<TARGET_PROPERTY:cuda_objects,${property}>)
endforeach()
target_compile_options(cuda_check PRIVATE -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
