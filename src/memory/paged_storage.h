// Blocks whose pages the system supplies as they are touched: lazy zeros, spilled arrays and the
// user's files. One kind may turn into another in place, so pointers into a block stay valid.
#pragma once

#include <map>
#include <memory>

#include "memory/pending_fill.h"
#include "memory/spill_file.h"
#include "memory/written_pages.h"

namespace widend {

// What is behind the pages. Writing to the first two takes memory.
enum class Backing { zeros, private_file, read_only_file, shared_file, spill_file };

class PagedStorage : public Storage {
 public:
  // Zeros, whose data starts `skip` bytes into the pages.
  explicit PagedStorage(index_t bytes, index_t skip = 0);
  ~PagedStorage() override;

  // Null for other kinds of storage.
  static PagedStorage* behind(const Storage& storage);

  bool is_read_only() const override { return backing_ == Backing::read_only_file; }
  bool is_on_disk() const override { return backing_ != Backing::zeros && !filled_; }
  index_t lazy_bytes() const override { return is_lazy() ? pages_.bytes : 0; }
  void fill(index_t count, index_t bytes, RangeStarts start) override;
  void will_write(ByteRange range) override;
  void will_write_scattered(index_t count, index_t bytes, RangeStarts start) override;
  void will_read(ByteRange range) override;
  void will_read_scattered(index_t count, index_t bytes, RangeStarts place) override;
  bool discard(ByteRange range) override;
  void flush() override;

  // ---- Pending fills ----

  // Whether an array is all of the block, and none of that is a file of the user's.
  bool is_all_of(const Array& array) const { return array.bytes() == bytes_ && !is_file_backed(); }

  // Each gives nothing if no fill is pending.
  std::shared_ptr<const Fill> fill_in_use() const;
  std::optional<LazyContents> pending_contents() const;

  // See set_lazy_contents.
  void replace_contents(const LazyContents& contents, index_t element, RangeValues values);

  // ---- The steps of commit_writes ----

  // Notes that this thread writes to the block, and counts what that adds.
  WrittenPages::Growth announce(const ScatteredWrite& write);
  void add(const WrittenPages::Growth& growth);

  // Spills, unless another thread or library may be in the middle of a write, which would be lost.
  bool try_spill();

  // Moves the contents to a new spill file, if `may_move` agrees once they are there. Of threads
  // that race to, the first one wins.
  bool spill(bool has_contents, FunctionRef<bool()> may_move);

  // ---- Finding what is not zero ----

  // Between these two, another library may write to `range` unannounced.
  void begin_loan(ByteRange range);
  void end_loan() { --loans_; }

  // Whether the block knows of stretches that are zero without reading them.
  virtual bool has_holes() const { return backing_ == Backing::zeros && !filled_; }

  // Visits ascending parts of `range`, outside of which all is zero.
  void for_each_filled(ByteRange range, FunctionRef<void(ByteRange)> visit);

 protected:
  // Visits the pages whose backing may not be zero, if the block has holes.
  virtual void for_each_backed(FunctionRef<void(ByteRange)>) const {}

  bool remap(Backing backing, int file, index_t offset);
  bool is_file_backed() const { return backing_ != Backing::zeros && !spilled_; }

  const ByteRange pages_;
  std::atomic<bool> tells_residence_ = false;

 private:
  std::byte* start() const { return const_cast<std::byte*>(pages_.start); }
  bool is_lazy() const { return backing_ <= Backing::private_file && !filled_; }
  static const void* this_thread();
  void begin_write();
  bool give_back(ByteRange range);
  bool unspill();
  void forget_spill();
  void give_back_zeros(ByteRange range);

  static void watch_forks();
  void stop_writing_to_file(bool in_child);

  struct Pending;
  std::shared_ptr<Pending> pending() const;
  void set_pending(std::shared_ptr<Pending> pending);

  const index_t bytes_;
  std::shared_ptr<Pending> pending_;  // Guarded by LockId::fills.
  WrittenPages written_;
  std::atomic<Backing> backing_ = Backing::zeros;
  std::atomic<bool> filled_ = false;  // Whether it is all in memory.
  std::atomic<bool> spilled_ = false;
  std::atomic<bool> child_reads_file_ = false;  // Although this process's writes still reach it.
  std::atomic<const void*> writer_ = nullptr;   // The one thread that has written, or `this`.
  std::atomic<index_t> loans_ = 0;

  // Guarded by LockId::memory.
  std::unique_ptr<SpillFile> spill_;
  std::map<index_t, index_t> lent_;  // The first and last offsets of all loans so far, disjoint.
};

std::shared_ptr<Storage> lazy_zeros(index_t bytes);

// Throws if there is no spill folder, or no room in it.
std::shared_ptr<Storage> spilled_block(index_t bytes);

// A part of a block, with a version of its own.
class WindowStorage final : public Storage {
 public:
  WindowStorage(std::shared_ptr<Storage> whole, index_t offset);

  bool is_read_only() const override { return whole->is_read_only(); }
  bool is_on_disk() const override { return whole->is_on_disk(); }
  index_t lazy_bytes() const override { return whole->lazy_bytes(); }
  void will_write(ByteRange range) override { whole->will_write(range); }
  void will_write_scattered(index_t count, index_t bytes, RangeStarts start) override {
    whole->will_write_scattered(count, bytes, start);
  }
  void will_read(ByteRange range) override { whole->will_read(range); }
  void will_read_scattered(index_t count, index_t bytes, RangeStarts start) override {
    whole->will_read_scattered(count, bytes, start);
  }
  void flush() override { whole->flush(); }

  const std::shared_ptr<Storage> whole;
};

}  // namespace widend
