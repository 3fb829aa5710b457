// Preloaded, it shows the process the control groups in the folder MOCK_ROOT in place of its own.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <string>

extern "C" FILE* fopen64(const char* path, const char* mode) {
  std::string name = path;
  if (name == "/proc/self/cgroup" || name == "/proc/self/mountinfo" ||
      name.rfind("/sys/fs/cgroup", 0) == 0) {
    name = std::getenv("MOCK_ROOT") + name;
  }
  return reinterpret_cast<decltype(&fopen64)>(dlsym(RTLD_NEXT, "fopen64"))(name.c_str(), mode);
}
