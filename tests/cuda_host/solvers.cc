// The functions of cuSOLVER and cuFFT that the back end loads, and cuBLAS's solvers. Each
// copies its arguments out of device memory and has the host program's library do the work.
#include <cuda_runtime.h>

#include <map>
#include <vector>

#include "widend/error.h"
#include "widend/runtime.h"

extern "C" int standin_current_device();

namespace {

using widend::index_t;

constexpr int kInvalidValue = 7;
bool copy_failed = false;

// A host copy of device memory, which goes back when it is destroyed. Its address is that of the
// elements, as Fortran wants it.
template <class T>
class Mirror {
 public:
  Mirror(const T* device, index_t count) : device_(const_cast<T*>(device)), host_(count) {
    copy(host_.data(), device_);
  }
  ~Mirror() { copy(device_, host_.data()); }
  T* operator&() { return host_.data(); }

 private:
  void copy(T* to, const T* from) const {
    const std::size_t bytes = host_.size() * sizeof(T);
    copy_failed |= standin::on_device([&] {
                     if (!standin::is_allocated(device_, bytes)) return cudaErrorInvalidValue;
                     std::memcpy(to, from, bytes);
                     return cudaSuccess;
                   }) != cudaSuccess;
  }

  T* device_;
  std::vector<T> host_;
};

template <class T>
struct Room : std::vector<T> {
  using std::vector<T>::vector;
  T* operator&() { return this->data(); }
};

template <class T>
Mirror<T> mirror(const T* device, index_t rows, index_t columns = 1) {
  return {device, rows * columns};
}

template <class T, class... Args>
void fortran(const char* name, Args... args) {
  static std::map<const char*, void*> routines;  // The back end's lock guards it.
  void*& routine = routines[name];
  if (!routine)
    widend::hooks().find_routine(widend::cat(sizeof(T) == 4 ? "s" : "d", name).c_str(), &routine);
  [routine](auto... addresses) {
    reinterpret_cast<void (*)(decltype(addresses)...)>(routine)(addresses...);
  }(&args...);
}

template <class Body>
int checked(const int* handle, const Body& body) {
  standin::count(standin::kLibraryCalls);
  if (*handle != standin_current_device()) return kInvalidValue;
  copy_failed = false;
  standin::keeping_open(body);
  return copy_failed ? kInvalidValue : 0;
}

// Calls body(i) for each matrix of a batch.
template <class Body>
int batched(const int* handle, index_t count, index_t elements_each, const Body& body) {
  if (count < 1 || count * elements_each > INT32_MAX) return kInvalidValue;
  return checked(handle, [&] {
    for (index_t i = 0; i < count; ++i) body(i);
  });
}

// An entry of a list in device memory.
template <class T>
T* entry(T* const* list, index_t i) {
  return *&mirror(list + i, 1);
}

char triangle(int mode) { return mode ? 'U' : 'L'; }
int work_size(int n) { return 2 * n * n + 6 * n + 1; }

template <class T>
void potrf(int mode, int n, T* a, int lda, int* info) {
  fortran<T>("potrf", triangle(mode), n, mirror(a, n, lda), lda, mirror(info, 1));
}

template <class T>
void getrf(int m, int n, T* a, int lda, int* swaps, int* info) {
  fortran<T>("getrf", m, n, mirror(a, n, lda), lda, mirror(swaps, n), mirror(info, 1));
}

template <class T>
void getrs(int op, int n, int k, T* a, int lda, int* swaps, T* b, int ldb) {
  fortran<T>("getrs", op ? 'T' : 'N', n, k, mirror(a, n, lda), lda, mirror(swaps, n),
             mirror(b, k, ldb), ldb, 0);
}

template <class T>
void geqrf(int m, int n, T* a, int lda, T* tau) {
  fortran<T>("geqrf", m, n, mirror(a, n, lda), lda, mirror(tau, n), Room<T>(n), n, 0);
}

template <class T>
void trsm(int right, int mode, int op, int unit, index_t m, index_t n, T alpha, T* a, index_t lda,
          T* b, index_t ldb) {
  fortran<T>("trsm", right ? 'R' : 'L', triangle(mode), op ? 'T' : 'N', unit ? 'U' : 'N', int(m),
             int(n), alpha, mirror(a, right ? n : m, lda), int(lda), mirror(b, n, ldb), int(ldb));
}

template <class T>
int syevd(int* handle, int vectors, int mode, int n, void* a, int lda, void* values, int* info,
          index_t count) {
  return batched(handle, count, index_t{n} * lda, [&](index_t i) {
    fortran<T>("syevd", vectors ? 'V' : 'N', triangle(mode), n,
               mirror(static_cast<T*>(a) + i * n * lda, n, lda), lda,
               mirror(static_cast<T*>(values) + i * n, n), Room<T>(work_size(n)), work_size(n),
               Room<int>(5 * n + 3), 5 * n + 3, mirror(info + i, 1));
  });
}

struct Plan {
  index_t length, rows;
  bool is_double, allocates = true;
  int device = standin_current_device();
  char* work = nullptr;
};
std::map<int, Plan> plans;

template <class T>
int transform(int plan, T* in, T* out, int direction) {
  const Plan& p = plans.at(plan);
  if (in != out || p.allocates || p.is_double != (sizeof(T) == 8)) return kInvalidValue;
  return checked(&p.device, [&] {
    mirror(p.work, p.length);
    Mirror<T> numbers = mirror(in, p.rows, 2 * p.length);
    const widend::FftJob job{&numbers, p.rows, p.length, p.is_double, direction == 1};
    widend::hooks().fft(&job);
  });
}

}  // namespace

