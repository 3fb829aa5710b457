// One emulated device's memory, which faults unless it has been opened.
#pragma once

#include <cstddef>
#include <map>

namespace standin {

class DeviceMemory {
 public:
  explicit DeviceMemory(std::size_t capacity);

  void* allocate(std::size_t bytes);  // Null if it does not fit.
  bool free(void* start);
  void fill(void* start, int value, std::size_t bytes);

  bool contains(const void* address) const;
  bool is_allocated(const void* start, std::size_t bytes) const;
  void set_open(bool open);

  const std::size_t capacity;
  std::size_t used = 0;

 private:
  const std::size_t span_;
  char* base_;
  int key_ = -1;
  std::size_t opened_ = 0, closings_ = 0;
  std::map<const char*, std::size_t> blocks_;
};

}  // namespace standin
