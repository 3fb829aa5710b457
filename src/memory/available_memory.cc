// How much memory the system has left for this process. The allocator asks without holding
// Python's lock, and from C++ programs too, so this reads the kernel's files itself.
#include <unistd.h>

#include <fstream>
#include <optional>

#include "core/control_groups.h"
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

constexpr index_t kUnlimited = index_t{1} << 62;

index_t limit_of(const ControlGroup& group) {
  const auto read = [&](const char* file, const char* key = "") {
    return read_number(group.folder + file, key).value_or(kUnlimited);
  };
  // Past memory.high the kernel throttles a group, which without swap all but stops it.
  if (group.version == 2) return min(read("/memory.max"), read("/memory.high"));
  // The second covers the ancestors that a container cannot see.
  return min(read("/memory.limit_in_bytes"), read("/memory.stat", "hierarchical_memory_limit"));
}

// Without the cached files, which the kernel can drop.
index_t usage_of(const ControlGroup& group) {
  const std::string prefix = group.version == 1 ? "total_" : "";
  const char* file = group.version == 1 ? "/memory.usage_in_bytes" : "/memory.current";
  index_t usage = read_number(group.folder + file).value_or(0);
  for (const char* cache : {"inactive_file", "active_file"}) {
    usage -= read_number(group.folder + "/memory.stat", prefix + cache).value_or(0);
  }
  return max(usage, 0);
}

}  // namespace

index_t available_memory(const std::string& root) {
  const std::optional<index_t> kib = read_number(root + "/proc/meminfo", "MemAvailable:");
  index_t room = kib ? *kib * kKiB : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const ControlGroup& group : control_groups("memory", root)) {
    const index_t limit = limit_of(group);
    if (limit < kUnlimited) room = min(room, max(0, limit - usage_of(group)));
  }
  return room;
}

}  // namespace widend