#define WIDEND_SIZE_QUERY(name, ...) \
  int name##_bufferSize(int*, __VA_ARGS__, int* size) { return *size = work_size(n), 0; }

#define WIDEND_SOLVERS(P, T)                                                                       \
  WIDEND_SIZE_QUERY(cusolverDn##P##potrf, int, int n, T*, int)                                     \
  WIDEND_SIZE_QUERY(cusolverDn##P##getrf, int, int n, T*, int)                                     \
  WIDEND_SIZE_QUERY(cusolverDn##P##geqrf, int, int n, T*, int)                                     \
  WIDEND_SIZE_QUERY(cusolverDn##P##orgqr, int, int n, int, T*, int, T*)                            \
  int cusolverDn##P##potrf(int* h, int mode, int n, T* a, int lda, T* work, int size, int* info) { \
    return checked(h, [&] { mirror(work, size), potrf(mode, n, a, lda, info); });                  \
  }                                                                                                \
  int cusolverDn##P##potrfBatched(int* h, int mode, int n, T** a, int lda, int* info, int count) { \
    return batched(h, count, n * lda,                                                              \
                   [&](index_t i) { potrf(mode, n, entry(a, i), lda, info + i); });                \
  }                                                                                                \
  int cusolverDn##P##getrf(int* h, int m, int n, T* a, int lda, T* work, int* swaps, int* info) {  \
    return checked(h, [&] { mirror(work, work_size(n)), getrf(m, n, a, lda, swaps, info); });      \
  }                                                                                                \
  int cublas##P##getrfBatched(int* h, int n, T** a, int lda, int* swaps, int* info, int count) {   \
    return batched(h, count, n * lda,                                                              \
                   [&](index_t i) { getrf(n, n, entry(a, i), lda, swaps + i * n, info + i); });    \
  }                                                                                                \
  int cusolverDn##P##getrs(int* h, int op, int n, int k, T* a, int lda, int* swaps, T* b, int ldb, \
                           int* info) {                                                            \
    return checked(h, [&] { *&mirror(info, 1) = 0, getrs(op, n, k, a, lda, swaps, b, ldb); });     \
  }                                                                                                \
  int cublas##P##getrsBatched(int* h, int op, int n, int k, T** a, int lda, int* swaps, T** b,     \
                              int ldb, int* host_info, int count) {                                \
    *host_info = 0;                                                                                \
    return batched(h, count, n * lda, [&](index_t i) {                                             \
      getrs(op, n, k, entry(a, i), lda, swaps + i * n, entry(b, i), ldb);                          \
    });                                                                                            \
  }                                                                                                \
  int cusolverDn##P##geqrf(int* h, int m, int n, T* a, int lda, T* tau, T* work, int size,         \
                           int* info) {                                                            \
    return checked(h,                                                                              \
                   [&] { *&mirror(info, 1) = 0, mirror(work, size), geqrf(m, n, a, lda, tau); });  \
  }                                                                                                \
  int cublas##P##geqrfBatched(int* h, int m, int n, T** a, int lda, T** tau, int* host_info,       \
                              int count) {                                                         \
    *host_info = 0;                                                                                \
    return batched(h, count, n * lda,                                                              \
                   [&](index_t i) { geqrf(m, n, entry(a, i), lda, entry(tau, i)); });              \
  }                                                                                                \
  int cusolverDn##P##orgqr(int* h, int m, int n, int k, T* a, int lda, T* tau, T* work, int size,  \
                           int* info) {                                                            \
    return checked(h, [&] {                                                                        \
      fortran<T>("orgqr", m, n, k, mirror(a, n, lda), lda, mirror(tau, k), mirror(work, size),     \
                 size, mirror(info, 1));                                                           \
    });                                                                                            \
  }                                                                                                \
  int cusolverDn##P##syevjBatched_bufferSize(int*, int, int, int n, T*, int, T*, int* size, void*, \
                                             int count) {                                          \
    return *size = n * count, 0;                                                                   \
  }                                                                                                \
  int cusolverDn##P##syevjBatched(int* h, int vectors, int mode, int n, T* a, int lda, T* values,  \
                                  T* work, int size, int* info, void* settings, int count) {       \
    if (n > 32 || !settings || size < n * count || !work) return kInvalidValue;                    \
    return syevd<T>(h, vectors, mode, n, a, lda, values, info, count);                             \
  }                                                                                                \
  int cublas##P##trsm_v2_64(int* h, int right, int mode, int op, int unit, index_t m, index_t n,   \
                            T* alpha, T* a, index_t lda, T* b, index_t ldb) {                      \
    return checked(h, [&] { trsm(right, mode, op, unit, m, n, *alpha, a, lda, b, ldb); });         \
  }                                                                                                \
  int cublas##P##trsmBatched_64(int* h, int right, int mode, int op, int unit, index_t m,          \
                                index_t n, T* alpha, T** a, index_t lda, T** b, index_t ldb,       \
                                index_t count) {                                                   \
    return batched(h, count, 1, [&](index_t i) {                                                   \
      trsm(right, mode, op, unit, m, n, *alpha, entry(a, i), lda, entry(b, i), ldb);               \
    });                                                                                            \
  }

