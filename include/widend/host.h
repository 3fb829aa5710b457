// What a host program needs, beside the hooks of runtime.h, to share a process with the library.
#pragma once

#include <string>

#include "widend/base.h"

namespace widend {

// `test` says whether the host is shutting down and will run no more of the calling thread's code.
// Such a thread then sleeps until the process ends, in place of calling the host or returning to
// it. Python would end it by unwinding its stack, which C++ code does not survive.
void set_abandonment_test(bool (*test)());
bool is_abandoned();

// Put one around each call of the host's code. The host may wait there for a thread that forks.
class HostCall {
 public:
  HostCall();
  HostCall(const HostCall&) = delete;
  ~HostCall();

 private:
  index_t sections_;
};

// Makes a fork or an exit wait for calls of BLAS before BLAS's own handlers end its threads. The
// library calls it once BLAS is loaded, but a fork that has begun by then misses it. So a host
// whose threads may fork calls it in hooks().find_routine, while it still holds them off.
void precede_blas_handlers();

// For hooks().find_routine to say that the routine which it found takes 64-bit integers.
void declare_ilp64(void* routine);

// Whether that much more memory can be mapped, under `ulimit -v` for one. Libraries that find out
// for themselves may spin or end the process.
bool has_address_space(index_t bytes);

// How many of `count` further threads can be started.
index_t startable_threads(index_t count);

// Sets the count for all threads, like set_thread_count, but leaves OpenMP's own setting alone.
extern "C" void widend_set_num_threads(index_t count);
extern "C" index_t widend_get_num_threads();

// The CPU time that the control groups allow, in whole CPUs rounded up, or 0 if they set no limit.
// `root` is put before /proc and /sys.
index_t cpu_quota(const std::string& root = "");

}  // namespace widend
