// For samplers that draw each element by itself: its first few numbers, which are mostly all that
// it needs, are made ahead in vectors.
#pragma once

#include "core/function_ref.h"
#include "core/random_stream.h"
#include "device/device.h"

namespace widend {

// Within (0, 1).
WIDEND_INLINE double open_unit(std::uint64_t bits) {
  return bits_as<double>(bits >> 12 | 1023ull << 52) - (1 - 0x1p-53);
}

// Element i of a batch is element first + i of the result, and has position i of `stream`.
struct FirstDraws {
  RandomStream stream;
  index_t first, count;
  const double *uniforms, *normals;  // Two and one for each element, or null.
};

// The size of a batch, of `count` in all.
index_t first_draws_at_once(const Device& device, index_t count);

// Reserves `count` positions of the stream, and makes their first draws a batch at a time.
void with_first_draws(Context context, index_t count, bool uniforms, bool normals,
                      FunctionRef<void(const FirstDraws&)> body);

}  // namespace widend
