#include "core/random_stream.h"

#include <pthread.h>

#include <optional>
#include <random>
#include <utility>

#include "core/threads.h"
#include "widend/runtime.h"

namespace widend {
namespace {

std::optional<RandomStream> stream;
thread_local PrivateStream* private_stream = nullptr;
index_t forks_at_start = 0;  // The fork_count() when the stream was at its first block.

// A child's seed follows from its parent's position in the stream and the number of its older
// siblings. No draw takes the further block that is used here.
void branch_in_child() {
  if (!stream) return;
  const RandomStream siblings{stream->block(0, ~std::uint32_t{0}).pair(0), 0};
  stream = {siblings[fork_count() - std::exchange(forks_at_start, fork_count())].pair(0), 0};
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, branch_in_child);

}  // namespace

RandomState random_state() {
  const RandomStream next = reserve_random(0);
  return {next.seed, next.first};
}

void seed_random(std::uint64_t seed, std::uint64_t block) {
  const auto guard = lock(LockId::random_stream);
  stream = {seed, block};
  if (block == 0) forks_at_start = fork_count();
}

PrivateStream::PrivateStream(RandomStream start)
    : next(start), outer_(std::exchange(private_stream, this)) {}

PrivateStream::~PrivateStream() { private_stream = outer_; }

RandomStream reserve_random(index_t blocks) {
  if (private_stream) {
    RandomStream& own = private_stream->next;
    return {own.seed, std::exchange(own.first, own.first + blocks)};
  }
  const auto guard = lock(LockId::random_stream);
  if (!stream) {
    std::random_device entropy;
    stream = {std::uint64_t{entropy()} << 32 | entropy(), 0};
  }
  const RandomStream reserved = *stream;
  stream->first += blocks;
  return reserved;
}

}  // namespace widend
