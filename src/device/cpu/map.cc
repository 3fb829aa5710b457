#include "device/cpu/map.h"

#include <cstring>

#include "device/cpu/cpu_device.h"
#include "device/cpu/prefetch.h"
#include "device/cpu/streaming.h"
#include "device/cpu/strided.h"

namespace widend::cpu {
namespace {

// Operands that are not contiguous in the compute type pass through buffers of this many elements.
constexpr index_t kMapBuffer = 1024;

using MapInputs = std::span<const Array* const>;

struct Buffer {
  alignas(64) std::byte bytes[kMapBuffer * 8];
};

// Runs the loop on contiguous elements as they are stored; at most kMapBuffer if any needs
// converting.
void run_stored(MapLoop loop, DType dtype, void* out, MapInputs inputs, const void* const* in,
                index_t count) {
  Buffer values[kMaxMapInputs], results;
  const void* converted[kMaxMapInputs];
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    converted[i] = in[i];
    if (inputs[i]->dtype() == loop.working) continue;
    kernels().convert(loop.working, values[i].bytes, inputs[i]->dtype(), in[i], count);
    converted[i] = values[i].bytes;
  }
  if (dtype == loop.working) return loop.run(loop.function, out, converted, count);
  loop.run(loop.function, results.bytes, converted, count);
  kernels().convert(dtype, out, loop.working, results.bytes, count);
}

}  // namespace

MapLoop MapLoops::in(DType dtype, const void* function) const {
  const DType working = working_dtype(dtype);
  switch (working) {
    case DType::float32: return {float32.chosen(), function, working};
    case DType::float64: return {float64.chosen(), function, working};
    case DType::boolean:
    case DType::uint8: return {uint8.chosen(), function, working};
    case DType::int8: return {int8.chosen(), function, working};
    case DType::int32: return {int32.chosen(), function, working};
    case DType::int64: return {int64.chosen(), function, working};
    default: refuse_dtype(dtype);
  }
}

void map(MapLoop loop, const Array& out, std::initializer_list<const Array*> list) {
  if (out.size() == 0) return;
  const MapInputs inputs(list);
  const index_t element = size_of(out.dtype());
  const index_t count = std::ssize(inputs);
  std::byte* target = out.writable();
  const auto is_whole = [&](const Array* input) { return input->size() == out.size(); };
  // Repeating a lone element by hand costs less than setting up a broadcast, if there are few.
  constexpr index_t kFew = 32;
  const auto is_simple = [&](const Array* input) {
    return is_whole(input) || (input->size() == 1 && out.size() <= kFew && input->bytes() <= 8);
  };
  if (out.size() <= kMapBuffer && std::ranges::all_of(inputs, is_simple)) {
    const void* in[kMaxMapInputs];
    alignas(64) std::byte repeated[kMaxMapInputs][8 * kFew + 8];
    for (index_t i = 0; i < count; ++i) {
      in[i] = inputs[i]->data();
      if (is_whole(inputs[i])) continue;
      const index_t size = inputs[i]->bytes();
      std::uint64_t bits = 0;
      std::memcpy(&bits, in[i], size);
      for (index_t k = 0; k < out.size(); ++k) std::memcpy(repeated[i] + k * size, &bits, 8);
      in[i] = repeated[i];
    }
    return run_stored(loop, out.dtype(), target, inputs, in, out.size());
  }

  std::optional<StridedCopy> stretch[kMaxMapInputs];
  index_t periods[kMaxMapInputs] = {};  // Of inputs that repeat whole, as a row does.
  index_t sizes[kMaxMapInputs];
  bool buffered = out.dtype() != loop.working, streams = is_beyond_caches(out.bytes());
  for (index_t i = 0; i < count; ++i) {
    sizes[i] = size_of(inputs[i]->dtype());
    buffered |= inputs[i]->dtype() != loop.working;
    streams &= inputs[i]->data() != target;  // Those lines have been read anyway.
    if (is_whole(inputs[i])) continue;
    const Shape& own = inputs[i]->shape();
    const auto leading = std::ranges::find_if(own, [](index_t n) { return n > 1; }) - own.begin();
    if (own.slice(leading) == out.shape().slice(out.shape().rank() - own.rank() + leading))
      periods[i] = inputs[i]->size();
    stretch[i].emplace(out.shape(), out.shape().strides(),
                       broadcast_strides(inputs[i]->shape(), out.shape()), sizes[i]);
    buffered = true;
  }
  const index_t most = element > 8 ? kMapBuffer / 2 : kMapBuffer;
  // With no copies to set up, still shorter blocks overlap arithmetic and memory better.
  const index_t block =
      streams ? min(most, kStreamedBlockBytes / (buffered ? 1 : 2) / element) : most;
  parallel_for(out.size(), grain_for(element), [&](index_t first, index_t last) {
    Buffer buffers[kMaxMapInputs];
    std::optional<Stream> stream;
    if (streams) stream.emplace();
    const void* in[kMaxMapInputs];
    index_t phases[kMaxMapInputs];
    for (index_t i = 0; i < count; ++i) phases[i] = periods[i] ? first % periods[i] : 0;
    for (index_t at = first, length; at < last; at += length) {
      length = buffered || streams ? min(block, last - at) : last - at;
      for (index_t i = 0; i < count; ++i) {
        in[i] = stretch[i] ? buffers[i].bytes : inputs[i]->data() + at * sizes[i];
        const index_t phase = phases[i];
        if (periods[i] >= block)
          phases[i] += length - (phase + length < periods[i] ? 0 : periods[i]);
        if (periods[i] >= block && phase + length <= periods[i]) {
          in[i] = inputs[i]->data() + phase * sizes[i];
        } else if (stretch[i] && (at == first || inputs[i]->size() > 1)) {
          stretch[i]->run(buffers[i].bytes, inputs[i]->data(), at, at + length, at);
        } else if (streams && !stretch[i]) {
          prefetch_ahead(in[i], length * sizes[i]);
        }
      }
      run_stored(loop, out.dtype(), stream ? stream->buffer : target + at * element, inputs, in,
                 length);
      if (stream) stream->copy(target + at * element, stream->buffer, length * element);
    }
  });
}

}  // namespace widend::cpu
