#include "core/paged_storage.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <unordered_set>

#include "core/host_memory.h"
#include "core/memory_budget.h"
#include "core/pages.h"
#include "core/read_ahead.h"
#include "core/spill_file.h"
#include "core/threads.h"
#include "widend/storage.h"

namespace widend {
namespace {

// What is behind the pages. Writing to the first two takes memory.
enum class Backing { zeros, private_file, read_only_file, shared_file, spill_file };

index_t pages_for(index_t bytes) { return round_up(greater(bytes, 1), page_size()); }

class PagedStorage;

// Guarded by Guarded::memory, and never destroyed.
auto& spilled = *new std::unordered_set<PagedStorage*>;

class PagedStorage final : public Storage {
 public:
  // Zeros, whose data starts `skip` bytes into the pages.
  explicit PagedStorage(index_t bytes, index_t skip = 0)
      : Storage(map_host(pages_for(skip + bytes)) + skip),
        bytes_(bytes),
        pages_{data - skip, pages_for(skip + bytes)} {
    advise_huge_pages(pages_, false);
  }
  ~PagedStorage() override {
    if (spill_) {
      const auto guard = lock(Guarded::memory);
      spilled.erase(this);
    }
    unmap_pages(pages_);
    if (held_) release_held(pages_.bytes);
  }

  void map_user_file(int file, index_t offset, Backing backing, bool tells_residence) {
    if (!remap(backing, file, offset)) {
      fail(ErrorKind::file, "load: the file cannot be mapped: ", std::strerror(errno));
    }
    tells_residence_ = tells_residence;
  }

  // Moves the contents to a new spill file. Of threads that race to, the first one wins.
  void spill(bool has_contents) {
    auto file = std::make_unique<SpillFile>(spill_folder_for(pages_.bytes), pages_.bytes);
    const auto keep = [&](ByteRange run) { file->write(run.start - pages_.start, run); };
    if (has_contents) backing_ == Backing::zeros ? for_each_touched(pages_, keep) : keep(pages_);
    const auto guard = lock(Guarded::memory);
    if (!is_lazy()) return;
    spilled.insert(this);
    spill_ = std::move(file);
    if (!remap(Backing::spill_file, spill_->descriptor(), 0)) {
      spilled.erase(this);
      spill_.reset();
      fail(ErrorKind::file, "files in the spill folder cannot be mapped");
    }
    advise_huge_pages(pages_, true);
    tells_residence_ = true;
  }

  // In a forked child. Failing that, it must at least not write.
  void leave_file_to_parent() {
    if (!remap(Backing::private_file, spill_->descriptor(), 0)) {
      remap(Backing::read_only_file, spill_->descriptor(), 0);
    }
    spill_.reset();
  }

  bool is_read_only() const override { return backing_ == Backing::read_only_file; }
  bool is_on_disk() const override { return backing_ != Backing::zeros && !filled_; }
  index_t lazy_bytes() const override { return is_lazy() ? pages_.bytes : 0; }

  void will_write(ByteRange range) override {
    if (is_read_only()) refuse_write();
    if (!is_lazy()) return;
    const bool whole = pages_.bytes - range.bytes < greater(2 * page_size(), pages_.bytes / 64);
    const ByteRange taken = whole ? pages_ : range;
    const ScatteredWrite write{this, 1, taken.bytes, [&](index_t) { return taken.start; }};
    if (!whole || held_ || pages_.bytes < kMappedFrom) {
      commit_writes({&write, 1}, 0);
      if (whole) filled_ = true;
    } else if (try_hold(pages_.bytes, [&] { return try_commit_writes({&write, 1}, 0); })) {
      const auto guard = lock(Guarded::memory);
      is_lazy() ? void(filled_ = held_ = true) : release_held(pages_.bytes);
    } else {
      return spill(true);
    }
    // Huge pages are used only where a write fills them.
    if (backing_ == Backing::zeros) advise_huge_pages(aligned_inside(range, kHugePage), true);
  }

  void will_write_scattered(index_t count, index_t bytes, Places start) override {
    if (is_read_only()) refuse_write();
    const ScatteredWrite write{this, count, bytes, start};
    if (is_lazy()) commit_writes({&write, 1}, 0);
    if (is_on_disk()) read_ahead(pages_, count, bytes, start, tells_residence_);
  }

  // Reading an untouched page takes no page, but it does take a page table.
  void will_read(ByteRange range) override {
    if (is_lazy()) commit_host(range.bytes / page_table_span() * page_size());
  }

  void will_read_scattered(index_t count, index_t bytes, Places place) override {
    if (is_on_disk()) return read_ahead(pages_, count, bytes, place, tells_residence_);
    const index_t tables = ceil_div(pages_.bytes, page_table_span());
    const index_t bound = lesser(count, tables) * page_size();
    if (filled_ || try_commit(bound)) return;
    std::vector<bool> needed(tables);
    for (index_t i = 0, spare = spare_memory(); i < count; ++i) {
      if (i % 4096 == 0) allow_interrupt();
      auto table = needed[(place(i) - data) / page_table_span()];
      if (!table && (spare -= page_size()) < 0) refuse_memory("up to ", bound);
      table = true;
    }
  }

