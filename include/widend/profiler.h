// Recording how long calls take, and the memory that their arrays use.
#pragma once

#include <string>
#include <vector>

#include "widend/context.h"

namespace widend {

enum class Phase {
  forward,   // A call from the host. The operators that it calls in turn are part of it.
  walk,      // A whole backward pass, with the two below inside it.
  backward,  // One operator's gradient.
  update,    // What a backward pass trains directly.
};

// In nanoseconds of `profile_clock`.
struct Interval {
  index_t start = 0, length = 0;
};

struct CallRecord {
  index_t call = 0;  // Work that a call left for later has a record of its own, with its number.
  Phase phase = Phase::forward;
  const char* name = "";
  Context context;
  std::uint64_t thread = 0;
  Interval host, device;  // On a GPU, `host` is only the launching. On the CPU the two are equal.
  std::string inputs, outputs;
  std::string node;                 // Its name, if the call is a node of a graph.
  index_t allocated = 0, peak = 0;  // Bytes of new arrays: in all, and the most at one time.
  bool failed = false;
};

enum class Gauge {
  arrays,      // Those that were made while memory was being profiled.
  lazy_zeros,  // The same for lazy ones, at their full size.
  resident,    // The whole process, where the system tells.
};

struct MemoryRecord {
  Gauge gauge;
  Context context;
  index_t time, bytes;
};

struct ProfileRecords {
  std::vector<CallRecord> calls;
  std::vector<MemoryRecord> memory;
};

index_t profile_clock();

// For all threads. A call is recorded if it begins while `calls` is on.
void set_profiling(bool calls, bool memory);

// What has been recorded since it was last called. It waits for the GPU work among that.
ProfileRecords take_profile();

}  // namespace widend
