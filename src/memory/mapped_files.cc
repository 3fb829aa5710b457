// Arrays that stay in the user's files.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "core/threads.h"
#include "memory/paged_storage.h"
#include "memory/pages.h"
#include "widend/storage.h"

namespace widend {
namespace {

// An entry for each read_write mapping. Guarded by LockId::memory, and never destroyed.
auto& written_files = *new std::multiset<std::pair<std::uint64_t, std::uint64_t>>;

// Asking for holes needs a descriptor, which is worth keeping only if they are large.
constexpr index_t kLeastHoles = 16 * kMiB;

class MappedFile final : public PagedStorage {
 public:
  MappedFile(int file, const struct stat& facts, index_t offset, index_t bytes, FileAccess access)
      : PagedStorage(bytes, bytes > 0 ? offset % page_size() : 0),
        first_(bytes > 0 ? offset - offset % page_size() : 0),
        writes_(access == FileAccess::read_write) {
    in_file = {{facts.st_dev, facts.st_ino}, offset};
    const Backing backings[] = {Backing::read_only_file, Backing::shared_file,
                                Backing::private_file};
    if (!remap(backings[static_cast<int>(access)], file, first_)) {
      const int error = errno;
      refuse_if_out_of_mappings();
      fail(ErrorKind::file, "load: the file cannot be mapped: ", std::strerror(error));
    }
    // Linux tells which pages are cached only to those who could write the file.
    tells_residence_ = writes_ || geteuid() == 0 || geteuid() == facts.st_uid;
    if (writes_) {
      const auto guard = lock(LockId::memory);
      written_files.insert(in_file->file);
    } else if (bytes >= kLeastHoles && facts.st_blocks * 512 < facts.st_size - kLeastHoles) {
      // Opened anew, since a duplicate would share its position with the caller's descriptor.
      holes_ = open(cat("/proc/self/fd/", file).c_str(), O_RDONLY | O_CLOEXEC);
    }
  }

  ~MappedFile() override {
    if (holes_ >= 0) close(holes_);
    if (!writes_) return;
    const auto guard = lock(LockId::memory);
    written_files.erase(written_files.find(in_file->file));
  }

  bool has_holes() const override {
    return is_file_backed() ? holes_ >= 0 : PagedStorage::has_holes();
  }

 private:
  void for_each_backed(FunctionRef<void(ByteRange)> visit) const override {
    const index_t end = first_ + pages_.bytes;
    for (index_t next = first_; is_file_backed() && next < end;) {
      allow_interrupt();
      const index_t found = lseek(holes_, next, SEEK_DATA);
      if (found >= end || (found < 0 && errno == ENXIO)) return;
      const index_t hole = found < 0 ? -1 : lseek(holes_, found, SEEK_HOLE);
      const index_t start = max(found, next);
      next = hole <= start ? end : min(hole, end);
      visit({pages_.start + (start - first_), next - start});
    }
  }

  const index_t first_;  // Where the pages start in the file.
  const bool writes_;
  int holes_ = -1;
};

index_t checked_bytes(index_t size, index_t start, index_t offset, const Shape& shape,
                      DType dtype) {
  const index_t bytes = checked_mul(shape.size(), size_of(dtype));
  if (offset < 0 || bytes > size - offset || (bytes > 0 && (start + offset) % size_of(dtype))) {
    fail(ErrorKind::value, size, " bytes of a file have no aligned ", dtype, " array of shape ",
         shape, " at byte ", offset);
  }
  return bytes;
}

}  // namespace

Array map_file(int file, index_t offset, const Shape& shape, DType dtype, FileAccess access) {
  struct stat facts;
  if (fstat(file, &facts) != 0) fail(ErrorKind::file, std::strerror(errno));
  const index_t bytes = checked_bytes(facts.st_size, 0, offset, shape, dtype);
  return Array(shape, dtype, Context{},
               std::make_shared<MappedFile>(file, facts, offset, bytes, access));
}

Array map_within(const Array& mapped, index_t offset, const Shape& shape, DType dtype) {
  if (!mapped.is_dense() || !mapped.storage().in_file) {
    fail(ErrorKind::value, "this array is not mapped from a file");
  }
  Storage& whole = mapped.storage();
  const index_t start = mapped.data() - whole.data;
  checked_bytes(mapped.bytes(), whole.in_file->offset + start, offset, shape, dtype);
  const std::shared_ptr<Storage> kept(std::make_shared<Array>(mapped), &whole);
  return Array(shape, dtype, Context{}, std::make_shared<WindowStorage>(kept, start + offset));
}

bool is_mapped_for_writing(std::uint64_t device, std::uint64_t inode) {
  const auto guard = lock(LockId::memory);
  return written_files.contains({device, inode});
}

void flush(const Array& array) {
  if (array.is_dense()) array.storage().flush();
}

}  // namespace widend
