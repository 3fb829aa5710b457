// Finding the pages of a lazy array that hold anything. `mincore` would miss those in swap.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <vector>

#include "core/threads.h"
#include "memory/pages.h"

namespace widend {
namespace {

// Linux's PAGEMAP_SCAN request (6.7 and later), which older headers lack.
struct ScanRequest {
  std::uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
  std::uint64_t inverted, all_of, any_of, returned;
};
struct Region {
  std::uint64_t start, end, categories;
};
constexpr std::uint64_t kPresent = 1 << 3, kSwapped = 1 << 4, kZeroPage = 1 << 5;

class Pagemap {
 public:
  explicit Pagemap(FunctionRef<void(ByteRange)> visit) : visit_(visit) {}
  Pagemap(const Pagemap&) = delete;
  ~Pagemap() {
    if (file_ >= 0) close(file_);
  }

  void report(std::uint64_t start, std::uint64_t end) const {
    if (start < end)
      visit_({reinterpret_cast<std::byte*>(start), static_cast<index_t>(end - start)});
  }

  // Some sandboxes have the file but leave it blank, so it is asked about this very stack.
  bool is_truthful() const {
    std::uint64_t entry = 0;
    const auto page = reinterpret_cast<std::uintptr_t>(&entry) / page_size();
    return pread(file_, &entry, 8, page * 8) == 8 && is_touched(entry);
  }

  // Each of the two ways returns how far it got. This one skips untouched stretches at once.
  std::uint64_t scan(std::uint64_t start, std::uint64_t end) const {
    std::vector<Region> regions(4096);
    while (start < end) {
      allow_interrupt();
      ScanRequest request{.size = sizeof request,
                          .start = start,
                          .end = end,
                          .regions = reinterpret_cast<std::uintptr_t>(regions.data()),
                          .region_count = regions.size(),
                          .max_pages = 1 << 20,
                          .inverted = kZeroPage,
                          .all_of = kZeroPage,
                          .any_of = kPresent | kSwapped};
      const int found = ioctl(file_, _IOWR('f', 16, ScanRequest), &request);
      if (found < 0 || request.walk_end <= start) break;
      for (int i = 0; i < found; ++i) report(regions[i].start, regions[i].end);
      start = std::max(request.walk_end, found ? regions[found - 1].end : 0);
    }
    return start;
  }

  std::uint64_t read(std::uint64_t start, std::uint64_t end) const {
    const index_t page = page_size();
    std::vector<std::uint64_t> entries(1 << 15);
    while (start < end) {
      allow_interrupt();
      const index_t count = min(std::ssize(entries), (end - start) / page);
      if (pread(file_, entries.data(), count * 8, start / page * 8) != count * 8) break;
      for (index_t i = 0; i < count; ++i) {
        const index_t first = i;
        while (i < count && is_touched(entries[i])) ++i;
        report(start + first * page, start + i * page);
      }
      start += count * page;
    }
    return start;
  }

 private:
  // The top two bits say "present" and "swapped".
  static bool is_touched(std::uint64_t entry) { return entry >> 62 != 0; }

  const FunctionRef<void(ByteRange)> visit_;
  const int file_ = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
};

}  // namespace

bool has_pagemap() {
  const auto ignore = [](ByteRange) {};
  return Pagemap(ignore).is_truthful();
}

bool for_each_touched(ByteRange range, FunctionRef<void(ByteRange)> visit) {
  const auto address = reinterpret_cast<std::intptr_t>(range.start);
  const std::uint64_t end = round_up(address + range.bytes, page_size());
  const std::uint64_t start = address - address % page_size();
  const Pagemap pagemap(visit);
  return pagemap.is_truthful() && pagemap.read(pagemap.scan(start, end), end) >= end;
}

}  // namespace widend
