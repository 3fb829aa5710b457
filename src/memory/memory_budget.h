// Refusing work that the host's memory cannot hold. All memory is checked against what the system
// has available. All but small blocks also count against the memory limit.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "core/storage.h"

namespace widend {

// Available memory, less what is promised and a margin for page tables and for Python.
index_t spare_memory();

// Whether `bytes` more are available. The second throws if not.
bool try_commit(index_t bytes);
void commit_host(index_t bytes);

// `count` ranges of `bytes` each; `start(i)` should ascend.
struct ScatteredWrite {
  const Storage* storage;
  index_t count, bytes;
  std::function<const std::byte*(index_t)> start;
};

// The same for the pages that all these writes add, and `more` bytes as well.
bool try_commit_writes(std::span<const ScatteredWrite> writes, index_t more);

// Readies blocks for all these writes, or throws and readies none. The new pages count against the
// limit, and a block for which there is no room spills if it can.
void commit_writes(std::span<const ScatteredWrite> writes, index_t more);

// For memory that cannot spill. `need` is empty, or words to put before the size.
[[noreturn]] void refuse_memory(const char* need, index_t bytes);

// A large block that may be unwritten yet, so that the system still counts it as available. The
// caller of each holds LockId::memory.
void promise(ByteRange block);
void forget_promise(ByteRange block);

// Counts `bytes` against the limit, if it has room for them and `commit` then agrees.
bool try_hold(index_t bytes, FunctionRef<bool()> commit);
void release_held(index_t bytes);
index_t memory_limit();

// The same for a table that gains memory bit by bit. It must leave a little of the limit, so that
// it can still be read and saved once it has been refused. The second is that refusal.
bool try_hold_growth(index_t bytes);
[[noreturn]] void refuse_growth(index_t bytes);

// Whether `bytes` more would fit now, both in the system's memory and within the limit.
bool has_room(index_t bytes);

// While one exists, the limit refuses this thread nothing. It is for a change that has made sure of
// its room, and that must not stop halfway because another thread has taken some since.
class IgnoreMemoryLimit {
 public:
  IgnoreMemoryLimit();
  IgnoreMemoryLimit(const IgnoreMemoryLimit&) = delete;
  ~IgnoreMemoryLimit();
};

bool can_spill();

// The folder for a block that could not be held. Throws, naming the setting, if there is none.
std::string spill_folder_for(index_t bytes);

}  // namespace widend
