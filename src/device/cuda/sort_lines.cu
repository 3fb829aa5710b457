// Sorting along an axis: a batch of lines is sorted by value as one list, and then stably by line.
// If only the start of each line is wanted, those elements are selected first.
#include "device/cuda/radix_select.h"
#include "device/elements.h"

namespace widend::cuda {
namespace {

// Lines are taken together up to this many listed elements, which need 32 bytes each.
constexpr index_t kBatchElements = 1 << 24;

struct NumberLines {
  index_t* keys;
  const index_t* numbers;
  index_t length;

  __device__ void operator()(index_t i) const { keys[i] = quotient(numbers[i], length); }
};

template <class T>
struct WriteSorted : LineKeys<T> {
  T* values;
  Writer positions;
  index_t listed, kept;  // Of each line.
  const index_t* numbers = nullptr;

  __device__ void operator()(index_t i) const {
    const index_t line = quotient(i, kept), rank = i - line * kept;
    // It is within the line anyway, unless another thread changed the input during the selection.
    const index_t position =
        min(max(numbers[line * listed + rank] - line * this->length, 0), this->length - 1);
    const index_t at = this->start(line, kept) + rank * this->stride;
    if (values) values[at] = this->elements(line)[position * this->stride];
    if (positions) positions.set(at, position);
  }
};

template <class T>
void sort_batch(Gpu& gpu, WriteSorted<T> job) {
  Array keys = gpu.scratch(Shape{job.count * job.listed}, DType::int64);
  Array numbers = gpu.scratch(keys.shape(), DType::int64);
  const ListElements<T> list{job, keys.writable<std::uint64_t>(), numbers.writable<index_t>()};
  job.listed < job.length ? list_first(gpu, list, job.listed) : launch(gpu, keys.size(), list);
  sort_pairs(gpu, keys, numbers, LineKeys<T>::kBits);
  if (job.count > 1) {
    launch(gpu, keys.size(),
           NumberLines{keys.writable<index_t>(), numbers.data<index_t>(), job.length});
    sort_pairs(gpu, keys, numbers, bits_for(job.count));
  }
  job.numbers = numbers.data<index_t>();
  launch(gpu, job.count * job.kept, job);
}

}  // namespace

void Gpu::sort(const Array& values, const Array& positions, const Array& in, bool descending) {
  const Array& out = values ? values : positions;
  if (out.size() == 0) return;
  const index_t length = in.shape()[1], lines = in.size() / length, kept = out.shape()[1];
  // A shorter line takes less memory to sort than its bins would.
  const bool selects = length >= kBins && kept <= length / 4;
  const index_t batch = max(1, kBatchElements / (selects ? kept + kBins / 4 : length));
  const Writer writer = positions ? Writer(positions) : Writer();
  with_type(in.dtype(), [&]<class T>() {
    T* const sorted = values ? values.writable<T>() : nullptr;
    for (index_t first = 0; first < lines; first += batch) {
      const LineKeys<T> these{in.data<T>(), first,         min(batch, lines - first),
                              length,       in.shape()[2], descending ? -1 : 0};
      sort_batch<T>(*this, {these, sorted, writer, selects ? kept : length, kept});
    }
  });
}

}  // namespace widend::cuda
