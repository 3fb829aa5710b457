// Work that several processes do together. The host program lends the transport.
#pragma once

#include <string>
#include <vector>

#include "widend/array.h"

namespace widend {

// Process i's parcel is elements [starts[i], starts[i + 1]) of a flat array on any device.
struct MessageBuffer {
  Array values;
  std::vector<index_t> starts;
};

// All processes make the same calls in the same order, naming the same `step`. A call throws on all
// of them if they do not, or if one has reported a failure in its place.
class Communicator {
 public:
  Communicator(index_t rank, index_t count) : rank(rank), count(count) {}
  virtual ~Communicator() = default;

  // How many meetings there have been. It is the same for all, so it can name what they just made.
  virtual index_t sequence_number() = 0;

  // Returns the greatest `value`.
  virtual index_t agree(const std::string& step, index_t value = 0) = 0;

  virtual void all_to_all(const std::string& step, const MessageBuffer& sent,
                          const MessageBuffer& received) = 0;

  // Replaces an array by the sum of all processes' arrays, with the same bits in each.
  virtual void all_reduce(const std::string& step, const Array& values) = 0;

  // The first tells the others of the exception being handled, unless they know, and does not wait.
  // The second waits until they have heard.
  virtual void report() noexcept = 0;
  virtual void wait_for_report() noexcept = 0;

  const index_t rank, count;
};

}  // namespace widend
