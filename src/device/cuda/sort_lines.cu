// Sorting along an axis: a batch of lines is sorted by value as one list, and then stably by line.
#include "device/cuda/launch.h"
#include "device/cuda/sort.h"
#include "device/elements.h"
#include "device/sort_keys.h"

namespace widend::cuda {
namespace {

// Short lines are taken together up to this many elements, which need 32 bytes each.
constexpr index_t kBatchElements = 1 << 24;

// Element e of a batch is number e % length of line first + e / length.
struct Lines {
  index_t first, length, stride;

  __device__ index_t offset(index_t line, index_t position, index_t extent) const {
    return ((first + line) / stride * extent + position) * stride + (first + line) % stride;
  }
};

template <class T>
struct MakeKeys {
  static constexpr int kBits = sizeof(T) < 4 ? 16 : 8 * sizeof(T);

  Lines lines;
  const T* in;
  std::uint64_t* keys;
  index_t* elements;
  index_t flip;

  __device__ void operator()(index_t e) const {
    const T x = in[lines.offset(e / lines.length, e % lines.length, lines.length)];
    keys[e] = (SortKeys<T>::rank(x) ^ flip) + (std::uint64_t{1} << (kBits - 1));
    elements[e] = e;
  }
};

struct LineKeys {
  index_t* keys;
  const index_t* elements;
  index_t length;

  __device__ void operator()(index_t e) const { keys[e] = elements[e] / length; }
};

template <class T>
struct WriteSorted {
  Lines lines;
  const T* in;
  const index_t* elements;
  T* values;
  Writer positions;
  index_t kept;

  __device__ void operator()(index_t i) const {
    const index_t line = i / kept, rank = i % kept;
    const index_t position = elements[line * lines.length + rank] - line * lines.length;
    const index_t at = lines.offset(line, rank, kept);
    if (values) values[at] = in[lines.offset(line, position, lines.length)];
    if (positions) positions.set(at, position);
  }
};

template <class T>
void sort_batch(const Gpu& gpu, WriteSorted<T> write, index_t count, bool descending) {
  const index_t length = write.lines.length;
  Array keys = gpu.scratch({count * length}, DType::int64);
  Array elements = gpu.scratch(keys.shape(), DType::int64);
  launch(gpu, keys.size(),
         MakeKeys<T>{write.lines, write.in, keys.writable<std::uint64_t>(),
                     elements.writable<index_t>(), descending ? -1 : 0});
  sort_pairs(gpu, keys, elements, MakeKeys<T>::kBits);
  if (count > 1) {
    launch(gpu, keys.size(), LineKeys{keys.writable<index_t>(), elements.data<index_t>(), length});
    sort_pairs(gpu, keys, elements, bits_for(count));
  }
  write.elements = elements.data<index_t>();
  launch(gpu, count * write.kept, write);
}

}  // namespace

void Gpu::sort(const Array& values, const Array& positions, const Array& in, bool descending) {
  const Array& out = values ? values : positions;
  if (out.size() == 0) return;
  const index_t length = in.shape()[1], lines = in.size() / length;
  const index_t batch = max(1, kBatchElements / length);
  const Writer writer = positions ? Writer(positions) : Writer();
  with_type(in.dtype(), [&]<class T>() {
    T* const sorted = values ? values.writable<T>() : nullptr;
    for (index_t first = 0; first < lines; first += batch) {
      const Lines these{first, length, in.shape()[2]};
      sort_batch<T>(*this, {these, in.data<T>(), nullptr, sorted, writer, out.shape()[1]},
                    min(batch, lines - first), descending);
    }
  });
}

}  // namespace widend::cuda
