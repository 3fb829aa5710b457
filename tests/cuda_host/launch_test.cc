// Tests the back end's launch arithmetic past 2^33 items, and that the stand-in catches what it
// claims to. Jobs here write to host variables, which only the stand-in allows.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "device/cuda/launch.h"

using namespace widend;
using namespace widend::cuda;

namespace {

int passed = 0, failed = 0;

void expect(bool holds, const char* what) {
  ++(holds ? passed : failed);
  if (!holds) std::printf("FAILED: %s\n", what);
}

struct Tally {
  std::uint64_t calls = 0, sum = 0;
};

// Only a team's last thread counts, so that every index is counted once.
template <int kTeam>
struct Visit {
  Tally* tally;

  void operator()(index_t i) const {
    if (thread_in_block() % kTeam != kTeam - 1) return;
    ++tally->calls;
    tally->sum += i;
  }
};

template <int kTeam>
bool visits_each_once(const Gpu& gpu, index_t count) {
  Tally tally;
  launch<kTeam>(gpu, count, Visit<kTeam>{&tally});
  const auto sum = static_cast<std::uint64_t>(__int128{count} * (count - 1) / 2);
  return tally.calls == static_cast<std::uint64_t>(count) && tally.sum == sum;
}

bool crashes(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    work();
    _exit(0);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFSIGNALED(status);
}

cudaError_t run(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  return standin::launch({dim3(blocks), dim3(threads)}, kernel);
}

void test_launch_arithmetic(const Gpu& gpu) {
  constexpr index_t kHuge = (index_t{1} << 33) + 77;
  expect(visits_each_once<1>(gpu, kHuge), "threads cover 2^33 items");
  expect(visits_each_once<kWarpThreads>(gpu, kHuge / kWarpThreads), "warps cover 2^33 threads");
  expect(visits_each_once<kBlockThreads>(gpu, kHuge / kBlockThreads), "blocks cover 2^33 threads");
  for (index_t count : {0, 1, 255, 256, 257}) expect(visits_each_once<1>(gpu, count), "few items");
  expect(blocks_for(kHuge, 132) == 132 * kBlocksPerMultiprocessor, "the grid is bounded");
  expect(blocks_for(INT64_MAX, index_t{1} << 40) == INT32_MAX, "the grid keeps to CUDA's limit");

  // The last thread of the largest grid, where a 32-bit product would wrap.
  gridDim.x = INT32_MAX;
  blockIdx.x = INT32_MAX - 1;
  threadIdx.x = kBlockThreads - 1;
  const index_t threads = index_t{INT32_MAX} * kBlockThreads;
  std::vector<index_t> own;
  for (index_t i : Share(2 * threads, 1)) own.push_back(i);
  expect(own == std::vector<index_t>{threads - 1, 2 * threads - 1}, "indices are 64-bit");
}

void test_stand_in() {
  for (auto [blocks, threads] : {std::pair{0u, 1u}, {1u, 0u}, {1u, 1025u}, {1u << 31, 1u}}) {
    expect(run(blocks, threads, [] {}) == cudaErrorInvalidConfiguration, "launch limits hold");
  }
  const auto diverge = [] { threadIdx.x < 63 ? __syncthreads() : void(); };
  expect(run(1, 64, diverge) == cudaErrorLaunchFailure, "a divergent barrier is caught");

  for (bool barrier : {true, false}) {
    bool right = true;
    unsigned shared[64] = {};
    const auto pass_on = [&] {
      shared[threadIdx.x] = threadIdx.x + 1;
      if (barrier) __syncthreads();
      right &= shared[63 - threadIdx.x] == 64 - threadIdx.x;
      right &= __shfl_sync(kAllLanes, threadIdx.x, 5) == threadIdx.x / 32 * 32 + 5;
    };
    expect(run(1, 64, pass_on) == cudaSuccess && right == barrier, "a missing barrier shows");
  }

  const Array own = Array::zeros({{4}, DType::int32}, {DeviceType::gpu, 0});
  const Array other = Array::zeros({{4}, DType::int32}, {DeviceType::gpu, 1});
  const auto read = [](const Array& array) { static_cast<void>(*array.data<volatile int>()); };
  expect(crashes([&] { read(own); }), "the host cannot read device memory");
  expect(!crashes([&] { run(1, 1, [&] { read(own); }); }), "a kernel can");
  expect(crashes([&] { run(1, 1, [&] { read(other); }); }), "but not another device's");

  int* pinned = nullptr;
  const auto copied = [](void* to, const void* from, cudaMemcpyKind kind) {
    return cudaMemcpyAsync(to, from, sizeof(int), kind) == cudaSuccess;
  };
  expect(cudaMallocHost(reinterpret_cast<void**>(&pinned), sizeof(int)) == cudaSuccess,
         "memory is pinned");
  expect(copied(pinned, own.data(), cudaMemcpyDeviceToHost) && *pinned != 0, "a download is late");
  expect(cudaStreamSynchronize(nullptr) == cudaSuccess && *pinned == 0, "and comes with a wait");
  expect(copied(own.writable(), pinned, cudaMemcpyHostToDevice) && ++*pinned &&
             cudaStreamSynchronize(nullptr) != cudaSuccess,
         "changing an upload's source too early is caught");
}

}  // namespace

int main() {
  test_launch_arithmetic(static_cast<Gpu&>(device_of({DeviceType::gpu, 0})));
  test_stand_in();
  std::printf("launch_test: %d passed, %d failed\n", passed, failed);
  return failed != 0;
}
