// How much memory the system has left for this process. The allocator asks without holding
// Python's lock, and from C++ programs too, so this reads the kernel's files itself.
#include <unistd.h>

#include <fstream>
#include <optional>

#include "widend/runtime.h"

namespace widend {
namespace {

// The number after `key` in a file of "key number" lines, or the file's first number.
std::optional<index_t> read_number(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  index_t number;
  return file >> number ? std::optional(number) : std::nullopt;
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* stat_prefix;
};

constexpr CgroupFiles kVersion1{"/sys/fs/cgroup/memory", "/memory.limit_in_bytes",
                                "/memory.usage_in_bytes", "total_"};
constexpr CgroupFiles kVersion2{"/sys/fs/cgroup", "/memory.max", "/memory.current", ""};

// Lowers `room` to what the group at `path` and each of its ancestors have left.
index_t limit_to_cgroup(index_t room, const std::string& root, const CgroupFiles& files,
                        std::string path) {
  constexpr index_t kUnlimited = index_t{1} << 62;
  while (true) {
    const std::string folder = root + files.mount + path;
    const index_t limit = read_number(folder + files.limit).value_or(kUnlimited);
    if (limit < kUnlimited) {
      index_t left = limit - read_number(folder + files.usage).value_or(0);
      for (const char* cache : {"inactive_file", "active_file"}) {  // The kernel can drop these.
        left += read_number(folder + "/memory.stat", files.stat_prefix + std::string(cache))
                    .value_or(0);
      }
      room = lesser(room, greater(left, 0));
    }
    const std::size_t slash = path.rfind('/');
    if (slash == std::string::npos) return room;
    path.erase(slash);
  }
}

}  // namespace

index_t available_memory(const std::string& root) {
  const std::optional<index_t> kib = read_number(root + "/proc/meminfo", "MemAvailable:");
  index_t room = kib ? *kib * kKiB : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (controllers.empty()) {
      room = limit_to_cgroup(room, root, kVersion2, path);
    } else if (controllers.find("memory") != std::string::npos) {
      room = limit_to_cgroup(room, root, kVersion1, path);
    }
  }
  return room;
}

}  // namespace widend
