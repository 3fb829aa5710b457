// Where the CPU's arrays live: in memory up to a limit, in spill files, or in the user's files.
// docs/large-tensors.md gives the rules.
#pragma once

#include <string>

#include "widend/array.h"

namespace widend {

struct StorageSettings {
  index_t memory_limit = -1;  // In bytes. If negative, 80% of the available memory.
  std::string spill_dir;      // If empty, what would pass the limit is refused.
};

// Affects only later allocations. Throws, changing nothing, if no file can be made in the folder.
void configure_storage(const StorageSettings& settings);

struct StorageUse {
  index_t memory_limit;
  index_t held;     // What counts against the limit.
  index_t spilled;  // In this process's spill files.
  std::string spill_dir;
};

StorageUse storage_use();

enum class FileAccess { read_only, read_write, copy_on_write };

// An array on an open file's bytes from `offset` on, which must be aligned for the dtype. The file
// may then be closed. With read_write, the caller should have reserved its disk space.
Array map_file(int file, index_t offset, const Shape& shape, DType dtype, FileAccess access);

// An array on some of the bytes of one from `map_file`. It shares that one's mapping, of which a
// process may have only so many, but autograd sees it as an array of its own.
Array map_within(const Array& mapped, index_t offset, const Shape& shape, DType dtype);

// Whether an array of this process is mapped read_write on the file with these numbers from `stat`.
bool is_mapped_for_writing(std::uint64_t device, std::uint64_t inode);

// Waits until what was written to an array that is mapped read_write is on the disk.
void flush(const Array& array);

// ---- Lazy arrays, at the cost of what was written to them ----

// An int64 matrix of ascending (first, last) offsets, outside of which every byte is zero. There is
// none unless the array is large and lazy, or maps a file that is mostly holes.
Array nonzero_runs(const Array& array);

// Writes bytes into a part of a dense CPU array that has zeros, and leaves out pages that stay so.
void write_nonzero(const Array& zeros, index_t offset, const void* from, index_t bytes);

// A copy that is as lazy, or no array where `nonzero_runs` gives none.
Array lazy_copy(const Array& array);

}  // namespace widend
