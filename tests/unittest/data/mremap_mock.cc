// Preloaded into a test's process, this gives it the mremap of most Linux kernels: a move of more
// than one mapping unmaps its target and then fails. With MOCK_KERNEL=failing, every move does.
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" long mremap(unsigned long from, size_t bytes, size_t new_bytes, int flags, void* to) {
  constexpr int kFixed = 2;
  bool fails = false;
  if (flags & kFixed) {
    FILE* maps = std::fopen("/proc/self/maps", "r");
    for (unsigned long start, end; std::fscanf(maps, "%lx-%lx%*[^\n]", &start, &end) == 2;) {
      fails |= from < end && end < from + bytes;
    }
    std::fclose(maps);
    fails |= !std::strcmp(std::getenv("MOCK_KERNEL"), "failing");
    std::puts(fails ? "failed" : "moved");
  }
  if (!fails) return syscall(SYS_mremap, from, bytes, new_bytes, flags, to);
  syscall(SYS_munmap, to, new_bytes);
  errno = EFAULT;
  return -1;
}
