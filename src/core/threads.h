// The one parallel loop, and the process's locks. Both are safe across fork.
#pragma once

#include <mutex>

#include "core/function_ref.h"
#include "widend/base.h"

namespace widend {

// A task should move about this many bytes: enough to hide the cost of handing it out.
inline constexpr index_t kTaskBytes = 256 * kKiB;

// How many items make a task, if each moves `item_bytes`.
inline index_t grain_for(index_t item_bytes) { return ceil_div(kTaskBytes, max(item_bytes, 1)); }

// Throws if the host wants the call stopped. Long serial loops call it, holding no lock.
// `fraction` is how much of that loop is done, if the loop is long and knows.
void allow_interrupt(double fraction = -1);

// While one exists, the host is told of this thread's progress, once it has taken a while. Only the
// outermost counts.
class ProgressScope {
 public:
  explicit ProgressScope(const char* name);
  ProgressScope(const ProgressScope&) = delete;
  ~ProgressScope();

 private:
  friend void allow_interrupt(double);
  friend index_t* held_thread_count();

  ProgressScope*& outermost_;  // This thread's. Each lookup of a thread-local costs a call.
  const char* const name_;
  index_t ticks_ = 0;
  double fraction_ = -1;  // Short loops within a long one do not know it.
  index_t threads_ = 0;
};

// Where the outermost ProgressScope keeps this thread's thread_count(), or null outside one. It is
// 0 at first. A call may size scratch memory by the count and then run a loop, so another thread
// must not change it in between.
index_t* held_thread_count();

// While one exists, this thread is not interrupted and calls no hook to ask.
class Uninterrupted {
 public:
  Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  ~Uninterrupted();
};

// Tells apart the threads that are running one parallel loop.
index_t thread_number();

// Calls body(first, last) on consecutive ranges of `grain` items that cover [0, count). The ranges
// do not depend on the number of threads. Between ranges the host may interrupt, which throws.
// The body is compiled once, and not again for a lone task.
void parallel_for(index_t count, index_t grain, FunctionRef<void(index_t, index_t)> body);

// What each lock guards. A thread that holds one may take only later ones, and calls no hook.
enum class LockId {
  tape,
  sparse_parts,
  random_stream,
  blas,
  devices,
  fills,
  memory,
  profile,
  graph,
  count
};

[[nodiscard]] std::unique_lock<std::mutex> lock(LockId what);

// How many times this process and its ancestors have forked. Read it under any lock.
index_t fork_count();

}  // namespace widend
