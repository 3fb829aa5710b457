// Running a function of lines on a GPU: a warp takes a short line, a block a long one, and several
// blocks a very long one.
#pragma once

#include "device/cuda/launch.h"
#include "device/elements.h"
#include "device/line_job.h"

namespace widend::cuda {

// Blocks cannot wait for one another, so a line in pieces takes a launch for each sum or maximum.
// Each launch runs the function from its start: earlier totals come from the pieces' partial ones,
// later ones are skipped, and only the last launch writes.
struct LinePieces {
  // A function may take more totals, but each block then finds those over the whole line.
  static constexpr int kTotals = 4;

  index_t count = 1, length;
  double* partials = nullptr;  // (lines, kTotals, count)
  int pass = kTotals;
};

template <class T, int kTeam, std::size_t... kInput>
class Line {
 public:
  using Real = T;

  __device__ Line(const LineJob& job, const LinePieces& pieces, index_t line, index_t piece)
      : job_(job), pieces_(pieces), line_(line), piece_(piece), length_(job.length) {}

  __device__ index_t length() const { return length_; }
  __device__ bool leads() const { return writes() && piece_ == 0 && member() == 0; }
  __device__ void shorten(index_t count) {
    for (index_t i = ::widend::max(count, first()) + member(); writes() && i < last(); i += kTeam)
      store(i, 0);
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
    for (index_t i = first() + member(); writes() && i < last(); i += kTeam)
      store(i, f(load(kInput, i)...));
  }
  template <class F>
  __device__ void write_shares(const F& f) const {
    const T scale = static_cast<T>(1 / sum(f));
    for (index_t i = first() + member(); writes() && i < last(); i += kTeam)
      store(i, f(load(kInput, i)...) * scale);
  }

 private:
  __device__ static int member() { return thread_in_block() % kTeam; }
  __device__ bool writes() const { return pieces_.pass == LinePieces::kTotals; }
  __device__ index_t first() const { return piece_ * pieces_.length; }
  __device__ index_t last() const { return min(length_, first() + pieces_.length); }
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
    const int number = totals_++;
    if (number > pieces_.pass && !writes()) return start;
    double* partials =
        kTeam == kBlockThreads && pieces_.count > 1 && number < LinePieces::kTotals
            ? pieces_.partials + (line_ * LinePieces::kTotals + number) * pieces_.count
            : nullptr;
    Accumulator total = start;
    if (partials && number < pieces_.pass) {
      for (index_t i = member(); i < pieces_.count; i += kTeam)
        total = merge(total, static_cast<Accumulator>(partials[i]));
    } else {
      const index_t end = partials ? last() : length_;
      for (index_t i = (partials ? first() : 0) + member(); i < end; i += kTeam)
        total = merge(total, f(load(kInput, i)...));
    }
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
    if (partials && number == pieces_.pass && member() == 0) partials[piece_] = total;
    return total;
  }

  const LineJob& job_;
  const LinePieces& pieces_;
  index_t line_, piece_, length_;
  mutable int totals_ = 0;
};

template <class TeamLine, class Function>
struct MapLine {
  Function function;
  LineJob job;
  LinePieces pieces;

  __device__ void operator()(index_t i) const {
    const index_t number = pieces.count == 1 ? i : i / pieces.count;
    TeamLine line(job, pieces, number, i - number * pieces.count);
    function(line, job.first + number);
  }
};

template <class T, class Function, std::size_t... kInput>
void map_lines(const Gpu& gpu, const Function& function, const LineJob& job,
               std::index_sequence<kInput...>) {
  constexpr index_t kLongestForWarp = 1024, kShortestPiece = 1 << 14, kMostPieces = 2048;
  LinePieces pieces{.length = job.length};
  if (job.length <= kLongestForWarp) {
    return launch<kWarpThreads>(
        gpu, job.count, MapLine<Line<T, kWarpThreads, kInput...>, Function>{function, job, pieces});
  }
  Array partials;
  if (job.length >= 2 * kShortestPiece) {
    const index_t length = max(kShortestPiece, round_up(job.length / kMostPieces, kBlockThreads));
    const index_t count = ceil_div(job.length, length);
    partials = gpu.scratch({job.count, LinePieces::kTotals, count}, DType::float64);
    pieces = {count, length, partials.writable<double>(), 0};
  }
  for (; pieces.pass <= LinePieces::kTotals; ++pieces.pass) {
    launch<kBlockThreads>(
        gpu, job.count * pieces.count,
        MapLine<Line<T, kBlockThreads, kInput...>, Function>{function, job, pieces});
  }
}

}  // namespace widend::cuda
