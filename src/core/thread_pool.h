// The threads that help with parallel loops. A loop is offered to them, and waits only for those
// that took it up, so a thread that the system is not running holds nothing back.
#pragma once

#include "core/function_ref.h"
#include "widend/base.h"

namespace widend {

// Calls work(0) here, and work(1) to work(helpers) on as many other threads as come before that
// returns. `work` must not throw.
void run_with_helpers(index_t helpers, FunctionRef<void(index_t)> work);

// Whether this thread is inside such a call.
bool is_in_team();

// Idle threads end before a fork, and start again on demand.
void prepare_pool_for_fork();
void restore_pool_after_fork(bool in_child);

}  // namespace widend
