// Whether the backward pass that this thread is making ends by running its fused optimizers.
#pragma once

#include <utility>

namespace widend {

// `backward` does, and `grad` does not. Passes may be nested, through a Function.
class UpdateMode {
 public:
  explicit UpdateMode(bool updates) : outer_(std::exchange(updates_, updates)) {}
  UpdateMode(const UpdateMode&) = delete;
  ~UpdateMode() { updates_ = outer_; }

  static bool updates() { return updates_; }

 private:
  static inline thread_local bool updates_ = true;
  const bool outer_;
};

}  // namespace widend
