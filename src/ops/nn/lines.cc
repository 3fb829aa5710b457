#include "ops/nn/lines.h"

#include "ops/common/ops.h"
#include "ops/common/strided.h"

namespace widend {

void for_line_jobs(const Lines& lines, const Array& out, Arrays inputs, index_t own,
                   FunctionRef<void(const LineJob&)> body) {
  if (lines.count() == 0) return;
  if (out) out.writable();
  for (const Array& input : inputs) input.storage().will_read({input.data(), input.bytes()});
  const bool doubles =
      inputs[0].dtype() == DType::float64 || (out && out.dtype() == DType::float64);
  const index_t length = lines.length();
  const bool on_cpu = device_of(inputs[0]).type == DeviceType::cpu;
  const bool is_contiguous = lines.inner == 1 || lines.steps == 1 || length == 0;
  // Copying pays only for short runs.
  const bool in_runs = on_cpu && !is_contiguous && lines.outer == 1 && lines.run >= 128;
  const auto run = [&](index_t first, index_t count, const Array& to, Arrays from) {
    LineJob job{.input_count = std::ssize(from),
                .out = to ? to.writable() : nullptr,
                .out_dtype = to ? to.dtype() : DType::float32,
                .working = doubles ? DType::float64 : DType::float32,
                .first = first,
                .count = count,
                .length = length,
                .run = in_runs ? lines.run : 0,
                .run_stride = lines.inner * lines.run};
    for (index_t k = 0; k < std::ssize(from); ++k) {
      job.inputs[k] = {from[k].data(), from[k].dtype(),
                       k >= own  ? 0
                       : in_runs ? lines.run
                                 : length};
    }
    body(job);
  };
  if (is_contiguous || in_runs) return run(0, lines.count(), out, inputs);

  const Shape strides = Shape{lines.outer, lines.steps, lines.inner, lines.run}.strides();
  const StridedView all{0,
                        {lines.outer, lines.inner, lines.steps, lines.run},
                        {strides[0], strides[2], strides[1], 1}};
  const auto run_copies = [&](index_t first, const StridedView& view) {
    ArrayList copies(inputs.begin(), inputs.end());
    for (index_t k = 0; k < own; ++k) copies[k] = read_view(inputs[k], view);
    const Array results = out ? empty_like(out, view.shape) : Array();
    run(first, view.shape[0] * view.shape[1], results, copies);
    if (out) write_view(out, view, results);
  };
  // A batch is whole steps of the outer axis, or a part of one.
  // Smaller ones stay in the CPU's caches, unless they would use only a part of each cache line.
  const bool small = on_cpu && (lines.run >= 16 || length <= 16384);
  const index_t weight = length * (small ? ceil_div(32, max(thread_count(), 2)) : 1);
  in_batches(lines.outer, lines.inner * weight, [&](index_t outer, index_t end) {
    in_batches(lines.inner, weight, [&](index_t first, index_t last) {
      run_copies(outer * lines.inner + first,
                 all.along(0, outer, end - outer).along(1, first, last - first));
    });
  });
}

}  // namespace widend
