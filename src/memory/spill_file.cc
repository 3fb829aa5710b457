#include "memory/spill_file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstring>
#include <vector>

#include "core/threads.h"
#include "memory/memory_budget.h"
#include "widend/error.h"

#ifdef __linux__
#include <linux/magic.h>
#include <sys/vfs.h>
#endif

namespace widend {
namespace {

std::atomic<index_t> open_bytes = 0;

int open_unnamed(const std::string& folder) {
#ifdef O_TMPFILE
  if (const int file = open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600); file >= 0) {
    return file;
  }
#endif
  std::string name = folder + "/.widend-spill-XXXXXX";
  const int file = mkostemp(name.data(), O_CLOEXEC);
  if (file < 0) {
    fail(ErrorKind::file, "no file can be made in the spill folder '", folder,
         "': ", std::strerror(errno));
  }
  unlink(name.c_str());
  return file;
}

// Each spilled array keeps a descriptor, and the program must not run short of them for that.
void make_room_beyond(int file) {
  rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || static_cast<rlim_t>(file) < files.rlim_cur / 2)
    return;
  files.rlim_cur = std::min(files.rlim_max, 2 * files.rlim_cur);
  setrlimit(RLIMIT_NOFILE, &files);
}

[[noreturn]] void refuse(const std::string& folder, index_t bytes, const std::string& reason) {
  fail(ErrorKind::disk_full, "out of memory and of disk space: this needs ", size_text(bytes),
       " in the spill folder '", folder, "', but ", reason);
}

}  // namespace

SpillFile::SpillFile(const std::string& folder) : folder_(folder), file_(open_unnamed(folder)) {}

// Delegating makes the destructor run if the rest throws.
SpillFile::SpillFile(const std::string& folder, index_t bytes) : SpillFile(folder) {
  make_room_beyond(file_);
  struct statvfs disk;
  if (fstatvfs(file_, &disk) == 0 && disk.f_blocks > 0) {
    const auto free = static_cast<index_t>(disk.f_bavail * disk.f_frsize);
    if (bytes > free) refuse(folder, bytes, cat("its disk has only ", size_text(free), " free"));
  }
  reserve(bytes);
  open_bytes += bytes_ = bytes;
}

SpillFile::~SpillFile() {
  close(file_);
  open_bytes -= bytes_;
}

void SpillFile::reserve(index_t bytes) {
#ifdef __linux__
  struct statfs system;
  if (fstatfs(file_, &system) == 0 && system.f_type == TMPFS_MAGIC && !try_commit(bytes)) {
    refuse(folder_, bytes, "that folder is itself in memory (tmpfs); choose one on a disk");
  }
  for (index_t at = 0; at < bytes; at += 256 * kMiB) {
    int error;
    do {
      allow_interrupt();
      error = posix_fallocate(file_, at, min(256 * kMiB, bytes - at));
    } while (error == EINTR);
    if (error) refuse(folder_, bytes, cat("the system refused: ", std::strerror(error)));
  }
#else
  const std::vector<std::byte> zeros(kMiB);
  for (index_t at = 0; at < bytes; at += kMiB) write(at, {zeros.data(), min(kMiB, bytes - at)});
#endif
}

void SpillFile::write(index_t offset, ByteRange range) const {
  for (index_t done = 0; done < range.bytes;) {
    allow_interrupt();
    const index_t count =
        pwrite(file_, range.start + done, min(16 * kMiB, range.bytes - done), offset + done);
    if (count < 0 && errno != EINTR) {
      refuse(folder_, range.bytes, cat("writing there failed: ", std::strerror(errno)));
    }
    done += max(count, 0);
  }
}

index_t SpillFile::total_bytes() { return open_bytes; }

}  // namespace widend
