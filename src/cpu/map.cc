#include "cpu/map.h"

#include "cpu/cpu_device.h"
#include "cpu/prefetch.h"
#include "cpu/streaming.h"
#include "cpu/strided.h"

namespace widend::cpu {
namespace {

// Operands that are not contiguous in the compute type pass through buffers of this many elements.
constexpr index_t kBlock = 1024;

struct Buffer {
  alignas(64) std::byte bytes[kBlock * 8];
};

// Runs the loop on contiguous elements as they are stored; at most kBlock if they are 16-bit
// floats.
void run_stored(MapLoop loop, DType dtype, void* out, const void* const* in, index_t inputs,
                index_t count) {
  if (!is_half(dtype)) return loop.run(loop.function, out, in, count);
  alignas(64) float values[kMaxMapInputs][kBlock], results[kBlock];
  const void* widened[kMaxMapInputs];
  for (index_t i = 0; i < inputs; ++i) {
    kernels().convert(DType::float32, values[i], dtype, in[i], count);
    widened[i] = values[i];
  }
  loop.run(loop.function, results, widened, count);
  kernels().convert(dtype, out, DType::float32, results, count);
}

}  // namespace

void map(MapLoop loop, const Array& out, Arrays inputs) {
  if (out.size() == 0) return;
  const index_t element = size_of(out.dtype());
  const index_t count = std::ssize(inputs);
  std::byte* target = out.writable();
  const auto is_whole = [&](const Array& input) { return input.size() == out.size(); };
  if (out.size() <= kBlock && std::ranges::all_of(inputs, is_whole)) {
    const void* in[kMaxMapInputs];
    for (index_t i = 0; i < count; ++i) in[i] = inputs[i].data();
    return run_stored(loop, out.dtype(), target, in, count, out.size());
  }

  std::optional<StridedCopy> stretch[kMaxMapInputs];
  bool buffered = is_half(out.dtype()), streams = is_beyond_caches(out.bytes());
  for (index_t i = 0; i < count; ++i) {
    streams &= inputs[i].data() != target;  // Those lines have been read anyway.
    if (is_whole(inputs[i])) continue;
    stretch[i].emplace(out.shape(), out.shape().strides(),
                       broadcast_strides(inputs[i].shape(), out.shape()), element);
    buffered = true;
  }
  const index_t block = streams ? lesser(kBlock, kStreamedBlockBytes / element) : kBlock;
  parallel_for(out.size(), grain_for(element), [&](index_t first, index_t last) {
    Buffer buffers[kMaxMapInputs];
    std::optional<Stream> stream;
    if (streams) stream.emplace();
    const void* in[kMaxMapInputs];
    for (index_t at = first, length; at < last; at += length) {
      length = buffered || streams ? lesser(block, last - at) : last - at;
      for (index_t i = 0; i < count; ++i) {
        in[i] = stretch[i] ? buffers[i].bytes : inputs[i].data() + at * element;
        if (stretch[i] && (at == first || inputs[i].size() > 1)) {
          stretch[i]->run(buffers[i].bytes, inputs[i].data(), at, at + length, at);
        } else if (streams && !stretch[i]) {
          prefetch_ahead(in[i], length * element);
        }
      }
      run_stored(loop, out.dtype(), stream ? stream->buffer : target + at * element, in, count,
                 length);
      if (stream) stream->copy(target + at * element, stream->buffer, length * element);
    }
  });
}

void map_rows(MapLoop loop, const Array& table, const Array& rows, const Array& values) {
  if (values.size() == 0) return;
  std::byte* target = writable_rows(table.reshaped(Shape{1} + table.shape()), rows);
  const index_t* row = rows.data<index_t>();
  const index_t columns = table.shape()[1];
  const index_t element = size_of(table.dtype());
  const index_t row_bytes = columns * element;
  const auto update = [&](std::byte* old, index_t first_value, index_t count) {
    const void* in[] = {old, values.data() + first_value * element};
    run_stored(loop, table.dtype(), old, in, 2, count);
  };

  if (columns > kBlock) {
    const index_t pieces = ceil_div(columns, kBlock);
    return parallel_for(rows.size() * pieces, grain_for(kBlock * element),
                        [&](index_t i, index_t end) {
                          for (; i < end; ++i) {
                            const index_t column = i % pieces * kBlock;
                            update(target + row[i / pieces] * row_bytes + column * element,
                                   i / pieces * columns + column, lesser(kBlock, columns - column));
                          }
                        });
  }
  if (row_bytes >= (is_half(table.dtype()) ? 4 : 1) * kLine) {
    const index_t ahead = rows_ahead(row_bytes), count = rows.size();
    return parallel_for(count, grain_for(row_bytes), [&](index_t first, index_t last) {
      for (index_t i = first; i < last; ++i) {
        prefetch_row(target + row[lesser(i + ahead, count - 1)] * row_bytes, row_bytes);
        update(target + row[i] * row_bytes, i * columns, columns);
      }
    });
  }
  // Narrower rows are collected, updated as one vector and put back while still in the cache.
  parallel_for(rows.size(), grain_for(greater(row_bytes, 64)), [&](index_t first, index_t last) {
    Buffer buffer;
    for (index_t count; first < last; first += count) {
      count = lesser(kBlock / columns, last - first);
      kernels().gather(buffer.bytes, target, row + first, count, row_bytes, false);
      update(buffer.bytes, first * columns, count * columns);
      kernels().scatter(target, buffer.bytes, row + first, count, row_bytes);
    }
  });
}

}  // namespace widend::cpu
