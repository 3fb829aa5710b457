// Where the library tells the profiler of its calls and its arrays.
#pragma once

#include <atomic>
#include <memory>
#include <utility>

#include "widend/array.h"
#include "widend/profiler.h"

namespace widend {

inline std::atomic<bool> profiling_calls = false, profiling_memory = false;

// While one exists, this thread's calls belong to the graph's node of that name, if it is not null.
class NodeScope {
 public:
  using Name = std::shared_ptr<const std::string>;

  explicit NodeScope(const Name& name) : outer_(std::exchange(current_, &name)) {}
  NodeScope(const NodeScope&) = delete;
  ~NodeScope() { current_ = outer_; }

  static Name current() { return current_ ? *current_ : nullptr; }

 private:
  static inline thread_local const Name* current_ = nullptr;
  const Name* const outer_;
};

// Records the time from its construction to its destruction, unless that is part of another call.
class ProfilerScope {
 public:
  // `name` must outlive the profiler. `continued` is the number of the call that this is more of.
  ProfilerScope(Phase phase, const char* name, Context context, index_t continued = 0) {
    if (profiling_calls.load(std::memory_order_relaxed)) [[unlikely]] {
      begin(phase, name, context, continued);
    }
  }
  ProfilerScope(const ProfilerScope&) = delete;
  ~ProfilerScope() {
    if (open_) end();
  }

  // It turns out that there is no call to record.
  void cancel() noexcept;

  // Whether it is recording. The functions below are only for one that is.
  explicit operator bool() const { return open_ != nullptr; }

  void add_input(const Spec& spec) const;
  void add_output(const Spec& spec) const;
  index_t number() const;

  struct Open;

 private:
  void begin(Phase phase, const char* name, Context context, index_t continued);
  void end() noexcept;

  Open* open_ = nullptr;
};

// The same new storage, counted from now until it is freed.
std::shared_ptr<Storage> counted(std::shared_ptr<Storage> storage, Context context, index_t bytes);

}  // namespace widend
