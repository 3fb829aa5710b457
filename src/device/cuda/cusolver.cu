// Factorisations. cuSOLVER is column-major: our lower triangle is its upper one, and our LQ its QR.
// A stack of small matrices takes the batched routines, some of which are cuBLAS's.
#include "device/cuda/cublas.h"
#include "device/cuda/launch.h"

namespace widend::cuda {
namespace {

using Routine = FactorizationJob::Routine;

// These values, and the types of the arguments below, are from cusolverDn.h.
constexpr int kAllocationFailed = 2, kUpper = 1, kWithVectors = 1, kNotTransposed = 0;

// The largest side for the batched Jacobi method. The other eigensolvers stop at 32768, which is
// above what the operator allows.
constexpr index_t kJacobiSide = 32;

Library& cusolver = *new Library("cuSOLVER", WIDEND_CUSOLVER_NAME, kAllocationFailed);

// Neither library has this for a stack. A warp takes a matrix, and each lane every 32nd column. The
// reflections are applied from the last, so each row can replace the vector that it held.
template <class T>
struct FormQ {
  T* matrices;
  const T* scales;
  index_t rows, columns;

  __device__ void operator()(index_t matrix) const {
    T* const q = matrices + matrix * rows * columns;
    for (index_t i = rows - 1; i >= 0; --i) {
      T* const own = q + i * columns;
      const T scale = scales[matrix * rows + i];
      const auto vector = [&](index_t c) { return c > i ? own[c] : T(c == i); };
      for (T* row = own + columns; row < q + rows * columns; row += columns) {
        double along = 0;
        for (index_t c = lane(); c < columns; c += kWarpThreads)
          along += double{row[c]} * vector(c);
        const auto step = static_cast<T>(scale * sum_of_lanes(along));
        for (index_t c = lane(); c < columns; c += kWarpThreads) row[c] -= step * vector(c);
      }
      for (index_t c = lane(); c < columns; c += kWarpThreads)
        own[c] = T(c == i) - scale * vector(c);
    }
  }
};

// Some of a job's matrices: one, or a batch.
class Factorization {
 public:
  Factorization(Gpu& gpu, const Array& status, const FactorizationJob& job, index_t first,
                index_t last)
      : gpu_(gpu),
        routine_(job.routine),
        a_(job.a.rows(first, last)),
        list_(job.list ? job.list.rows(first, last) : Array()),
        b_(job.b ? job.b.rows(first, last) : Array()),
        status_(status.rows(first, last)),
        count_(static_cast<int>(last - first)),
        n_(static_cast<int>(a_.shape()[1])),
        columns_(static_cast<int>(a_.shape()[2])) {}

  void run() { count_ == 1 ? run_one() : run_batch(); }

 private:
  void run_one() {
    std::byte *a = a_.writable(), *list = list_ ? list_.writable() : nullptr;
    int* info = status_.writable<int>();
    switch (routine_) {
      case Routine::cholesky: {
        const int size = make_room("potrf", kUpper, n_, a, n_);
        return call(typed("potrf"), kUpper, n_, a, n_, work_.writable(), size, info);
      }
      case Routine::lu:
        make_room("getrf", n_, n_, a, n_);
        return call(typed("getrf"), n_, n_, a, n_, work_.writable(), list, info);
      case Routine::invert:
        return call(typed("getrs"), kNotTransposed, n_, n_, a, n_, list, b_.writable(), n_, info);
      case Routine::lq: {
        const int size = make_room("geqrf", columns_, n_, a, columns_);
        return call(typed("geqrf"), columns_, n_, a, columns_, list, work_.writable(), size, info);
      }
      case Routine::form_q: {
        const int size = make_room("orgqr", columns_, n_, n_, a, columns_, list);
        return call(typed("orgqr"), columns_, n_, n_, a, columns_, list, work_.writable(), size,
                    info);
      }
      case Routine::eigen: return eigen("cusolverDnXsyevd");
    }
  }

