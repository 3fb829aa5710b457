// Moving a paged block to a spill file and back, and what a fork does to such a block.
#include <pthread.h>

#include <unordered_set>

#include "core/threads.h"
#include "memory/paged_storage.h"
#include "memory/pages.h"
#include "widend/error.h"

namespace widend {
namespace {

// The blocks whose writes go to a spill file. Guarded by LockId::memory, and never destroyed.
auto& spilling = *new std::unordered_set<PagedStorage*>;

}  // namespace

std::shared_ptr<Storage> spilled_block(index_t bytes) {
  spill_folder_for(bytes);  // The better error, where there is not even the address space.
  const auto storage = std::make_shared<PagedStorage>(bytes);
  storage->spill(false, [] { return true; });
  return storage;
}

bool PagedStorage::try_spill() {
  // A signal's handler may write, on this very thread, while the contents are copied.
  const index_t before = version();
  const auto is_alone = [&] {
    return writer_ == this_thread() && loans_ == 0 && version() == before;
  };
  return is_alone() && spill(true, is_alone);
}

bool PagedStorage::spill(bool has_contents, FunctionRef<bool()> may_move) {
  watch_forks();
  // The file that it replaces is closed after the unlocking, since that may be slow.
  auto file = std::make_unique<SpillFile>(spill_folder_for(pages_.bytes), pages_.bytes);
  if (has_contents) {
    for_each_filled(pages_, [&](ByteRange run) {
      if (!is_zero(run)) file->write(run.start - pages_.start, run);
    });
  }
  const auto guard = lock(LockId::memory);
  if (!is_lazy() && !child_reads_file_) return true;
  if (!may_move()) return false;
  spilling.insert(this);
  if (!remap(Backing::spill_file, file->descriptor(), 0)) {
    if (!child_reads_file_) spilling.erase(this);
    refuse_if_out_of_mappings();
    fail(ErrorKind::file, "files in the spill folder cannot be mapped");
  }
  spill_.swap(file);
  spilled_ = tells_residence_ = true;
  child_reads_file_ = false;
  written_.remove(pages_);
  advise_huge_pages(pages_, true);
  return true;
}

void PagedStorage::forget_spill() {
  const auto guard = lock(LockId::memory);
  spilling.erase(this);
}

// Turns all of a spilled block back into lazy zeros.
bool PagedStorage::unspill() {
  std::unique_ptr<SpillFile> file;  // Closing it may be slow, and so follows the unlocking.
  const auto guard = lock(LockId::memory);
  if (!remap(Backing::zeros, -1, 0)) return false;
  advise_huge_pages(pages_, false);
  spilling.erase(this);
  file = std::move(spill_);
  spilled_ = filled_ = child_reads_file_ = false;
  written_.remove(pages_);
  return true;
}

// From a fork on, a spill file holds the values that both processes began with, and neither may
// change it. Their writes go to memory, until the block spills again to a file of its own.
void PagedStorage::stop_writing_to_file(bool in_child) {
  const int file = spill_->descriptor();
  if (in_child) {
    if (!remap(Backing::private_file, file, 0)) remap(Backing::read_only_file, file, 0);
  } else if (std::byte* trial = map_pages(pages_.bytes)) {
    // Tried elsewhere first: a refused mapping may already have removed the one that it replaces.
    unmap_pages({trial, pages_.bytes});
    remap(Backing::private_file, file, 0);
  }
  child_reads_file_ = backing_ == Backing::spill_file;
}

// These handlers are registered after those that hold the locks, and so run while those are free.
// The later two see to blocks that another thread spills during the fork.
void PagedStorage::watch_forks() {
  static std::atomic<bool> watching = false;
  if (watching.exchange(true)) return;
  static constexpr auto stop_all = [](bool in_child) {
    const auto guard = lock(LockId::memory);
    std::erase_if(spilling, [&](PagedStorage* storage) {
      storage->stop_writing_to_file(in_child);
      return !storage->child_reads_file_;
    });
  };
  pthread_atfork([] { stop_all(false); }, [] { stop_all(false); }, [] { stop_all(true); });
}

}  // namespace widend
