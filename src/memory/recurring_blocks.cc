#include "memory/recurring_blocks.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <thread>

#include "core/threads.h"
#include "memory/block_cache.h"
#include "memory/host_memory.h"
#include "widend/runtime.h"

namespace widend::recurring {
namespace {

using Clock = std::chrono::steady_clock;
constexpr auto kPatience = std::chrono::seconds(1);
constexpr index_t kBlocks = 4;

struct Freed {
  index_t bytes;
  bool asked_again;
};

// Never destroyed: the reaper thread may outlive static objects.
struct State {
  BlockCache cache{available_memory() / 6, kBlocks, unmap_held};
  std::vector<Freed> freed;  // Since the last pause.
  Clock::time_point last_put;
  index_t janitor_process = -1;  // The fork_count() under which it was started, while it runs.
};

State& state() {
  static State& instance = *new State;
  return instance;
}

bool is_near(index_t a, index_t b) { return std::abs(a - b) <= min(a, b) / 4; }
bool has_paused() { return Clock::now() - state().last_put >= kPatience; }

void reaper() {
  while (true) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    const auto guard = lock(LockId::memory);
    if (!has_paused()) continue;
    state().cache.clear();
    state().janitor_process = -1;
    return;
  }
}

}  // namespace

ByteRange take(index_t bytes) {
  if (state().freed.empty()) return {};
  if (has_paused()) state().freed.clear();
  for (Freed& freed : state().freed) freed.asked_again |= is_near(freed.bytes, bytes);
  return state().cache.take(bytes);
}

void put(ByteRange block) {
  State& own = state();
  own.last_put = Clock::now();
  const auto similar = [&](const Freed& freed) { return is_near(freed.bytes, block.bytes); };
  const auto known = std::find_if(own.freed.begin(), own.freed.end(), similar);
  if (known == own.freed.end() || !known->asked_again) {
    if (known == own.freed.end()) own.freed.push_back({block.bytes, false});
    return unmap_held(block);
  }
  own.cache.put(block);
  if (own.janitor_process == fork_count()) return;
  try {
    std::thread(reaper).detach();
    own.janitor_process = fork_count();
  } catch (const std::system_error&) {
    clear();
  }
}

void clear() { state().cache.clear(); }

}  // namespace widend::recurring
