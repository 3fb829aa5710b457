// Running a function of lines on a GPU: a warp takes a short line, and a block a long one.
#pragma once

#include "device/cuda/launch.h"
#include "device/elements.h"
#include "device/line_job.h"

namespace widend::cuda {

template <class T, int kTeam, std::size_t... kInput>
class Line {
 public:
  using Real = T;

  __device__ Line(const LineJob& job, index_t line) : job_(job), line_(line), length_(job.length) {}

  __device__ index_t length() const { return length_; }
  __device__ bool leads() const { return member() == 0; }
  __device__ void shorten(index_t count) {
    for (index_t i = count + member(); i < length_; i += kTeam) store(i, 0);
    length_ = count;
  }

  template <class F>
  __device__ double sum(const F& f) const {
    return reduce(f, 0.0, [](double a, double b) { return a + b; });
  }
  template <class F>
  __device__ T max(const F& f) const {
    return reduce(f, -std::numeric_limits<T>::infinity(), [](T a, T b) { return b > a ? b : a; });
  }
  template <class F>
  __device__ void write(const F& f) const {
    for (index_t i = member(); i < length_; i += kTeam) store(i, f(load(kInput, i)...));
  }
  template <class F>
  __device__ void write_shares(const F& f) const {
    const T scale = static_cast<T>(1 / sum(f));
    for (index_t i = member(); i < length_; i += kTeam) store(i, f(load(kInput, i)...) * scale);
  }

 private:
  __device__ static int member() { return thread_in_block() % kTeam; }
  __device__ T load(std::size_t k, index_t i) const {
    const LineJob::Input& input = job_.inputs[k];
    return elements::load_real<T>(input.dtype, input.data, line_ * input.stride + i);
  }
  __device__ void store(index_t i, T value) const {
    elements::store_real(job_.out_dtype, job_.out, line_ * job_.length + i, value);
  }

  // Every member gets the total.
  template <class F, class Accumulator, class Merge>
  __device__ Accumulator reduce(const F& f, Accumulator start, const Merge& merge) const {
    Accumulator total = start;
    for (index_t i = member(); i < length_; i += kTeam) total = merge(total, f(load(kInput, i)...));
    for (int step = kWarpThreads / 2; step > 0; step /= 2) {
      total = merge(total, __shfl_xor_sync(kAllLanes, total, step));
    }
    if constexpr (kTeam > kWarpThreads) {
      __shared__ Accumulator of_warps[kTeam / kWarpThreads];
      if (lane() == 0) of_warps[member() / kWarpThreads] = total;
      __syncthreads();
      total = start;
      for (Accumulator part : of_warps) total = merge(total, part);
      __syncthreads();
    }
    return total;
  }

  const LineJob& job_;
  index_t line_, length_;
};

template <class TeamLine, class Function>
struct MapLine {
  Function function;
  LineJob job;

  __device__ void operator()(index_t i) const {
    TeamLine line(job, i);
    function(line, job.first + i);
  }
};

template <class T, class Function, std::size_t... kInput>
void map_lines(const Gpu& gpu, const Function& function, const LineJob& job,
               std::index_sequence<kInput...>) {
  if (job.length <= 1024) {
    launch<kWarpThreads>(gpu, job.count,
                         MapLine<Line<T, kWarpThreads, kInput...>, Function>{function, job});
  } else {
    launch<kBlockThreads>(gpu, job.count,
                          MapLine<Line<T, kBlockThreads, kInput...>, Function>{function, job});
  }
}

}  // namespace widend::cuda
