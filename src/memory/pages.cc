#include "memory/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "widend/error.h"

namespace widend {
namespace {

index_t address_of(const std::byte* pointer) { return reinterpret_cast<std::intptr_t>(pointer); }

[[maybe_unused]] bool advise(ByteRange range, int advice) {
  return madvise(const_cast<std::byte*>(range.start), range.bytes, advice) == 0;
}

// It allocates nothing, since the process may be unable to.
void read_pieces(const char* path, FunctionRef<void(const char*, index_t)> visit) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return;
  char text[4096];
  for (index_t count; (count = read(file, text, sizeof text - 1)) > 0;) {
    text[count] = 0;
    visit(text, count);
  }
  close(file);
}

}  // namespace

index_t page_size() {
  static const index_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

std::byte* map_pages(index_t bytes) {
  // A huge page needs an aligned address, so map a little more and trim both ends.
  const index_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* mapped = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapped);
  const index_t skip = slack ? round_up(address_of(start), kHugePage) - address_of(start) : 0;
  unmap_pages({start, skip});
  unmap_pages({start + skip + bytes, slack - skip});
  return start + skip;
}

void unmap_pages(ByteRange range) {
  if (range.bytes > 0) munmap(const_cast<std::byte*>(range.start), range.bytes);
}

void advise_huge_pages([[maybe_unused]] ByteRange range, [[maybe_unused]] bool wanted) {
#ifdef MADV_HUGEPAGE
  if (range.bytes > 0) advise(range, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
}

bool discard_pages([[maybe_unused]] ByteRange range) {
#ifdef __linux__
  return advise(range, MADV_DONTNEED);
#else
  return false;
#endif
}

void move_pages(ByteRange from, std::byte* to) {
  // On all but the newest kernels, one call can move only one mapping.
  for (index_t at = 0; at < from.bytes; at += kHugePage) {
    const ByteRange piece{from.start + at, kHugePage};
#if defined(MREMAP_FIXED) && defined(MAP_FIXED_NOREPLACE)
    if (mremap(const_cast<std::byte*>(piece.start), piece.bytes, piece.bytes,
               MREMAP_MAYMOVE | MREMAP_FIXED, to + at) != MAP_FAILED) {
      continue;
    }
    // The failed call may have unmapped its target.
    mmap(to + at, piece.bytes, PROT_READ | PROT_WRITE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
#endif
    std::memcpy(to + at, piece.start, piece.bytes);
    unmap_pages(piece);
  }
}

void refuse_if_out_of_mappings() {
  index_t allowed = 0, used = 0;
  read_pieces("/proc/sys/vm/max_map_count", [&](const char* text, index_t) {
    if (allowed == 0) allowed = std::atoll(text);
  });
  read_pieces("/proc/self/maps", [&](const char* text, index_t count) {
    used += std::count(text, text + count, '\n');
  });
  // One call may need a few, as when it splits a mapping.
  if (allowed == 0 || used + 4 < allowed) return;
  fail(ErrorKind::memory, "out of memory mappings: the process has used up the ", allowed,
       " that vm.max_map_count allows. Raise that with sysctl, or keep fewer large arrays and ",
       "mapped files");
}

bool is_zero(ByteRange range) {
  return range.bytes == 0 || (range.start[0] == std::byte{0} &&
                              !std::memcmp(range.start, range.start + 1, range.bytes - 1));
}

ByteRange aligned_inside(ByteRange range, index_t block) {
  const index_t address = address_of(range.start);
  const index_t skip = min(range.bytes, round_up(address, block) - address);
  return {range.start + skip, (range.bytes - skip) / block * block};
}

CommitCounter::CommitCounter() : pagemap_(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) {}

CommitCounter::~CommitCounter() {
  if (pagemap_ >= 0) close(pagemap_);
}

void CommitCounter::load_window(index_t window) {
  window_ = window;
  constexpr index_t bytes = sizeof entries_;
  if (pread(pagemap_, entries_.data(), bytes, window * bytes) != bytes) entries_.fill(0);
  const auto mapped = [](std::uint64_t entry) { return entry >> 62 != 0; };
  if (std::none_of(entries_.begin(), entries_.end(), mapped)) total_ += page_size();
}

void CommitCounter::add(ByteRange range, index_t limit) {
  // A page that was only read is the shared zero page, and one inherited from a fork is shared
  // too. Both are present, yet writing to them takes a new page: only an exclusive one is ours.
  constexpr std::uint64_t kExclusive = std::uint64_t{1} << 56;
  const index_t end = ceil_div(address_of(range.start) + range.bytes, page_size());
  for (index_t page = address_of(range.start) / page_size(); page < end && total_ <= limit;
       ++page) {
    if (page == last_page_) continue;
    last_page_ = page;
    if (page / kWindow != window_) load_window(page / kWindow);
    if (!(entries_[page % kWindow] & kExclusive)) total_ += page_size();
  }
}

}  // namespace widend
