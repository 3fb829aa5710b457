// `map_lines`, the primitive for softmax and normalisation. device/line_job.h describes its
// function.
#pragma once

#include "device/cpu/lines.h"
#include "device/cpu/tiny_lines.h"
#include "ops/common/launch.h"

#ifdef WIDEND_WITH_CUDA
#include "device/cuda/lines.h"
#endif

namespace widend {

// In an array of (outer, steps, inner, run), line number o * inner + i is the elements [o, :, i,
// :].
struct Lines {
  index_t outer, steps, inner, run = 1;

  static Lines along(const Shape& shape, index_t axis) {
    const Shape three = shape.around(shape.normalize_axis(axis));
    return {three[0], three[1], three[2]};
  }
  // Each line is all the axes from `axis` on.
  static Lines from(const Shape& shape, index_t axis) {
    return {shape.slice(0, axis).size(), shape.slice(axis).size(), 1};
  }

  index_t count() const { return outer * inner; }
  index_t length() const { return steps * run; }
};

// Gives `body` the lines as contiguous ones: where they are not, as copies of a few at a time.
// The inputs from number `own` on are a single line, which all share.
void for_line_jobs(const Lines& lines, const Array& out, Arrays inputs, index_t own,
                   FunctionRef<void(const LineJob&)> body);

namespace detail {

template <class Function, std::size_t kInputs>
void run_line_job([[maybe_unused]] Device& device, const Function& function, const LineJob& job) {
  with_real(job.working, [&]<class T>() {
    constexpr std::make_index_sequence<kInputs> kEach;
    WIDEND_IF_GPU(device, cuda::map_lines<T>(gpu, function, job, kEach));
    cpu::map_lines<T>(function, job, kEach);
  });
}

}  // namespace detail

// `out` may be no array.
template <class Function, std::size_t kInputs>
void map_lines(const Function& function, const Lines& lines, const Array& out,
               const Array (&inputs)[kInputs], index_t own = kInputs) {
  for_line_jobs(lines, out, inputs, own, [&](const LineJob& job) {
    detail::run_line_job<Function, kInputs>(device_of(inputs[0]), function, job);
  });
}

// The same for a function that does just what its `plain(line)` does: passes, with no branch or
// call between them.
template <class Function, std::size_t kInputs>
void map_plain_lines(const Function& function, const Lines& lines, const Array& out,
                     const Array (&inputs)[kInputs]) {
  Device& device = device_of(inputs[0]);
  for_line_jobs(lines, out, inputs, kInputs, [&](const LineJob& job) {
    if (device.type == DeviceType::cpu &&
        cpu::map_tiny_lines(function, job, std::make_index_sequence<kInputs>()))
      return;
    detail::run_line_job<Function, kInputs>(device, function, job);
  });
}

// ---- From softmax.cc. These are not recorded. ----

void softmax_into(const Array& out, const Array& data, const Lines& lines);

// log(sum(exp(x))) of each line, as two float64 columns: the largest x, and the rest.
Array log_sum_exp(const Array& data, const Lines& lines);

}  // namespace widend