  void run_batch() {
    if (routine_ == Routine::eigen) {
      return n_ <= kJacobiSide ? jacobi() : eigen("cusolverDnXsyevBatched", index_t{count_});
    }
    gpu_.zero(status_);
    if (routine_ == Routine::form_q)
      return a_.dtype() == DType::float32 ? form_q<float>() : form_q<double>();
    a_.writable();
    const Array matrices = addresses_of(gpu_, a_);
    const std::byte* a = matrices.data();
    int* info = status_.writable<int>();
    int bad_argument = 0;  // The last two routines say that on the host, and in their status too.
    const auto blas = [&](const char* name, auto... args) {
      call_cublas(gpu_, cat("cublas", precision_letter(a_.dtype()), name), args..., count_);
    };
    if (routine_ == Routine::cholesky) {
      call(typed("potrfBatched"), kUpper, n_, a, n_, info, count_);
    } else if (routine_ == Routine::lu) {
      blas("getrfBatched", n_, a, n_, list_.writable(), info);
    } else if (routine_ == Routine::invert) {
      b_.writable();
      blas("getrsBatched", kNotTransposed, n_, n_, a, n_, list_.data(),
           addresses_of(gpu_, b_).data(), n_, &bad_argument);
    } else {
      list_.writable();
      blas("geqrfBatched", columns_, n_, a, columns_, addresses_of(gpu_, list_).data(),
           &bad_argument);
    }
  }

  template <class T>
  void form_q() {
    launch<kWarpThreads>(gpu_, count_, FormQ<T>{a_.writable<T>(), list_.data<T>(), n_, columns_});
  }

  // With the 64-bit interface, since the work area of a large matrix has over 2^31 elements.
  template <class... Count>
  void eigen(const std::string& name, Count... count) {
    const cudaDataType type = type_of(a_.dtype());
    const auto run = [&](const std::string& function, auto... more) {
      void* const defaults = nullptr;
      call(function, defaults, kWithVectors, kUpper, index_t{n_}, type, a_.writable(), index_t{n_},
           type, list_.writable(), type, more..., count...);
    };
    std::size_t on_device = 0, on_host = 0;
    run(name + "_bufferSize", &on_device, &on_host);
    work_ = gpu_.scratch({static_cast<index_t>(on_device)}, DType::uint8);
    std::vector<std::byte> host_work(on_host);
    run(name, work_.writable(), on_device, host_work.data(), on_host, status_.writable<int>());
    if (on_host > 0) gpu_.wait();
  }

  // By default it iterates to the dtype's precision, and sorts the eigenvalues.
  void jacobi() {
    static void* defaults = nullptr;  // Guarded by the library's lock.
    if (const auto guard = cusolver.open(); !defaults)
      cusolver.call(gpu_, "cusolverDnCreateSyevjInfo", &defaults);
    std::byte *a = a_.writable(), *values = list_.writable();
    int size = 0;
    call(typed("syevjBatched_bufferSize"), kWithVectors, kUpper, n_, a, n_, values, &size, defaults,
         count_);
    take_room(size);
    call(typed("syevjBatched"), kWithVectors, kUpper, n_, a, n_, values, work_.writable(), size,
         status_.writable<int>(), defaults, count_);
  }

  std::string typed(std::string_view name) const {
    return cat("cusolverDn", precision_letter(a_.dtype()), name);
  }

  template <class... Args>
  void call(const std::string& function, Args... args) {
    const auto guard = cusolver.open();
    void* handle =
        cusolver.handle(gpu_, [&](void** made) { cusolver.call(gpu_, "cusolverDnCreate", made); });
    cusolver.call(gpu_, function, handle, args...);
  }

  template <class... Args>
  int make_room(const char* name, Args... args) {
    int size = 0;
    call(typed(name) + "_bufferSize", args..., &size);
    take_room(size);
    return size;
  }

  void take_room(int size) {
    if (size < 0) {
      fail(ErrorKind::value, "a matrix of ", n_, " x ", columns_,
           " needs more work space than cuSOLVER can count; factor it on the CPU");
    }
    work_ = gpu_.scratch({size}, a_.dtype());
  }

  Gpu& gpu_;
  const Routine routine_;
  const Array a_, list_, b_, status_;
  const int count_, n_, columns_;
  Array work_;
};

}  // namespace

void Gpu::factor(const Array& status, const FactorizationJob& job) {
  if (job.a.size() == 0) return zero(status);
  const index_t count = status.size(), each = job.a.size() / count;
  // A batch has under 2^31 elements.
  const index_t step = each <= kSmallSide * kSmallSide ? min(kMostBatched, INT32_MAX / each) : 1;
  for (index_t first = 0; first < count; first += step) {
    Factorization(*this, status, job, first, min(count, first + step)).run();
  }
}

}  // namespace widend::cuda
