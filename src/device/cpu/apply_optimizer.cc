#include "device/cpu/apply_optimizer.h"

#include "device/cpu/kernels.h"
#include "device/cpu/prefetch.h"

namespace widend::cpu {
namespace {

using Operand = OptimizerJob::Operand;

// Operands that are not contiguous in the working dtype pass through buffers of this many elements.
constexpr index_t kRowBuffer = 512;

// Several whole rows, or a piece of one.
struct RowBlock {
  index_t row, rows, column, columns;
};

class OptimizerRunner {
 public:
  OptimizerRunner(MapLoop loop, const OptimizerJob& job)
      : loop_(loop), job_(job), inputs_(2 + job.states) {
    plain_ = !job.results[1].data && job.results[0].dtype == job.working;
    for (index_t k = 0; k < inputs_; ++k) plain_ &= job.inputs[k].dtype == job.working;
  }

  void run() const {
    const index_t columns = job_.columns, bytes = size_of(job_.working) * inputs_;
    if (columns > kRowBuffer) {
      const index_t piece = plain_ ? grain_for(bytes) : kRowBuffer,
                    pieces = ceil_div(columns, piece);
      return parallel_for(
          job_.count * pieces, grain_for(min(piece, columns) * bytes), [&](index_t i, index_t end) {
            for (; i < end; ++i) {
              const index_t column = i % pieces * piece;
              apply_optimizer({i / pieces, 1, column, min(piece, columns - column)});
            }
          });
    }
    const index_t row_bytes = columns * size_of(job_.working);
    const bool row_by_row = plain_ && row_bytes >= kLine;
    const index_t ahead = rows_ahead(row_bytes * (inputs_ - 1));
    parallel_for(job_.count, grain_for(max(row_bytes, kLine)), [&](index_t first, index_t last) {
      for (; row_by_row && first < last; ++first) {
        const void* in[2 + kMaxStates];
        for (index_t k = 0; k < inputs_; ++k) {
          const Operand& input = job_.inputs[k];
          if (input.rows) {
            prefetch_row(input.data + input.rows[min(first + ahead, job_.count - 1)] * row_bytes,
                         row_bytes);
          }
          in[k] = input.data + input.row(first) * row_bytes;
        }
        loop_.run(loop_.function, job_.results[0].data + job_.results[0].row(first) * row_bytes, in,
                  columns);
      }
      // Narrower rows are collected, updated as one vector and put back while still in the
      // cache.
      for (index_t rows; first < last; first += rows) {
        rows = min(kRowBuffer / columns, last - first);
        apply_optimizer({first, rows, 0, columns});
      }
    });
  }

 private:
  struct Buffer {
    alignas(64) std::byte bytes[kRowBuffer * 8];
  };

  // Null if the block's elements are scattered.
  std::byte* address(const Operand& operand, const RowBlock& block) const {
    if (operand.rows && block.rows > 1) return nullptr;
    return operand.data +
           (operand.row(block.row) * job_.columns + block.column) * size_of(operand.dtype);
  }

  std::byte* load(const Operand& operand, const RowBlock& block, Buffer& buffer) const {
    Buffer stored;
    const bool converts = operand.dtype != job_.working;
    std::byte* from = address(operand, block);
    if (!from) {
      from = converts ? stored.bytes : buffer.bytes;
      kernels().gather(from, operand.data, operand.rows + block.row, block.rows,
                       block.columns * size_of(operand.dtype), false);
    }
    if (!converts) return from;
    kernels().convert(job_.working, buffer.bytes, operand.dtype, from, block.rows * block.columns);
    return buffer.bytes;
  }

  void store(const Operand& operand, const RowBlock& block, const void* values) const {
    Buffer stored;
    std::byte* to = address(operand, block);
    if (to == values) return;
    kernels().convert(operand.dtype, to ? to : stored.bytes, job_.working, values,
                      block.rows * block.columns);
    if (to) return;
    kernels().scatter(operand.data, stored.bytes, operand.rows + block.row, block.rows,
                      block.columns * size_of(operand.dtype));
  }

  void apply_optimizer(const RowBlock& block) const {
    Buffer buffers[2 + kMaxStates], result;
    const void* in[2 + kMaxStates];
    for (index_t k = 0; k < inputs_; ++k) in[k] = load(job_.inputs[k], block, buffers[k]);
    std::byte* direct = plain_ ? address(job_.results[0], block) : nullptr;
    std::byte* out = direct ? direct : result.bytes;
    loop_.run(loop_.function, out, in, block.rows * block.columns);
    for (index_t k = 2; k < inputs_; ++k) store(job_.inputs[k], block, in[k]);
    for (const Operand& operand : job_.results) {
      if (operand.data) store(operand, block, out);
    }
  }

  const MapLoop loop_;
  const OptimizerJob& job_;
  const index_t inputs_;
  bool plain_;  // Whether nothing has to be converted or copied.
};

}  // namespace

void apply_optimizer(MapLoop loop, const OptimizerJob& job) { OptimizerRunner(loop, job).run(); }

}  // namespace widend::cpu
