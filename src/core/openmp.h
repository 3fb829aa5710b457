// GNU's OpenMP runtime, in which PyTorch and others keep their thread count. It runs none of our
// threads, and so is not linked: a wheel would have to bring a copy, which no other library sees.
#pragma once

namespace widend {

struct OpenMp {
  int (*max_threads)();
  void (*set_threads)(int);
  int (*is_in_parallel)();
  int (*pause)(int kind);  // Null in a runtime older than OpenMP 5.
};

// Null if there was none when it was last looked for: at the start, or by `find_openmp`.
const OpenMp* openmp();

}  // namespace widend
