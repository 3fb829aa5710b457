#include "device/cpu/lines.h"

#include <cstring>

#include "device/cpu/kernels.h"
#include "device/cpu/prefetch.h"

namespace widend::cpu {
namespace {

// Longer lines are cut into pieces of this length.
constexpr index_t kLinePiece = 1 << 16;

// Other dtypes pass through buffers of this many elements.
constexpr index_t kLineBuffer = 1024;

// The elements that are prefetched at once.
constexpr index_t kAsked = 256;

double start(const LinePass& pass) {
  return pass.kind == LinePass::max ? -std::numeric_limits<double>::infinity() : 0;
}

double merge(const LinePass& pass, double a, double b) {
  return pass.kind == LinePass::max ? std::max(a, b) : a + b;
}

double run_piece(const LinePass& pass, const LineJob& job, index_t line, index_t first,
                 index_t last) {
  const bool rounds = pass.kind == LinePass::write && job.out_dtype != job.working;
  bool buffered = rounds;
  for (index_t k = 0; k < job.input_count; ++k) buffered |= job.inputs[k].dtype != job.working;
  alignas(64) double buffers[kMaxLineInputs][kLineBuffer], results[kLineBuffer];
  // While a line is written, the next is asked for, so that its first pass does not wait.
  const bool asks =
      pass.kind == LinePass::write && job.length >= kAsked && job.length <= kLinePiece;
  const index_t block = asks ? kAsked : buffered ? kLineBuffer : last - first;
  double total = start(pass);
  for (index_t count; first < last; first += count) {
    count = min(block, last - first);
    index_t at = first;
    if (job.run) {
      count = min(count, job.run - first % job.run);
      at = first / job.run * job.run_stride + first % job.run;
    }
    const void* in[kMaxLineInputs];
    for (index_t k = 0; k < job.input_count; ++k) {
      const LineJob::Input& input = job.inputs[k];
      const index_t element = size_of(input.dtype);
      in[k] = input.data + (line * input.stride + at) * element;
      if (asks && input.stride && line + 1 < job.count) {
        const std::byte* next = static_cast<const std::byte*>(in[k]) + input.stride * element;
        for (index_t i = 0; i < count * element; i += kLine) prefetch(next + i);
      }
      if (input.dtype == job.working) continue;
      kernels().convert(job.working, buffers[k], input.dtype, in[k], count);
      in[k] = buffers[k];
    }
    const index_t written = line * (job.run ? job.run : job.length) + at;
    void* out = job.out ? job.out + written * size_of(job.out_dtype) : nullptr;
    total = merge(pass, total, pass.run(pass.function, rounds ? results : out, in, count));
    if (rounds) kernels().convert(job.out_dtype, out, job.working, results, count);
  }
  return total;
}

template <class T>
void make_shares(const LineJob& results, index_t line, index_t length) {
  Line<T, 0> own(results, line, length);
  const T scale = static_cast<T>(1 / own.sum([](T x) { return x; }));
  own.write([=](T x) { return x * scale; });
}

}  // namespace

void for_each_line(const LineJob& job, FunctionRef<void(index_t)> body) {
  const index_t grain = job.length > kLinePiece ? job.count : grain_for(4 * job.length + 128);
  parallel_for(job.count, grain, [&](index_t first, index_t last) {
    for (index_t line = first; line < last; ++line) body(line);
  });
}

void for_padded_lines(const LineJob& job, FunctionRef<void(const LineJob&)> body) {
  const index_t length = job.length, most = kLineBuffer / length, element = size_of(job.working);
  parallel_for(job.count, grain_for(4 * length + 128), [&](index_t first, index_t last) {
    alignas(64) std::byte copies[kMaxLineInputs + 1][(kLineBuffer + kShortLanes) * 8];
    LineJob part = job;
    part.out = copies[kMaxLineInputs];
    for (; first < last; first += part.count) {
      part.first = job.first + first;
      part.count = min(most, last - first);
      for (index_t k = 0; k < job.input_count; ++k) {
        const LineJob::Input& input = job.inputs[k];
        const index_t count = input.stride ? part.count * length : length;
        kernels().convert(job.working, copies[k], input.dtype,
                          input.data + first * input.stride * size_of(input.dtype), count);
        std::memset(copies[k] + count * element, 0, kShortLanes * element);
        part.inputs[k].data = copies[k];
      }
      body(part);
      if (!job.out) continue;
      kernels().convert(job.out_dtype, job.out + first * length * size_of(job.out_dtype),
                        job.working, part.out, part.count * length);
    }
  });
}

double run_pass(const LinePass& pass, const LineJob& job, index_t line, index_t length) {
  if (length <= kLinePiece) return run_piece(pass, job, line, 0, length);
  std::vector<double> totals(ceil_div(length, kLinePiece));
  parallel_for(length, kLinePiece, [&](index_t first, index_t last) {
    totals[first / kLinePiece] = run_piece(pass, job, line, first, last);
  });
  double total = start(pass);
  for (double part : totals) total = merge(pass, total, part);
  return total;
}

void zero_after(const LineJob& job, index_t line, index_t length) {
  const index_t element = size_of(job.out_dtype);
  std::byte* rest = job.out + (line * job.length + length) * element;
  parallel_for(job.length - length, kLinePiece, [&](index_t first, index_t last) {
    std::memset(rest + first * element, 0, (last - first) * element);
  });
}

void make_shares(const LineJob& job, index_t line, index_t length) {
  LineJob results = job;
  results.inputs[0] = {job.out, job.out_dtype, job.length};
  results.input_count = 1;
  job.working == DType::float64 ? make_shares<double>(results, line, length)
                                : make_shares<float>(results, line, length);
}

}  // namespace widend::cpu
