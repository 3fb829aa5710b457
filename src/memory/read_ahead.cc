#include "memory/read_ahead.h"

#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "core/threads.h"
#include "memory/pages.h"
#include "widend/runtime.h"

namespace widend {
namespace {

// The more that is asked for at once, the more of it lies close together.
constexpr index_t kFewestBytes = 64 * kMiB, kMostBytes = 2048 * kMiB;

// One request is cut short at the device's limit, which is at least this.
constexpr index_t kRequestBytes = 128 * kKiB;

// The sample's size: one range in 256, within these bounds.
constexpr index_t kFewestSamples = 8, kMostSamples = 256;

bool is_cached(std::byte* page) {
#ifdef __linux__
  unsigned char state = 0;
#else
  char state = 0;
#endif
  return mincore(page, 1, &state) == 0 && (state & 1);
}

}  // namespace

index_t read_ahead_batch(index_t count, index_t bytes) {
  const index_t each = bytes + page_size();
  if (count <= kFewestBytes / each) return count;
  return std::clamp(std::clamp(available_memory() / 4, kFewestBytes, kMostBytes) / each, index_t{1},
                    count);
}

void read_ahead(ByteRange mapping, index_t count, index_t bytes, RangeStarts start,
                bool tells_residence) {
  const index_t page = page_size();
  if (count == 0 || count > kMostBytes / (bytes + page)) return;
  const auto address = [&](index_t at) { return const_cast<std::byte*>(mapping.start) + at; };
  const auto place = [&](index_t i) { return start(i) - mapping.start; };

  bool cold = !tells_residence;
  const index_t samples = min(count, std::clamp(count / 256, kFewestSamples, kMostSamples));
  for (index_t s = 0, last = -1; s < samples && !cold; ++s) {
    const index_t at = place((2 * s + 1) * count / (2 * samples)) / page * page;
    cold = at != std::exchange(last, at) && !is_cached(address(at));
  }
  if (!cold) return;

  std::vector<index_t> places(count);
  for (index_t i = 0; i < count; ++i) places[i] = place(i);
  std::sort(places.begin(), places.end());
  const auto end_of = [&](index_t i) {
    return min(mapping.bytes, round_up(places[i] + bytes, page));
  };
  parallel_for(count, 1024, [&](index_t first, index_t last) {
    while (first < last) {
      index_t from = places[first] / page * page, to = end_of(first);
      // A short gap costs less to read than another request does.
      while (++first < last && places[first] < to + 3 * page) to = end_of(first);
      for (; from < to; from += kRequestBytes) {
        madvise(address(from), min(kRequestBytes, to - from), MADV_WILLNEED);
      }
    }
  });
}

}  // namespace widend
