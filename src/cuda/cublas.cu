#include "cuda/cublas.h"

#include <dlfcn.h>

#include <map>

#include "core/threads.h"

namespace widend::cuda {
namespace {

// These few values and signatures are cuBLAS's binary interface, from cublas_api.h.
using Handle = void*;
using Status = int;
constexpr Status kAllocationFailed = 3;
constexpr int kComputeFloat32 = 68, kComputeFloat64 = 70;
constexpr int kDefaultAlgorithm = -1;
constexpr int kNoReducedPrecisionReduction = 16;

struct Library {
  Status (*create)(Handle*);
  Status (*set_math_mode)(Handle, int);
  const char* (*status_text)(Status);
  Status (*gemm)(Handle, int transpose_a, int transpose_b, index_t m, index_t n, index_t k,
                 const void* alpha, const void* a, cudaDataType, index_t lda, const void* b,
                 cudaDataType, index_t ldb, const void* beta, void* c, cudaDataType, index_t ldc,
                 int compute_type, int algorithm);
};

// A copy that is loaded already comes first, then a wheel's, the system's, and the toolkit's.
void* open_library() {
  if (void* loaded = dlopen(WIDEND_CUBLAS_NAME, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  std::string from_host;
  if (hooks().find_library && !hooks().find_library(WIDEND_CUBLAS_NAME, &from_host)) {
    fail(ErrorKind::host, "cuBLAS could not be found");
  }
  std::string reason;
  for (const char* path :
       {from_host.c_str(), WIDEND_CUBLAS_NAME, WIDEND_CUDA_LIBRARIES "/" WIDEND_CUBLAS_NAME}) {
    if (!*path) continue;
    if (void* library = dlopen(path, RTLD_NOW)) return library;
    if (reason.empty()) reason = dlerror();
  }
  fail(ErrorKind::runtime, "cuBLAS could not be loaded (", reason,
       "); install widend with its `cuda` extra");
}

template <class Function>
void find_function(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) fail(ErrorKind::runtime, WIDEND_CUBLAS_NAME " has no function ", name);
}

// Guarded by Guarded::blas, as is every use of a handle.
std::optional<Library> library;
std::map<const Gpu*, Handle> handles;

std::unique_lock<std::mutex> lock_loaded_library() {
  if (auto guard = lock(Guarded::blas); library) return guard;
  void* file = open_library();
  Library found;
  find_function(file, "cublasCreate_v2", found.create);
  find_function(file, "cublasSetMathMode", found.set_math_mode);
  find_function(file, "cublasGetStatusString", found.status_text);
  find_function(file, "cublasGemmEx_64", found.gemm);
  auto guard = lock(Guarded::blas);
  library = found;
  return guard;
}

// cuBLAS allocates for itself, so it gets a second try once our cache has been given back.
void call_blas(Gpu& gpu, std::string_view what, FunctionRef<Status()> function) {
  Status status = 0;
  for (int attempt = 0; attempt < 2; ++attempt) {
    gpu.call(what, [&] {
      status = function();
      return cudaSuccess;
    });
    if (status == 0) return;
    static_cast<void>(cudaGetLastError());
    if (status != kAllocationFailed) break;
    gpu.empty_cache();
  }
  fail(status == kAllocationFailed ? ErrorKind::memory : ErrorKind::runtime, "cuBLAS failed to ",
       what, ": ", library->status_text(status));
}

Handle handle_of(Gpu& gpu) {
  if (const auto known = handles.find(&gpu); known != handles.end()) return known->second;
  Handle handle = nullptr;
  call_blas(gpu, "start", [&] { return library->create(&handle); });
  call_blas(gpu, "start",
            [&] { return library->set_math_mode(handle, kNoReducedPrecisionReduction); });
  return handles[&gpu] = handle;
}

cudaDataType type_of(DType dtype) {
  if (is_half(dtype)) return dtype == DType::float16 ? CUDA_R_16F : CUDA_R_16BF;
  return dtype == DType::float32 ? CUDA_R_32F : CUDA_R_64F;
}

}  // namespace

void blas_gemm(Gpu& gpu, const Array& out, DType dtype, index_t k, BlasMatrix a, BlasMatrix b) {
  static constexpr float kFloats[] = {1, 0};
  static constexpr double kDoubles[] = {1, 0};
  const bool wide = dtype == DType::float64;
  const auto factor = [&](int i) {
    return wide ? static_cast<const void*>(kDoubles + i) : kFloats + i;
  };
  const index_t m = out.shape()[0], n = out.shape()[1];
  const auto guard = lock_loaded_library();
  const Handle handle = handle_of(gpu);
  // cuBLAS is column-major, so it is asked for the transpose: b^T a^T.
  call_blas(gpu, "multiply", [&] {
    return library->gemm(handle, b.transposed, a.transposed, n, m, k, factor(0), b.data,
                         type_of(dtype), b.stride, a.data, type_of(dtype), a.stride, factor(1),
                         out.writable(), type_of(out.dtype()), n,
                         wide ? kComputeFloat64 : kComputeFloat32, kDefaultAlgorithm);
  });
}

}  // namespace widend::cuda
