#include "core/fair_mutex.h"

#include <algorithm>
#include <vector>

#include "widend/error.h"

namespace widend {
namespace {

thread_local std::vector<const FairMutex*> reading;

}  // namespace

bool FairMutex::is_read_here() const { return std::ranges::count(reading, this) > 0; }

void FairMutex::lock() {
  if (is_read_here()) {
    fail(ErrorKind::runtime, "cannot be changed by a signal handler that has interrupted a read");
  }
  const std::lock_guard turn(turnstile_);
  mutex_.lock();
}

void FairMutex::lock_shared() {
  const bool again = is_read_here();
  reading.push_back(this);
  if (again) return;
  const std::lock_guard turn(turnstile_);
  mutex_.lock_shared();
}

void FairMutex::unlock_shared() {
  reading.erase(std::ranges::find(reading, this));
  if (!is_read_here()) mutex_.unlock_shared();
}

}  // namespace widend
