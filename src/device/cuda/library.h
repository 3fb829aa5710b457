// NVIDIA's libraries, loaded on first use so that importing needs neither them nor their headers.
#pragma once

#include <map>
#include <mutex>

#include "device/cuda/gpu.h"

namespace widend::cuda {

class Library {
 public:
  // `out_of_memory` is the status with which its functions say so.
  Library(const char* name, const char* file, int out_of_memory)
      : name_(name), file_(file), out_of_memory_(out_of_memory) {}

  // Loads the library. The other members, and every use of a handle, need this lock.
  [[nodiscard]] std::unique_lock<std::mutex> open();

  // Calls a function that returns a status, and throws unless that is 0. The arguments' types must
  // be exactly those of its binary interface.
  template <class... Args>
  void call(Gpu& gpu, const std::string& function, Args... args) const {
    const auto address = reinterpret_cast<int (*)(Args...)>(find(function));
    run(gpu, function, [&] { return address(args...); });
  }

  // This GPU's handle, which `create` makes the first time.
  void* handle(Gpu& gpu, FunctionRef<void(void**)> create);

 private:
  void* find(const std::string& function) const;
  void run(Gpu& gpu, std::string_view function, FunctionRef<int()> body) const;

  const char *name_, *file_;
  int out_of_memory_;
  void* library_ = nullptr;
  std::map<const Gpu*, void*> handles_;
};

// The letter that names a function's float32 or float64 form.
inline const char* precision_letter(DType dtype) { return dtype == DType::float32 ? "S" : "D"; }

}  // namespace widend::cuda