extern "C" {

WIDEND_SOLVERS(S, float)
WIDEND_SOLVERS(D, double)

int cusolverDnCreate(int** handle) {
  *handle = new int(standin_current_device());
  return 0;
}

int cusolverDnCreateSyevjInfo(void** settings) { return *settings = new int, 0; }

int cusolverDnXsyevBatched_bufferSize(int*, void*, int, int, index_t n, cudaDataType, void*,
                                      index_t, cudaDataType, void*, cudaDataType,
                                      std::size_t* on_device, std::size_t* on_host, index_t count) {
  *on_device = n * count;
  *on_host = 0;
  return n <= 32768 ? 0 : kInvalidValue;
}
int cusolverDnXsyevBatched(int* h, void*, int vectors, int mode, index_t n, cudaDataType type,
                           void* a, index_t lda, cudaDataType values_type, void* values,
                           cudaDataType compute, void* work, std::size_t on_device, void*,
                           std::size_t, int* info, index_t count) {
  if (values_type != type || compute != type || !work || index_t(on_device) < n * count)
    return kInvalidValue;
  return (type == CUDA_R_32F ? syevd<float> : syevd<double>)(h, vectors, mode, int(n), a, int(lda),
                                                             values, info, count);
}
int cusolverDnXsyevd_bufferSize(int* h, void* settings, int vectors, int mode, index_t n,
                                cudaDataType type, void* a, index_t lda, cudaDataType values_type,
                                void* values, cudaDataType compute, std::size_t* on_device,
                                std::size_t* on_host) {
  return cusolverDnXsyevBatched_bufferSize(h, settings, vectors, mode, n, type, a, lda, values_type,
                                           values, compute, on_device, on_host, 1);
}
int cusolverDnXsyevd(int* h, void* settings, int vectors, int mode, index_t n, cudaDataType type,
                     void* a, index_t lda, cudaDataType values_type, void* values,
                     cudaDataType compute, void* work, std::size_t on_device, void* host_work,
                     std::size_t on_host, int* info) {
  return cusolverDnXsyevBatched(h, settings, vectors, mode, n, type, a, lda, values_type, values,
                                compute, work, on_device, host_work, on_host, info, 1);
}

int cufftCreate(int* plan) {
  plans[*plan = plans.empty() ? 1 : plans.rbegin()->first + 1] = {};
  return 0;
}
int cufftDestroy(int plan) { return plans.erase(plan) ? 0 : kInvalidValue; }
int cufftSetAutoAllocation(int plan, int allocates) {
  return plans.at(plan).allocates = allocates, 0;
}
int cufftSetWorkArea(int plan, char* work) { return plans.at(plan).work = work, 0; }
int cufftMakePlanMany64(int plan, int rank, long long* length, long long* in_layout, long long,
                        long long, long long* out_layout, long long, long long, int type,
                        long long rows, std::size_t* work_bytes) {
  standin::count(standin::kPlans);
  plans.at(plan) = {*length, rows, type == 0x69, plans.at(plan).allocates};
  *work_bytes = *length;
  return rank == 1 && !in_layout && !out_layout && (type == 0x29 || type == 0x69) ? 0
                                                                                  : kInvalidValue;
}
int cufftExecC2C(int plan, float* in, float* out, int way) { return transform(plan, in, out, way); }
int cufftExecZ2Z(int plan, double* in, double* out, int way) {
  return transform(plan, in, out, way);
}
}
