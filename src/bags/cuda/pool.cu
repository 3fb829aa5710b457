// The forward pass of embedding bags, for all tables in one launch. A thread sums a few columns of
// one bag, so neighbouring threads read neighbouring parts of a row.
#include "bags/common/backend.h"
#include "core/offset_calculator.h"
#include "device/cuda/ids.h"
#include "device/cuda/weighted_sum.h"
#include "device/transfer.h"

namespace widend::cuda {
namespace {

struct Features {
  const Feature* list;
  index_t count;

  // The last feature whose `member` is at most `value`.
  __device__ __forceinline__ index_t find(index_t Feature::* member, index_t value) const {
    return last_at_most(list, count, value, member);
  }
};

struct MarkBadIds {
  Features features;
  Ids ids;
  std::uint8_t* bad;

  __device__ void operator()(index_t i) const {
    bad[i] = ids[i] < 0 || ids[i] >= features.list[features.find(&Feature::first, i)].rows;
  }
};

template <class Codes>
struct DecodedColumn {
  const std::byte* table;
  index_t width, column;

  __device__ __forceinline__ Pack<float, 1> operator()(index_t row) const {
    return {{Codes::decode(table + row * Codes::row_bytes(width), width, column)}};
  }
};

template <class Stored, int kCount, class Id>
struct Pool {
  using Out = LookupResult<Stored>;
  using T = Compute<Out>;

  Features features;
  const Id* ids;
  const index_t* offsets;  // Null without pooling.
  const T* weights;
  index_t units;  // In a row of the output, or in all of a flat one.
  bool flat;
  SegmentMode mode;
  void* out;

  __device__ __forceinline__ static auto columns_of(const Feature& feature, index_t column) {
    if constexpr (kIsCodes<Stored>) {
      return DecodedColumn<Stored>{feature.table, feature.width, column};
    } else {
      return PackedColumns<Stored, kCount>{reinterpret_cast<const Stored*>(feature.table) + column,
                                           feature.width};
    }
  }

  __device__ void operator()(index_t i) const {
    const index_t sample = quotient(i, units), offset = (i - sample * units) * kCount;
    const index_t f =
        offsets ? features.find(&Feature::column, offset) : features.find(&Feature::first, sample);
    const Feature feature = features.list[f];
    const index_t before = flat ? (offset - feature.column) / feature.width : 0;
    const index_t bag = feature.first_bag + sample + before;
    const index_t first = offsets ? offsets[bag] : sample;
    const index_t last = offsets ? offsets[bag + 1] : sample + 1;
    const index_t column = offset - feature.column - before * feature.width;
    const WeightedSum<T, kCount> sum(first, last, WeightedIds<T, Id>{ids, weights, feature.rows},
                                     columns_of(feature, column));
    flat ? sum.template write<T>(out, i, mode) : sum.template write<Out>(out, i, mode);
  }
};

template <class Stored, int kCount>
void launch_pool(const Gpu& gpu, const Array& out, const PoolJob& job, Features features) {
  const index_t last_axis = out.shape().rank() - 1;
  const auto run = [&]<class Id>() {
    using Job = Pool<Stored, kCount, Id>;
    launch(gpu, out.size() / kCount,
           Job{features, job.ids.data<Id>(),
               job.pooling == Pooling::none ? nullptr : job.offsets.data<index_t>(),
               job.weights ? job.weights.data<typename Job::T>() : nullptr,
               out.shape()[last_axis] / kCount, last_axis == 0, segment_mode(job.pooling),
               out.writable()});
  };
  job.ids.dtype() == DType::int64 ? run.template operator()<index_t>()
                                  : run.template operator()<int>();
}

}  // namespace

std::optional<index_t> pool(Device& device, const Array& out, const PoolJob& job) {
  Gpu& gpu = static_cast<Gpu&>(device);
  const Array list = uploaded(job.features, out.context());
  const Features features{list.data<Feature>(), std::ssize(job.features)};
  if (!job.ids_are_checked) {
    const Array bad = gpu.scratch({job.ids.size()}, DType::uint8);
    launch(gpu, bad.size(), MarkBadIds{features, Ids(job.ids), bad.writable<std::uint8_t>()});
    if (const auto position = gpu.find_outside(bad, 0, 0)) return position;
  }
  job.format.with_stored([&]<class Stored>() {
    if constexpr (kIsCodes<Stored>) {
      launch_pool<Stored, 1>(gpu, out, job, features);
    } else {
      index_t alignment = 16;
      for (const Feature& feature : job.features) {
        alignment = min(
            alignment, common_alignment(feature.width * sizeof(Stored), feature.table, out.data()));
      }
      with_packed_columns<Stored>(
          alignment, [&]<int kCount>() { launch_pool<Stored, kCount>(gpu, out, job, features); });
    }
  });
  return std::nullopt;
}

}  // namespace widend::cuda
