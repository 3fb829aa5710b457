#include "core/random_stream.h"

#include <optional>
#include <random>

#include "core/threads.h"
#include "widend/runtime.h"

namespace widend {
namespace {

std::optional<RandomStream> stream;

}  // namespace

RandomPlace random_place() {
  const RandomStream next = reserve_random(0);
  return {next.seed, next.first};
}

void seed_random(std::uint64_t seed, std::uint64_t block) {
  const auto guard = lock(Guarded::random_stream);
  stream = {seed, block};
}

RandomStream reserve_random(index_t blocks) {
  const auto guard = lock(Guarded::random_stream);
  if (!stream) {
    std::random_device entropy;
    stream = {std::uint64_t{entropy()} << 32 | entropy(), 0};
  }
  const RandomStream reserved = *stream;
  stream->first += blocks;
  return reserved;
}

}  // namespace widend
