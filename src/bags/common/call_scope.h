// What surrounds each public call of the bags.
#pragma once

#include "core/threads.h"
#include "device/profiler_scope.h"

namespace widend::bags {

// Runs `work` under a name, which errors, the progress bar and the profiler show.
template <class Work>
auto with_call_scope(const char* name, Context context, Arrays inputs, const Work& work,
                     Phase phase = Phase::forward) {
  ProgressScope progress(name);
  try {
    const ProfilerScope span(phase, name, context);
    auto result = work();
    if (!span) return result;
    for (const Array& input : inputs) {
      if (input) span.add_input(input.spec());
    }
    if constexpr (std::is_same_v<decltype(result), Array>) span.add_output(result.spec());
    return result;
  } catch (const Error& error) {
    throw error.within(name);
  }
}

}  // namespace widend::bags
