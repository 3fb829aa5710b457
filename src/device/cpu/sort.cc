// Sorting along an axis. Each line of elements becomes integer keys, which quicksort orders; where
// positions are wanted they are the keys' low bits, which also makes the sort stable.
#include <cmath>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/map.h"
#include "device/elements.h"
#include "device/sort_keys.h"

namespace widend::cpu {
namespace {

// Longer lines are sorted one after another, each by all threads.
constexpr index_t kLongLine = 1 << 16;
constexpr index_t kTinyLine = 8;

template <class T>
class Sorter {
  using Keys = SortKeys<T>;
  using Key = typename Keys::Key;

 public:
  Sorter(const Array& values, const Array& positions, const Array& in, bool descending)
      : in_(reinterpret_cast<const T*>(readable(in))),
        values_(values ? values.writable<T>() : nullptr),
        positions_(positions ? Writer(positions) : Writer()),
        length_(in.shape()[1]),
        stride_(in.shape()[2]),
        kept_((values ? values : positions).shape()[1]),
        lines_(in.shape()[0] * stride_),
        flip_(descending ? -1 : 0) {
    // Keys are sorted in the output itself, if it has their size.
    const Array& out = positions ? positions : values;
    if (stride_ == 1 && kept_ == length_ && size_of(out.dtype()) == key_bytes()) {
      room_ = out.writable();
    }
  }

  void run() const {
    const bool selects = kept_ <= min(length_ / 16, 1 << 20);
    const bool counts = !positions_ && sizeof(T) <= 2 && length_ > kLongLine;
    const bool one_by_one = length_ > (selects ? selection_piece() : kLongLine);
    const index_t grain = one_by_one ? lines_ : grain_for(16 * length_ + 256);
    parallel_for(lines_, grain, [&](index_t first, index_t last) {
      const bool needs_room = !room_ && !selects && !counts;
      const Array spare = scratch({needs_room ? length_ : 0, key_bytes()}, DType::uint8);
      Selection selection;
      for (index_t i = first; i < last; ++i) {
        const index_t outer = stride_ == 1 ? i : i / stride_, column = i - outer * stride_;
        const Line line{in_ + outer * length_ * stride_ + column, outer * kept_ * stride_ + column};
        void* keys = room_ ? room_ + i * length_ * key_bytes() : spare.writable();
        length_ <= kTinyLine ? sort_tiny(line)
        : selects            ? select(line, selection)
        : counts             ? count(line)
        : positions_         ? sort_positions(line, static_cast<index_t*>(keys))
                             : sort_values(line, static_cast<Key*>(keys));
      }
    });
  }

 private:
  struct Line {
    const T* in;
    index_t out;  // Where its results start.
  };
  using Candidate = std::pair<Key, index_t>;  // A rank and a position.
  struct Selection {
    std::vector<Candidate> best;
    std::vector<Key> minima;
  };

  index_t selection_piece() const { return max(4 * kLongLine, 16 * kept_); }
  index_t key_bytes() const { return positions_ ? 8 : sizeof(Key); }
  Key rank(const Line& line, index_t i) const { return Keys::rank(line.in[i * stride_]) ^ flip_; }

  void write(const Line& line, index_t rank, index_t position) const {
    const index_t at = line.out + rank * stride_;
    if (values_) values_[at] = line.in[position * stride_];
    if (positions_) positions_.set(at, position);
  }

  // Calls body(i) for each i, with all threads if there are many.
  template <class Body>
  static void each(index_t count, const Body& body) {
    parallel_for(count, kLongLine, [&](index_t first, index_t last) {
      const Body own = body;
      for (index_t i = first; i < last; ++i) own(i);
    });
  }

