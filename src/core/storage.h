// A block of one device's memory, shared by an array and its views.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

#include "core/function_ref.h"
#include "widend/base.h"

namespace widend {

class Array;
struct Checksum;

struct ByteRange {
  const std::byte* start;
  index_t bytes;
};

using RangeStarts = FunctionRef<const std::byte*(index_t)>;

// This base owns nothing and has every page. Lazy storage overrides the notices below, each
// of which throws if the access would need more memory than is available.
class Storage {
 public:
  explicit Storage(std::byte* data) : data(data) {}
  Storage(const Storage&) = delete;
  virtual ~Storage() = default;

  virtual bool is_read_only() const { return false; }

  // Whether another library, or a file, has these bytes too.
  virtual bool is_shared() const { return in_file.has_value(); }

  // Whether touching a page may have to wait for a disk.
  virtual bool is_on_disk() const { return false; }

  // The most memory that writes could still add.
  virtual index_t lazy_bytes() const { return 0; }

  // Gives `count` ranges of `bytes` each their first values, where a fill is pending. They may have
  // any order. See memory/pending_fill.h.
  virtual void fill(index_t /*count*/, index_t /*bytes*/, RangeStarts /*start*/) {}

  // All of `range` is about to be written.
  virtual void will_write(ByteRange) {}

  // `count` ranges of `bytes` each are about to be written; `start(i)` should ascend.
  virtual void will_write_scattered(index_t /*count*/, index_t /*bytes*/, RangeStarts /*start*/) {}

  // All of `range` is about to be read.
  virtual void will_read(ByteRange) {}

  // `count` ranges of `bytes` each are about to be read, in any order.
  virtual void will_read_scattered(index_t /*count*/, index_t /*bytes*/, RangeStarts /*start*/) {}

  // Zeroes `range` by giving its pages back, or returns false if writing zeros is the better way.
  virtual bool discard(ByteRange) { return false; }

  virtual void flush() {}

  // Two threads writing at once may count as one write, which is all that autograd needs.
  void count_write() { version_.store(version() + 1, std::memory_order_relaxed); }
  index_t version() const { return version_.load(std::memory_order_relaxed); }

  std::byte* const data;

  // Where `data` is in a file of the user's, which other blocks may map too.
  struct FileOffset {
    std::pair<std::uint64_t, std::uint64_t> file;
    index_t offset;
  };
  std::optional<FileOffset> in_file;

  // If it holds a copy of one element of an array: that element, which its writes must reach.
  const Array* original = nullptr;

  // While the storage has `version`, these bytes hold a mask. At `sum_version`, a sum of masks.
  struct {
    std::atomic<index_t> version = -1, first = 0, last = 0, sum_version = -1;
  } mask;

  // For autograd/external_writes.h: how many other libraries can write here, the last version that
  // autograd kept a value of, and what that value summed to when it was first lent.
  std::atomic<index_t> loans = 0, kept_version = -1;
  std::shared_ptr<Checksum> checksum;

  std::atomic<index_t> loans_ever = 0;

  // Whether another library may ever have queued work on these bytes.
  std::atomic<bool> was_lent = false;

  // Whether an array with another Storage has ever had these bytes. Its loans are not counted here.
  std::atomic<bool> was_aliased = false;

  bool may_be_pending = false;
  std::atomic<index_t> pending_fill = 0;  // A number that no other fill has, or 0 for none.

 private:
  std::atomic<index_t> version_ = 0;
};

// For a smaller range, writing zeros costs less than faulting its pages in again.
constexpr index_t kDiscardedFrom = 32 * kMiB;

enum class Contents { uninitialized, zeros };

}  // namespace widend
