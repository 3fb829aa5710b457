// The forward pass of embedding bags, for all tables in one launch. A thread sums a few columns of
// one bag, so neighbouring threads read neighbouring parts of a row.
#include "bags/common/backend.h"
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

template <class Stored, int kCount>
struct Pool {
  using Out = LookupResult<Stored>;
  using T = Compute<Out>;
  using Columns = Pack<T, kCount>;

  Features features;
  const void* ids;
  bool wide_ids;
  const index_t* offsets;  // Null without pooling.
  const T* weights;
  index_t units;  // In a row of the output, or in all of a flat one.
  bool flat;
  SegmentMode mode;
  void* out;

  __device__ __forceinline__ Columns term(const Feature& feature, index_t at,
                                          index_t column) const {
    const index_t id =
        wide_ids ? static_cast<const index_t*>(ids)[at] : static_cast<const int*>(ids)[at];
    const index_t row = IdRule{feature.rows}.clipped(id);
    const T weight = weights ? weights[at] : 1;
    if constexpr (kIsCodes<Stored>) {
      const std::byte* codes = feature.table + row * Stored::row_bytes(feature.width);
      return Columns{{weight * Stored::decode(codes, feature.width, column)}};
    } else {
      const auto* table = reinterpret_cast<const Stored*>(feature.table);
      return weighted_columns<kCount>(table + row * feature.width + column, weight);
    }
  }

  __device__ void operator()(index_t i) const {
    const index_t sample = i / units, offset = (i - sample * units) * kCount;
    const index_t f =
        offsets ? features.find(&Feature::column, offset) : features.find(&Feature::first, sample);
    const Feature feature = features.list[f];
    const index_t before = flat ? (offset - feature.column) / feature.width : 0;
    const index_t bag = feature.first_bag + sample + before;
    const index_t first = offsets ? offsets[bag] : sample;
    const index_t last = offsets ? offsets[bag + 1] : sample + 1;
    const index_t column = offset - feature.column - before * feature.width;
    const WeightedSum<T, kCount> sum(first, last,
                                     [&](index_t at) { return term(feature, at, column); });
    flat ? sum.template write<T>(out, i, mode) : sum.template write<Out>(out, i, mode);
  }
};

template <class Stored, int kCount>
void launch_pool(const Gpu& gpu, const Array& out, const PoolJob& job, Features features) {
  using Job = Pool<Stored, kCount>;
  const index_t last_axis = out.shape().rank() - 1;
  launch(gpu, out.size() / kCount,
         Job{features, job.ids.data(), job.ids.dtype() == DType::int64,
             job.pooling == Pooling::none ? nullptr : job.offsets.data<index_t>(),
             job.weights ? job.weights.data<typename Job::T>() : nullptr,
             out.shape()[last_axis] / kCount, last_axis == 0, segment_mode(job.pooling),
             out.writable()});
}

}  // namespace

std::optional<index_t> pool(Device& device, const Array& out, const PoolJob& job) {
  Gpu& gpu = static_cast<Gpu&>(device);
  const Array list = uploaded(job.features, out.context());
  const Features features{list.data<Feature>(), std::ssize(job.features)};
  const Array bad = gpu.scratch({job.ids.size()}, DType::uint8);
  launch(gpu, bad.size(), MarkBadIds{features, Ids(job.ids), bad.writable<std::uint8_t>()});
  if (const auto position = gpu.find_outside(bad, 0, 0)) return position;

  job.format.with_stored([&]<class Stored>() {
    if constexpr (!kIsCodes<Stored>) {
      constexpr int kCount = kPackedColumns<Stored>;
      const auto packs = [](const Feature& feature) { return feature.width % kCount == 0; };
      if (std::ranges::all_of(job.features, packs)) {
        return launch_pool<Stored, kCount>(gpu, out, job, features);
      }
    }
    launch_pool<Stored, 1>(gpu, out, job, features);
  });
  return std::nullopt;
}

}  // namespace widend::cuda