  // An element's rank is the number of those that go before it.
  void sort_tiny(const Line& line) const {
    Key keys[kTinyLine];
    index_t positions[kTinyLine];
    for (index_t i = 0; i < length_; ++i)
      keys[i] = positions_ ? rank(line, i) : Keys::encode(line.in[i * stride_]) ^ flip_;
    for (index_t i = 0; i < length_; ++i) {
      index_t rank = 0;
      for (index_t j = 0; j < min(length_, kTinyLine); ++j)
        rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i));
      positions[rank] = i;
    }
    for (index_t rank = 0; rank < kept_; ++rank) write(line, rank, positions[rank]);
  }

  void sort_values(const Line& line, Key* keys) const {
    const T* in = line.in;
    T* out = values_ + line.out;
    const index_t stride = stride_;
    const Key flip = flip_;
    each(length_, [=](index_t i) { keys[i] = Keys::encode(in[i * stride]) ^ flip; });
    quicksort(keys, length_);
    // Bytes are copied, since the keys may be where the values go.
    each(kept_, [=](index_t i) {
      const T value = Keys::decode(keys[i] ^ flip);
      __builtin_memcpy(out + i * stride, &value, sizeof value);
    });
  }

  // A counting sort, which needs no room for keys.
  void count(const Line& line) const {
    constexpr index_t kHalf = 1 << 15, kBins = 2 * kHalf;
    std::vector<index_t> counts(thread_count() * kBins), starts(kBins + 1);
    const bool shared = thread_count() > 1;
    parallel_for(length_, kTaskBytes, [&](index_t i, index_t end) {
      index_t* own = counts.data() + (shared ? thread_number() : 0) * kBins + kHalf;
      for (; i < end; ++i) ++own[Keys::encode(line.in[i * stride_]) ^ flip_];
    });
    for (index_t i = 0; i < std::ssize(counts); ++i) starts[i % kBins + 1] += counts[i];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    parallel_for(kept_, kTaskBytes, [&](index_t i, index_t end) {
      for (index_t bin = last_at_most(starts.data(), kBins, i); i < end; ++bin) {
        const T value = Keys::decode(static_cast<Key>(bin - kHalf) ^ flip_);
        T* out = values_ + line.out;
        for (index_t stop = min(end, starts[bin + 1]), step = stride_; i < stop; ++i) {
          out[i * step] = value;
        }
      }
    });
  }

  void sort_positions(const Line& line, index_t* keys) const {
    int bits = sizeof(T) < 4 ? 16 : 8 * sizeof(T);
    auto lowest = static_cast<std::uint64_t>(-1) << (bits - 1);
    if constexpr (std::is_same_v<T, std::int64_t>) {
      // Integers tend to be small, and then fit beside their positions.
      Key low = rank(line, 0), high = low;
      for (index_t i = 1; i < length_; ++i) {
        low = min(low, rank(line, i));
        high = max(high, rank(line, i));
        if (i % kMiB == 0) allow_interrupt();
      }
      lowest = low;
      bits = static_cast<int>(std::bit_width(high - lowest));
    }
    each(length_, [keys](index_t i) { keys[i] = i; });
    order(line, keys, length_, lowest, bits);
    const index_t mask = position_mask();
    each(kept_, [this, line, keys, mask](index_t i) { write(line, i, keys[i] & mask); });
  }

  index_t position_mask() const { return (index_t{1} << bits_for(length_)) - 1; }

  // Orders positions by the last `bits` bits of their ranks less `lowest`. As many of those bits
  // as fit go above the position; keys that are equal in them are then ordered by the rest.
  void order(const Line& line, index_t* keys, index_t count, std::uint64_t lowest, int bits) const {
    const int shift = bits_for(length_), rest = std::max(0, bits + shift - 64);
    const index_t mask = position_mask();
    const std::uint64_t wanted = bits == 64 ? ~0ull : (1ull << bits) - 1;
    each(count, [=, self = *this](index_t i) {
      const index_t position = keys[i] & mask;
      const std::uint64_t digits = ((index_t{self.rank(line, position)} - lowest) & wanted) >> rest;
      keys[i] = static_cast<index_t>(digits << shift | position) ^ INT64_MIN;
    });
    quicksort(keys, count);
    for (index_t first = 0, last; rest > 0 && first < count; first = last) {
      for (last = first + 1; last < count && (keys[last] ^ keys[first]) >> shift == 0;) ++last;
      if (last - first > 1) order(line, keys + first, last - first, lowest, rest);
      if (first / kMiB != last / kMiB) allow_interrupt();
    }
  }

