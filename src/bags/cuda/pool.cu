// The forward pass of embedding bags, for all tables in one launch. A thread sums a few columns of
// one bag, so neighbouring threads read neighbouring parts of a row. It adds in the CPU's order.
#include "bags/common/jobs.h"
#include "device/cuda/ids.h"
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
  using Out = Looked<Stored>;
  using T = Compute<Out>;
  using Columns = Pack<T, kCount>;

  Features features;
  const void* ids;
  bool wide_ids;
  const index_t* offsets;  // Null without pooling.
  const T* weights;
  index_t units;  // In a row of the output, or in all of a flat one.
  bool flat;
  Pooling pooling;
  void* out;

  __device__ __forceinline__ Columns term(const Feature& feature, index_t at,
                                          index_t column) const {
    const index_t id =
        wide_ids ? static_cast<const index_t*>(ids)[at] : static_cast<const int*>(ids)[at];
    const index_t row = IdRule{feature.rows}.clipped(id);
    const T weight = weights ? weights[at] : 1;
    Columns values;
    if constexpr (kIsCodes<Stored>) {
      values.item[0] =
          weight * Stored::decode(feature.table + row * Stored::row_bytes(feature.width),
                                  feature.width, column);
    } else {
      const auto* table = reinterpret_cast<const Stored*>(feature.table);
      const auto stored =
          *reinterpret_cast<const Pack<Stored, kCount>*>(table + row * feature.width + column);
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) values.item[k] = weight * cast<T>(stored.item[k]);
    }
    return values;
  }

  __device__ __forceinline__ Columns sum(const Feature& feature, index_t at, index_t end,
                                         index_t column) const {
    constexpr int kInFlight = 4;
    Columns sums{};
    WIDEND_DO_NOT_UNROLL
    for (; at < end; at += kInFlight) {
      Columns terms[kInFlight];
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        terms[i] = at + i < end ? term(feature, at + i, column) : Columns{};
      }
      WIDEND_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        WIDEND_UNROLL
        for (int k = 0; k < kCount; ++k) sums.item[k] += terms[i].item[k];
      }
    }
    return sums;
  }

  __device__ void operator()(index_t i) const {
    const index_t sample = i / units, place = (i - sample * units) * kCount;
    const index_t f =
        offsets ? features.find(&Feature::column, place) : features.find(&Feature::first, sample);
    const Feature feature = features.list[f];
    const index_t before = flat ? (place - feature.column) / feature.width : 0;
    const index_t bag = feature.first_bag + sample + before;
    const index_t first = offsets ? offsets[bag] : sample;
    const index_t last = offsets ? offsets[bag + 1] : sample + 1;
    double total[kCount] = {};
    WIDEND_DO_NOT_UNROLL
    for (index_t at = first; at < last; at += kPieceTerms) {
      const Columns piece = sum(feature, at, min(last, at + kPieceTerms),
                                place - feature.column - before * feature.width);
      WIDEND_UNROLL
      for (int k = 0; k < kCount; ++k) total[k] += piece.item[k];
    }
    const index_t length = max(last - first, 1);
    flat ? write<T>(i, total, length) : write<Out>(i, total, length);
  }

  template <class To>
  __device__ __forceinline__ void write(index_t i, const double (&total)[kCount],
                                        index_t length) const {
    Pack<To, kCount> result;
    WIDEND_UNROLL
    for (int k = 0; k < kCount; ++k) {
      result.item[k] = length > kPieceTerms
                           ? cast<To>(total[k] / pool_divisor<double>(pooling, length))
                           : cast<To>(static_cast<T>(total[k]) / pool_divisor<T>(pooling, length));
    }
    static_cast<Pack<To, kCount>*>(out)[i] = result;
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
             out.shape()[last_axis] / kCount, last_axis == 0, job.pooling, out.writable()});
}

}  // namespace

std::optional<index_t> Gpu::pool(const Array& out, const PoolJob& job) {
  const Array list = uploaded(job.features, out.context());
  const Features features{list.data<Feature>(), std::ssize(job.features)};
  const Array bad = scratch({job.ids.size()}, DType::uint8);
  launch(*this, bad.size(), MarkBadIds{features, Ids(job.ids), bad.writable<std::uint8_t>()});
  if (const auto position = find_outside(bad, 0, 0)) return position;

  job.format.with_stored([&]<class Stored>() {
    if constexpr (!kIsCodes<Stored>) {
      constexpr int kCount = sizeof(Stored) == 8 ? 2 : 4;
      const auto packs = [](const Feature& feature) { return feature.width % kCount == 0; };
      if (std::ranges::all_of(job.features, packs)) {
        return launch_pool<Stored, kCount>(*this, out, job, features);
      }
    }
    launch_pool<Stored, 1>(*this, out, job, features);
  });
  return std::nullopt;
}

}  // namespace widend::cuda
