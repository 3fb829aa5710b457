// The functions of cuSOLVER and cuFFT that the back end loads, and cuBLAS's triangular solver. Each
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
    copy(host_.data(), device_, cudaMemcpyDeviceToHost);
  }
  ~Mirror() { copy(device_, host_.data(), cudaMemcpyHostToDevice); }
  T* operator&() { return host_.data(); }

 private:
  void copy(T* to, const T* from, cudaMemcpyKind kind) const {
    copy_failed |= cudaMemcpy(to, from, host_.size() * sizeof(T), kind) != cudaSuccess;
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
  void* routine = nullptr;
  widend::hooks().find_routine(widend::cat(sizeof(T) == 4 ? "s" : "d", name).c_str(), &routine);
  [routine](auto... addresses) {
    reinterpret_cast<void (*)(decltype(addresses)...)>(routine)(addresses...);
  }(&args...);
}

template <class Body>
int checked(const int* handle, const Body& body) {
  if (*handle != standin_current_device()) return kInvalidValue;
  copy_failed = false;
  body();
  return copy_failed ? kInvalidValue : 0;
}

char triangle(int mode) { return mode ? 'U' : 'L'; }
int work_size(int n) { return 2 * n * n + 6 * n + 1; }

struct Plan {
  index_t length, rows;
  bool is_double;
};
std::map<int, Plan> plans;

template <class T>
int transform(int plan, T* in, T* out, int direction) {
  const Plan& p = plans.at(plan);
  if (in != out || p.is_double != (sizeof(T) == 8)) return kInvalidValue;
  const int device = standin_current_device();
  return checked(&device, [&] {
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
  WIDEND_SIZE_QUERY(cusolverDn##P##syevd, int, int, int n, T*, int, T*)                            \
  int cusolverDn##P##potrf(int* h, int mode, int n, T* a, int lda, T* work, int size, int* info) { \
    return checked(h, [&] {                                                                        \
      mirror(work, size);                                                                          \
      fortran<T>("potrf", triangle(mode), n, mirror(a, n, lda), lda, mirror(info, 1));             \
    });                                                                                            \
  }                                                                                                \
  int cusolverDn##P##getrf(int* h, int m, int n, T* a, int lda, T* work, int* swaps, int* info) {  \
    return checked(h, [&] {                                                                        \
      mirror(work, work_size(n));                                                                  \
      fortran<T>("getrf", m, n, mirror(a, n, lda), lda, mirror(swaps, n), mirror(info, 1));        \
    });                                                                                            \
  }                                                                                                \
  int cusolverDn##P##getrs(int* h, int op, int n, int k, T* a, int lda, int* swaps, T* b, int ldb, \
                           int* info) {                                                            \
    return checked(h, [&] {                                                                        \
      fortran<T>("getrs", op ? 'T' : 'N', n, k, mirror(a, n, lda), lda, mirror(swaps, n),          \
                 mirror(b, k, ldb), ldb, mirror(info, 1));                                         \
    });                                                                                            \
  }                                                                                                \
  int cusolverDn##P##geqrf(int* h, int m, int n, T* a, int lda, T* tau, T* work, int size,         \
                           int* info) {                                                            \
    return checked(h, [&] {                                                                        \
      fortran<T>("geqrf", m, n, mirror(a, n, lda), lda, mirror(tau, n), mirror(work, size), size,  \
                 mirror(info, 1));                                                                 \
    });                                                                                            \
  }                                                                                                \
  int cusolverDn##P##orgqr(int* h, int m, int n, int k, T* a, int lda, T* tau, T* work, int size,  \
                           int* info) {                                                            \
    return checked(h, [&] {                                                                        \
      fortran<T>("orgqr", m, n, k, mirror(a, n, lda), lda, mirror(tau, k), mirror(work, size),     \
                 size, mirror(info, 1));                                                           \
    });                                                                                            \
  }                                                                                                \
  int cusolverDn##P##syevd(int* h, int vectors, int mode, int n, T* a, int lda, T* values,         \
                           T* work, int size, int* info) {                                         \
    return checked(h, [&] {                                                                        \
      fortran<T>("syevd", vectors ? 'V' : 'N', triangle(mode), n, mirror(a, n, lda), lda,          \
                 mirror(values, n), mirror(work, size), size, Room<int>(5 * n + 3), 5 * n + 3,     \
                 mirror(info, 1));                                                                 \
    });                                                                                            \
  }                                                                                                \
  int cublas##P##trsm_v2_64(int* h, int right, int mode, int op, int unit, index_t m, index_t n,   \
                            T* alpha, T* a, index_t lda, T* b, index_t ldb) {                      \
    return checked(h, [&] {                                                                        \
      fortran<T>("trsm", right ? 'R' : 'L', triangle(mode), op ? 'T' : 'N', unit ? 'U' : 'N',      \
                 int(m), int(n), *alpha, mirror(a, right ? n : m, lda), int(lda),                  \
                 mirror(b, n, ldb), int(ldb));                                                     \
    });                                                                                            \
  }

extern "C" {

WIDEND_SOLVERS(S, float)
WIDEND_SOLVERS(D, double)

int cusolverDnCreate(int** handle) {
  *handle = new int(standin_current_device());
  return 0;
}

int cufftCreate(int* plan) {
  plans[*plan = plans.empty() ? 1 : plans.rbegin()->first + 1] = {};
  return 0;
}
int cufftDestroy(int plan) { return plans.erase(plan) ? 0 : kInvalidValue; }
int cufftMakePlanMany64(int plan, int rank, long long* length, long long* in_layout, long long,
                        long long, long long* out_layout, long long, long long, int type,
                        long long rows, std::size_t*) {
  plans.at(plan) = {*length, rows, type == 0x69};
  return rank == 1 && !in_layout && !out_layout && (type == 0x29 || type == 0x69) ? 0
                                                                                  : kInvalidValue;
}
int cufftExecC2C(int plan, float* in, float* out, int way) { return transform(plan, in, out, way); }
int cufftExecZ2Z(int plan, double* in, double* out, int way) {
  return transform(plan, in, out, way);
}
}
