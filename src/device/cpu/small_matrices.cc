#include "device/cpu/small_matrices.h"

#include <cmath>

#include "device/cpu/cpu_device.h"

namespace widend::cpu {
namespace {

constexpr index_t kMostProducts = 32;

template <class Body>
void for_each_matrix(index_t count, index_t elements_each, const Body& body) {
  parallel_for(count, grain_for(8 * elements_each), [&](index_t first, index_t last) {
    const Body own = body;
    for (index_t i = first; i < last; ++i) own(i);
  });
}

template <class T>
void multiply(const Array& out, const MatrixOperand& a, const MatrixOperand& b) {
  const index_t m = out.shape()[1], n = out.shape()[2], k = a.matrix.shape()[a.transposed ? 1 : 2];
  const index_t a_down = a.transposed ? 1 : k, a_along = a.transposed ? m : 1;
  const index_t b_down = b.transposed ? 1 : n, b_along = b.transposed ? k : 1;
  const T *lhs = a.matrix.data<T>(), *rhs = b.matrix.data<T>();
  T* to = out.writable<T>();
  for_each_matrix(out.shape()[0], m * n * k, [=](index_t i) {
    for (index_t row = 0; row < m; ++row) {
      for (index_t column = 0; column < n; ++column) {
        T sum = 0;
        for (index_t j = 0; j < k; ++j) {
          sum += lhs[i * m * k + row * a_down + j * a_along] *
                 rhs[i * k * n + j * b_down + column * b_along];
        }
        to[(i * m + row) * n + column] = sum;
      }
    }
  });
}

template <class T>
void factor_numbers(int* status, const FactorizationJob& job) {
  using enum FactorizationJob::Routine;
  T* a = job.a.writable<T>();
  T* b = job.b ? job.b.writable<T>() : nullptr;
  std::byte* list = job.list ? job.list.writable() : nullptr;
  const auto each = [&](const auto& fails) {
    for_each_matrix(job.a.size(), 1, [=](index_t i) { status[i] = fails(i); });
  };
  switch (job.routine) {
    case cholesky:
      return each([=](index_t i) {
        const bool fails = a[i] <= 0;
        return a[i] = std::sqrt(a[i]), fails;
      });
    case lu: return each([=](index_t i) { return reinterpret_cast<int*>(list)[i] = 1, a[i] == 0; });
    case invert: return each([=](index_t i) { return b[i] /= a[i], false; });
    case lq: return each([=](index_t i) { return reinterpret_cast<T*>(list)[i] = 0, false; });
    case form_q: return each([=](index_t i) { return a[i] = 1, false; });
    case eigen:
      return each([=](index_t i) {
        return reinterpret_cast<T*>(list)[i] = std::exchange(a[i], T(1)), false;
      });
  }
}

template <class T>
void divide(const Array& b, const Array& a) {
  const T* divisors = a.data<T>();
  T* values = b.writable<T>();
  for_each_matrix(b.size(), 1, [=](index_t i) { values[i] /= divisors[i]; });
}

}  // namespace

bool multiply_small(const Array& out, const MatrixOperand& a, const MatrixOperand& b) {
  const index_t count = out.shape()[0], each = a.matrix.size() / count;
  if (is_half(out.dtype()) || out.shape()[2] > kMostProducts / each) return false;
  out.dtype() == DType::float32 ? multiply<float>(out, a, b) : multiply<double>(out, a, b);
  return true;
}

bool factor_small(const Array& status, const FactorizationJob& job) {
  if (job.a.size() != status.size()) return false;
  int* infos = status.writable<int>();
  job.a.dtype() == DType::float32 ? factor_numbers<float>(infos, job)
                                  : factor_numbers<double>(infos, job);
  return true;
}

bool solve_small(const Array& b, const TriangularOperand& a) {
  if (b.size() != b.shape()[0]) return false;
  b.dtype() == DType::float32 ? divide<float>(b, a.matrix) : divide<double>(b, a.matrix);
  return true;
}

}  // namespace widend::cpu
