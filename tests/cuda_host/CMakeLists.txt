# WIDEND_CUDA=host: the back end's own sources, compiled as C++ against a stand-in. For tests only.

add_library(cuda_standin SHARED
  runtime.cc queue.cc device_memory.cc threads.cc math.cc cublas.cc solvers.cc)
target_include_directories(cuda_standin PUBLIC include)
target_link_libraries(cuda_standin PRIVATE widend_options Threads::Threads)
install(TARGETS cuda_standin LIBRARY DESTINATION .)

set_source_files_properties(${cuda_sources} TARGET_DIRECTORY widend PROPERTIES LANGUAGE CXX)
target_sources(widend PRIVATE ${cuda_sources})
set_target_properties(widend PROPERTIES INSTALL_RPATH $ORIGIN)
file(READ math.cc perturbed)
string(REGEX MATCHALL "(\nWIDEND_PERTURB\\(|__wrap_)[a-z0-9_]+" perturbed "${perturbed}")
list(TRANSFORM perturbed REPLACE ".*(\\(|__wrap_)" "LINKER:--wrap=")
target_link_options(widend PRIVATE ${perturbed})
foreach(target widend operators)
  target_link_libraries(${target} PRIVATE cuda_standin)
  # A GPU faults on a misaligned access, so here one traps.
  target_compile_options(${target} PRIVATE
    -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  target_compile_definitions(${target} PRIVATE
    WIDEND_WITH_CUDA
    WIDEND_CUDA_BUILD="CUDA stand-in: kernels run on the CPU, for tests only"
    WIDEND_DRIVER_NAME="$<TARGET_FILE_NAME:cuda_standin>"
    WIDEND_CUBLAS_NAME="$<TARGET_FILE_NAME:cuda_standin>"
    WIDEND_CUSOLVER_NAME="$<TARGET_FILE_NAME:cuda_standin>"
    WIDEND_CUFFT_NAME="$<TARGET_FILE_NAME:cuda_standin>"
    WIDEND_CUDA_LIBRARIES=".")
endforeach()

add_executable(launch_test launch_test.cc)
target_link_libraries(launch_test PRIVATE widend widend_options cuda_standin)