  void keep_best(std::vector<Candidate>& best) const {
    if (std::ssize(best) < kept_) return;
    std::nth_element(best.begin(), best.begin() + kept_ - 1, best.end());
    best.resize(kept_);
  }

  // minima[j] becomes the least rank among the elements j, j + lanes, and so on.
  struct LaneMinima {
    [[gnu::always_inline]] static void run(Key* __restrict minima, index_t lanes, const T* in,
                                           index_t count, index_t stride, Key flip) {
      std::fill_n(minima, lanes, std::numeric_limits<Key>::max());
      for (index_t first = 0; first < count; first += lanes) {
        for (index_t j = 0, end = min(lanes, count - first); j < end; ++j) {
          const Key key = Keys::rank(in[(first + j) * stride]) ^ flip;
          minima[j] = key < minima[j] ? key : minima[j];
        }
      }
    }
  };

  // The best of [first, last). One pass in vectors finds the few lanes that can hold any of them.
  void collect(const Line& line, index_t first, index_t last, Selection& room) const {
    const index_t count = last - first;
    const auto balanced = static_cast<index_t>(std::sqrt(static_cast<double>(count * kept_)) / 2);
    const index_t lanes = min(count, round_up(max(balanced, 2 * kept_), 32));
    room.minima.resize(2 * lanes);
    Key *minima = room.minima.data(), *sorted = minima + lanes;
    compiled<LaneMinima>()(minima, lanes, line.in + first * stride_, count, stride_, flip_);
    std::copy_n(minima, lanes, sorted);
    quicksort(sorted, lanes);

    Candidate worst{sorted[min(kept_, lanes) - 1], INT64_MAX};
    room.best.clear();
    for (index_t lane = 0; lane < lanes; ++lane) {
      if (Candidate{minima[lane], first + lane} > worst) continue;
      for (index_t i = first + lane; i < last; i += lanes) {
        if (const Candidate own{rank(line, i), i}; own < worst) room.best.push_back(own);
      }
      if (std::ssize(room.best) < 2 * kept_) continue;
      keep_best(room.best);
      worst = room.best.back();
    }
  }

  void select(const Line& line, Selection& room) const {
    std::vector<Candidate>& best = room.best;
    const index_t piece = selection_piece();
    if (length_ <= piece) {
      collect(line, 0, length_, room);
    } else {
      best.clear();
      std::mutex merging;
      parallel_for(length_, piece, [&](index_t first, index_t last) {
        Selection own;
        collect(line, first, last, own);
        const std::lock_guard guard(merging);
        best.insert(best.end(), own.best.begin(), own.best.end());
        keep_best(best);
      });
    }
    std::sort(best.begin(), best.end());
    // Too few are left only if another thread changed the elements between the passes.
    best.resize(kept_);
    for (index_t i = 0; i < kept_; ++i) write(line, i, best[i].second);
  }

  const T* in_;
  T* values_;
  Writer positions_;
  std::byte* room_ = nullptr;
  index_t length_, stride_, kept_, lines_;
  Key flip_;  // All ones for the descending order.
};

}  // namespace

void CpuDevice::sort(const Array& values, const Array& positions, const Array& in,
                     bool descending) {
  if ((values ? values : positions).size() == 0) return;
  with_type(in.dtype(), [&]<class T>() { Sorter<T>(values, positions, in, descending).run(); });
}

}  // namespace widend::cpu