  bool discard(ByteRange range) override {
    // For a modest array, writing zeros costs less than faulting its pages in again.
    if (range.bytes < 32 * kMiB) return false;
    if (backing_ == Backing::spill_file) return range.bytes == bytes_ && unspill();
    const ByteRange pages = aligned_inside(range, page_size());
    if (backing_ != Backing::zeros || !discard_pages(pages)) return false;
    advise_huge_pages(pages, false);
    filled_ = false;
    if (range.bytes == bytes_ && held_.exchange(false)) release_held(pages_.bytes);
    const index_t head = pages.start - range.start;
    std::byte* start = data + (range.start - data);
    std::memset(start, 0, head);
    std::memset(start + head + pages.bytes, 0, range.bytes - head - pages.bytes);
    return true;
  }

  void flush() override {
    if (backing_ == Backing::shared_file && msync(start(), pages_.bytes, MS_SYNC) != 0) {
      fail(ErrorKind::file, "flush: writing to the file failed: ", std::strerror(errno));
    }
  }

 private:
  std::byte* start() const { return const_cast<std::byte*>(pages_.start); }
  bool is_lazy() const { return backing_ <= Backing::private_file && !filled_; }

  [[noreturn]] static void refuse_write() {
    fail(ErrorKind::value, "the array is read-only; load it with mmap_mode='r+' or 'c' to write");
  }

  bool remap(Backing backing, int file, index_t offset) {
    const auto map = [&](int rights, int kind) {
      return mmap(start(), pages_.bytes, rights, kind | MAP_FIXED, file, offset) != MAP_FAILED;
    };
    // Other libraries may ignore that memory is read-only. Their writes then go to a private copy,
    // where the system allows one, and do not end the process.
    const int kind = backing >= Backing::shared_file
                         ? MAP_SHARED
                         : MAP_PRIVATE | MAP_NORESERVE | (file < 0 ? MAP_ANONYMOUS : 0);
    if (!map(PROT_READ | PROT_WRITE, kind) &&
        !(backing == Backing::read_only_file && map(PROT_READ, MAP_SHARED))) {
      return false;
    }
    backing_ = backing;
    return true;
  }

  // Turns all of a spilled block back into lazy zeros.
  bool unspill() {
    std::unique_ptr<SpillFile> file;  // Closing it may be slow, and so follows the unlocking.
    const auto guard = lock(Guarded::memory);
    if (!remap(Backing::zeros, -1, 0)) return false;
    advise_huge_pages(pages_, false);
    spilled.erase(this);
    file = std::move(spill_);
    return true;
  }

  const index_t bytes_;
  const ByteRange pages_;
  std::atomic<Backing> backing_ = Backing::zeros;
  std::atomic<bool> filled_ = false;  // Whether it is all in memory.
  std::atomic<bool> held_ = false;    // Whether it counts against the limit.
  std::atomic<bool> tells_residence_ = false;
  std::unique_ptr<SpillFile> spill_;
};

// The fork held Guarded::memory, so every spilled block is listed.
void after_fork_in_child() {
  for (PagedStorage* storage : spilled) storage->leave_file_to_parent();
  spilled.clear();
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, after_fork_in_child);

}  // namespace

std::shared_ptr<Storage> lazy_zeros(index_t bytes) { return std::make_shared<PagedStorage>(bytes); }

std::shared_ptr<Storage> spilled_block(index_t bytes) {
  spill_folder_for(bytes);  // The better error, where there is not even the address space.
  const auto storage = std::make_shared<PagedStorage>(bytes);
  storage->spill(false);
  return storage;
}

Array map_file(int file, index_t offset, const Shape& shape, DType dtype, FileAccess access) {
  const index_t bytes = checked_mul(shape.size(), size_of(dtype));
  struct stat facts;
  if (fstat(file, &facts) != 0) fail(ErrorKind::file, std::strerror(errno));
  if (offset < 0 || (bytes > 0 && offset % size_of(dtype) != 0) || bytes > facts.st_size - offset) {
    fail(ErrorKind::value, "a file of ", facts.st_size, " bytes has no aligned ", dtype,
         " array of shape ", shape, " at byte ", offset);
  }
  const index_t skip = bytes > 0 ? offset % page_size() : 0;
  const auto storage = std::make_shared<PagedStorage>(bytes, skip);
  storage->in_file = {{facts.st_dev, facts.st_ino}, offset};
  const Backing backings[] = {Backing::read_only_file, Backing::shared_file, Backing::private_file};
  // Linux tells which pages are cached only to those who could write the file.
  const bool trusted =
      access == FileAccess::read_write || geteuid() == 0 || geteuid() == facts.st_uid;
  storage->map_user_file(file, bytes > 0 ? offset - skip : 0, backings[static_cast<int>(access)],
                         trusted);
  return Array(shape, dtype, Context{}, storage);
}

void flush(const Array& array) {
  if (array.is_dense()) array.storage().flush();
}

}  // namespace widend
