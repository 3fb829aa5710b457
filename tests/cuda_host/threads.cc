// Running a kernel's threads. Blocks run one at a time. A thread runs until it ends or has to wait,
// and only a waiting thread keeps a stack of its own, so plain kernels cost a call for each thread.
// Every other launch runs blocks and threads backwards, which exposes a missing barrier.

#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <cuda_runtime.h>
#include <setjmp.h>
#include <ucontext.h>

#include <memory>
#include <vector>

dim3 threadIdx, blockIdx, gridDim;

namespace standin {
namespace {

struct Fiber {
  jmp_buf resume;
  unsigned thread = 0;
  char stack[64 << 10];
};

struct Barrier {
  std::vector<Fiber*> waiting;
  unsigned generation = 0;
  std::uint64_t values[2][32];  // By generation: a fast lane may be one exchange ahead.
};

struct Scheduler {
  const std::function<void()>* body;
  unsigned threads, started, finished;
  bool backwards = false, misused = false;
  jmp_buf resume;
  Fiber* running;
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::vector<Fiber*> idle, ready;
  Barrier block, warps[32];
}& scheduler = *new Scheduler;

thread_local bool in_kernel = false;

[[gnu::noinline]] void jump(jmp_buf from, jmp_buf to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

[[noreturn]] void fiber_main() {
  while (true) {
    while (scheduler.started < scheduler.threads && scheduler.ready.empty()) {
      const unsigned turn = scheduler.started++;
      threadIdx.x = scheduler.running->thread =
          scheduler.backwards ? scheduler.threads - 1 - turn : turn;
      (*scheduler.body)();
      ++scheduler.finished;
    }
    scheduler.idle.push_back(scheduler.running);
    jump(scheduler.running->resume, scheduler.resume);
  }
}

// swapcontext makes a system call each time, so a context only starts a fiber.
[[gnu::noinline]] void start_fiber() {
  scheduler.running = scheduler.fibers.emplace_back(new Fiber).get();
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = scheduler.running->stack;
  context.uc_stack.ss_size = sizeof Fiber::stack;
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  if (_setjmp(scheduler.resume) == 0) setcontext(&context);
}

// False if some threads are left waiting for others that will never come.
bool run_block() {
  scheduler.started = scheduler.finished = 0;
  while (scheduler.finished < scheduler.threads) {
    if (scheduler.ready.empty() && scheduler.started == scheduler.threads) return false;
    std::vector<Fiber*>& next = scheduler.ready.empty() ? scheduler.idle : scheduler.ready;
    if (next.empty()) {
      start_fiber();
      continue;
    }
    scheduler.running = next.back();
    next.pop_back();
    threadIdx.x = scheduler.running->thread;
    jump(scheduler.resume, scheduler.running->resume);
  }
  return true;
}

void wait_at(Barrier& barrier, std::size_t members) {
  if (barrier.waiting.size() + 1 < members) {
    barrier.waiting.push_back(scheduler.running);
    return jump(scheduler.running->resume, scheduler.resume);
  }
  scheduler.ready.insert(scheduler.ready.end(), barrier.waiting.begin(), barrier.waiting.end());
  barrier.waiting.clear();
  ++barrier.generation;
}

void abandon_threads() {
  scheduler.fibers.clear();
  scheduler.idle.clear();
  scheduler.block.waiting.clear();
  for (Barrier& warp : scheduler.warps) warp.waiting.clear();
}

}  // namespace

bool is_in_kernel() { return in_kernel; }

const std::uint64_t* exchange(unsigned mask, std::uint64_t value) {
  scheduler.misused |= mask != 0xffffffff;  // Only whole warps are emulated.
  Barrier& warp = scheduler.warps[threadIdx.x / 32];
  std::uint64_t* values = warp.values[warp.generation % 2];
  values[threadIdx.x % 32] = value;
  wait_at(warp, 32);
  return values;
}

cudaError_t launch(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  count(kLaunches);
  return on_device([&] {
    const dim3 grid = config.gridDim, block = config.blockDim;
    if (grid.x < 1 || grid.x > 0x7fffffff || block.x < 1 || block.x > 1024 || grid.y != 1 ||
        grid.z != 1 || block.y != 1 || block.z != 1) {
      return cudaErrorInvalidConfiguration;
    }
    gridDim = grid;
    scheduler.body = &thread;
    scheduler.threads = block.x;
    scheduler.backwards = !scheduler.backwards;
    scheduler.misused = false;
    for (unsigned turn = 0; turn < grid.x; ++turn) {
      blockIdx.x = scheduler.backwards ? grid.x - 1 - turn : turn;
      in_kernel = true;
      const bool finished = run_block();
      in_kernel = false;
      if (!finished || scheduler.misused) {
        abandon_threads();
        return cudaErrorLaunchFailure;
      }
    }
    return cudaSuccess;
  });
}

}  // namespace standin

void __syncthreads() { standin::wait_at(standin::scheduler.block, standin::scheduler.threads); }
