#include "widend/bare_loops.h"

#include "device/cpu/bare_loops.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/kernel_tables.h"

namespace widend {
namespace cpu {

WIDEND_CHOOSE_TABLE(BareKernels, bare_kernels, bare_table)

}  // namespace cpu

index_t multiply_in_registers(index_t rounds) {
  std::atomic<index_t> operations = 0;
  parallel_for(rounds, 1 << 14, [&](index_t first, index_t last) {
    float result = 0.5f;
    operations += cpu::bare_kernels().multiply_in_registers(last - first, &result);
  });
  return operations;
}

void run_bare(const BareBagsStep& step) {
  const index_t width = step.table.shape()[step.table.shape().normalize_axis(1)];
  const auto add = [&](const Array& target, const Array& targets, const Array& source,
                       const Array& picks, const Array& bounds, double rate) {
    const auto are = [](DType dtype, std::initializer_list<Array> arrays) {
      return std::ranges::all_of(arrays, [&](const Array& x) {
        return x.is_dense() && x.dtype() == dtype && x.context().type == DeviceType::cpu;
      });
    };
    if (!are(DType::float32, {target, source}) || !are(DType::int64, {targets, picks, bounds}) ||
        width % 16 != 0 || width == 0 || width > cpu::kWidestBareRow ||
        bounds.size() != targets.size() + 1) {
      fail(ErrorKind::value, "the bare loop takes float32 rows on the CPU, whose width is a ",
           "multiple of 16 up to ", cpu::kWidestBareRow);
    }
    const cpu::BareSums job{source.data<float>(),
                            picks.data<index_t>(),
                            bounds.data<index_t>(),
                            targets.data<index_t>(),
                            target.writable<float>(),
                            step.state ? step.state.writable<float>() : nullptr,
                            width,
                            targets.size(),
                            static_cast<float>(rate),
                            static_cast<float>(step.eps)};
    parallel_for(
        job.count, ceil_div(job.count, 32 * thread_count()),
        [&](index_t first, index_t last) { cpu::bare_kernels().add_rows(job, first, last); });
  };
  add(step.pooled, step.slots, step.table, step.ids, step.offsets, 0);
  if (step.rows)
    add(step.table, step.rows, step.gradient, step.users, step.starts, step.learning_rate);
}

}  // namespace widend
