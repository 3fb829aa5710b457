// Work that a fork must not copy half done, and that the process's exit must not pull apart.
#pragma once

#include "core/threads.h"

namespace widend {

// While one exists in any thread, a fork or an exit waits; and while either waits, a new one does.
// The thread that forks may hold the host's locks, so what is inside calls no hook but through a
// HostCall, and is not interrupted. It waits only for locks that are held within such sections, or
// for those of LockId. Sections may be nested.
class CriticalSection {
 public:
  // `joins` is for a thread that helps one which is inside a section already.
  explicit CriticalSection(bool joins = false);
  CriticalSection(const CriticalSection&) = delete;
  ~CriticalSection();

  static bool is_open_here();
  static bool is_open_anywhere();

 private:
  const Uninterrupted whole_;
};

// Waits for other threads' sections, and holds new ones off until as many calls of the second.
void close_critical_sections();
void reopen_critical_sections(bool in_child);

// Sleeps for good if the host has begun to shut down without this thread. See set_abandonment_test.
void stop_if_abandoned();

}  // namespace widend
