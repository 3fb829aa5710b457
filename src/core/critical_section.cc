#include "core/critical_section.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>
#include <utility>

#include "widend/host.h"

namespace widend {
namespace {

// Threads count themselves in different cache lines: each call of BLAS is a section.
struct alignas(64) Counter {
  std::atomic<index_t> threads = 0;
};
constexpr index_t kCounters = 64;
Counter counters[kCounters];
std::atomic<index_t> threads_seen = 0;

std::atomic<bool> closed = false;
std::mutex gate;  // Held by the thread that has closed the sections.

std::atomic<bool (*)()> abandonment_test = nullptr;

struct SectionState {
  Counter* counter = nullptr;
  index_t sections = 0, closings = 0;
};
thread_local SectionState own_sections;

void enter(bool joins) {
  SectionState& own = own_sections;
  if (!own.counter) own.counter = &counters[threads_seen++ % kCounters];
  while (++own.counter->threads, closed && !joins && own.closings == 0) {
    --own.counter->threads;
    const std::lock_guard wait(gate);
  }
}

index_t threads_inside() {
  index_t total = 0;
  for (const Counter& counter : counters) total += counter.threads;
  return total;
}

// Leaves all of this thread's sections, and returns how many they were.
index_t leave() {
  if (own_sections.sections > 0) --own_sections.counter->threads;
  return std::exchange(own_sections.sections, 0);
}

}  // namespace

CriticalSection::CriticalSection(bool joins) {
  if (own_sections.sections++ == 0) enter(joins);
}

CriticalSection::~CriticalSection() {
  if (--own_sections.sections == 0) --own_sections.counter->threads;
}

bool CriticalSection::is_open_here() { return own_sections.sections > 0; }

bool CriticalSection::is_open_anywhere() { return threads_inside() > 0; }

void close_critical_sections() {
  if (own_sections.closings++ > 0) return;
  gate.lock();
  closed = true;
  while (threads_inside() > (own_sections.sections > 0)) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void reopen_critical_sections(bool in_child) {
  if (--own_sections.closings > 0) return;
  if (in_child) {
    // A thread that was about to find them closed has counted itself, and is gone.
    for (Counter& counter : counters)
      counter.threads = &counter == own_sections.counter && own_sections.sections;
  }
  closed = false;
  gate.unlock();
}

// The handlers that were registered last run first.
void precede_blas_handlers() {
  static std::atomic<bool> registered = false;
  if (registered.exchange(true)) return;
  pthread_atfork(
      close_critical_sections, [] { reopen_critical_sections(false); },
      [] { reopen_critical_sections(true); });
  std::atexit(close_critical_sections);
}

void set_abandonment_test(bool (*test)()) { abandonment_test = test; }

bool is_abandoned() {
  const auto test = abandonment_test.load(std::memory_order_relaxed);
  return test && test();
}

void stop_if_abandoned() {
  if (!is_abandoned()) return;
  leave();
  while (true) pause();
}

HostCall::HostCall() : sections_(leave()) { stop_if_abandoned(); }

HostCall::~HostCall() {
  stop_if_abandoned();
  if (sections_ > 0) enter(false);
  own_sections.sections = sections_;
}

}  // namespace widend
