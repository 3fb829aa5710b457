// Process-wide facts and settings, and the hooks through which a host program lends its services.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "widend/context.h"

namespace widend {

// Complex numbers to be transformed in place along their rows, without scaling.
struct FftJob {
  void* data;
  index_t rows, length;
  bool is_double, inverse;
};

// Each hook runs on the thread that called the library, and returns false to end that call with
// ErrorKind::host.
struct Hooks {
  bool (*keep_going)() = nullptr;  // Asked several times a second during long loops.
  // Told as often how far a long call is: from 0 to 1 in its current pass, or negative if unknown.
  bool (*show_progress)(const char* name, double fraction) = nullptr;
  void (*end_progress)() = nullptr;  // Once such a call ends, even by an error.
  // A routine of BLAS or LAPACK with Fortran's arguments, such as "sgemm".
  bool (*find_routine)(const char* name, void** routine) = nullptr;
  bool (*fft)(const FftJob* job) = nullptr;
  // Sets `path` if the host has a copy of the shared library with this file name.
  bool (*find_library)(const char* name, std::string* path) = nullptr;
};

// Set these before the first operator runs.
Hooks& hooks();

// The instruction sets of this build that this CPU can run, slowest first.
std::vector<std::string> supported_isas();

// The one in use: WIDEND_ISA, or else the fastest. Throws if WIDEND_ISA is not supported.
std::string current_isa();

index_t thread_count();
void set_thread_count(index_t count);  // For calls from this thread.
// Whether there is an OpenMP runtime, whose thread count is then followed. It looks again if there
// was none, since a library may have brought one.
bool find_openmp();
std::string compiler_version();

// The bytes that this process could still commit: the system's available memory, or what its
// control groups have left if that is less. `root` is put before /proc and /sys.
index_t available_memory(const std::string& root = "");

// What the GPU back end was built with, or nothing if there is none.
std::string gpu_build();

// 0 if the build, the driver or a device is missing.
index_t gpu_count();

struct MemoryInfo {
  index_t free;
  index_t total;
};

// These throw, saying why, if the device cannot be used.
std::string device_name(Context context);
MemoryInfo memory_info(Context context);
void empty_cache(Context context);
void synchronize(Context context);

// Makes a CUDA stream, in DLPack's numbering, wait for a device's work so far. The host does not.
void order_before(Context context, std::uintptr_t stream);

// Wraps the owner of memory on a device, so that it outlives the work that is queued when the
// result is dropped. Its library could otherwise reuse that memory on another stream.
std::shared_ptr<void> kept_until_done(Context context, std::shared_ptr<void> owner);

// Waits for every device that has been used.
void synchronize_all();

// A position in the stream of random numbers, counted in blocks of 128 bits.
struct RandomState {
  std::uint64_t seed, block;
};

RandomState random_state();
void seed_random(std::uint64_t seed, std::uint64_t block = 0);

}  // namespace widend
