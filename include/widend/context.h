// Where an array lives.
#pragma once

#include <string>

#include "widend/base.h"

namespace widend {

// The numbers are MXNet's.
enum class DeviceType { cpu = 1, gpu = 2 };

struct Context {
  DeviceType type = DeviceType::cpu;
  index_t id = 0;

  bool operator==(const Context&) const = default;

  // Every CPU context names the same memory.
  bool shares_memory_with(const Context& other) const {
    return type == other.type && (type == DeviceType::cpu || id == other.id);
  }
};

std::string to_text(const Context& context);

// Where this thread creates arrays unless told otherwise.
Context current_context();
void set_current_context(Context context);

}  // namespace widend
