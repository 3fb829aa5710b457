// Preloaded into a test's process, this makes /proc/self/pagemap act as on another system.
// MOCK_KERNEL is one of:
//   swapped      every second page that is in memory is reported as swapped out
//   old_swapped  the same, on a kernel without PAGEMAP_SCAN
//   blank        the file reads as zeros, as in some sandboxes
//   hidden       the file cannot be read
#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

const std::string kernel = std::getenv("MOCK_KERNEL");

struct Report {
  bool used = false;
  ~Report() {
    if (used) std::puts("mocked");
  }
} report;

bool is_mocked(int file) {
  char target[256] = {};
  const std::string link = "/proc/self/fd/" + std::to_string(file);
  const bool mocked = readlink(link.c_str(), target, 255) > 0 && std::strstr(target, "/pagemap") &&
                      kernel != "real";
  report.used |= mocked;
  return mocked;
}

template <class Function>
Function* real(Function*, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" ssize_t pread(int file, void* buffer, size_t bytes, off_t offset) {
  const ssize_t got = real(pread, "pread")(file, buffer, bytes, offset);
  if (!is_mocked(file)) return got;
  if (kernel == "hidden") return errno = EPERM, -1;
  auto* entries = static_cast<std::uint64_t*>(buffer);
  for (ssize_t i = 0; i < got / 8; ++i) {
    if (entries[i] >> 63 && (offset / 8 + i) % 2) entries[i] ^= 3ull << 62;
    if (kernel == "blank") entries[i] = 0;
  }
  return got;
}

extern "C" int ioctl(int file, unsigned long request, std::uint64_t* fields) {
  if (!is_mocked(file)) return real(ioctl, "ioctl")(file, request, fields);
  if (kernel != "swapped") return errno = ENOTTY, -1;
  // The kernel does the filtering, so a request that leaves out swapped pages finds nothing here.
  constexpr std::uint64_t kPresent = 1 << 3, kSwapped = 1 << 4;
  const bool misses_swap = (fields[9] & kPresent) || (fields[10] && !(fields[10] & kSwapped));
  const int found = real(ioctl, "ioctl")(file, request, fields);
  return misses_swap && found > 0 ? 0 : found;
}
