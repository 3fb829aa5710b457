// Moving whole rows between a table and a contiguous array.
#include "cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// Copies `bytes` in pieces of kPiece <= bytes. The last piece overlaps the one before it, so odd
// widths need no tail loop.
template <index_t kPiece, bool kSingle>
WIDEND_INLINE void copy_row(std::byte* to, const std::byte* from, index_t bytes) {
  if constexpr (kSingle) {
    std::memcpy(to, from, kPiece);
  } else if constexpr (kPiece < kVectorBytes) {
    std::memcpy(to, from, kPiece);
    std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
  } else {
    for (index_t at = 0; at < bytes - kPiece; at += kPiece) store(to + at, load<Bytes>(from + at));
    store(to + bytes - kPiece, load<Bytes>(from + bytes - kPiece));
  }
}

// Calls body<kPiece, kSingle>() with the widest piece that fits a row, and whether that is all.
template <index_t kPiece = kVectorBytes, class Body>
WIDEND_INLINE void with_piece(index_t row_bytes, const Body& body) {
  if (row_bytes == kPiece) {
    body.template operator()<kPiece, true>();
  } else if constexpr (kPiece > 1) {
    if (row_bytes > kPiece) return body.template operator()<kPiece, false>();
    with_piece<kPiece / 2>(row_bytes, body);
  }
}

// Calls visit(i, start of row i) in order, with later rows already on their way from memory.
template <bool kOneLine, class Visit>
WIDEND_INLINE void walk_rows(const std::byte* table, const index_t* rows, index_t count,
                             index_t row_bytes, const Visit& visit) {
  const auto fetch = [&](index_t i) {
    const std::byte* row = table + greater(rows[i], 0) * row_bytes;
    kOneLine ? __builtin_prefetch(row) : prefetch_row(row, row_bytes);
  };
  const index_t ahead = lesser(count, rows_ahead(row_bytes));
  for (index_t i = 0; i < ahead; ++i) fetch(i);
  for (index_t i = 0; i < count; ++i) {
    if (i + ahead < count) fetch(i + ahead);
    visit(i, rows[i] * row_bytes);
  }
}

// Collects pieces of any size and streams them out as whole lines. A line written partly by
// streaming stores and partly by ordinary ones would cost more than either.
class LineWriter {
 public:
  static constexpr index_t kLargestPiece = 2048;

  explicit LineWriter(std::byte* out)
      : skip_(reinterpret_cast<std::uintptr_t>(out) % kLine), used_(skip_), line_(out - skip_) {}

  // Where to put the next `bytes`.
  WIDEND_INLINE std::byte* append(index_t bytes) {
    if (used_ >= kFlushFrom) flush();
    used_ += bytes;
    return buffer_ + used_ - bytes;
  }

  void finish() {
    if (used_ >= kLine) flush();
    std::memcpy(line_ + skip_, buffer_ + skip_, used_ - skip_);
  }

 private:
  static constexpr index_t kFlushFrom = 512;

  WIDEND_INLINE void flush() {
    const index_t whole = used_ / kLine * kLine;
    index_t at = 0;
    if (skip_) {  // The first line begins in someone else's output.
      std::memcpy(line_ + skip_, buffer_ + skip_, kLine - skip_);
      at = kLine;
      skip_ = 0;
    }
    for (; at < whole; at += kVectorBytes) stream(line_ + at, load<Bytes>(buffer_ + at));
    std::memcpy(buffer_, buffer_ + whole, kLine);
    line_ += whole;
    used_ -= whole;
  }

  alignas(kLine) std::byte buffer_[kFlushFrom + kLargestPiece + kLine];
  index_t skip_;
  index_t used_;
  std::byte* line_;
};

// Copies each row to place(i), which is called once for each i, in order.
template <class Place>
WIDEND_INLINE void gather_into(const std::byte* table, const index_t* rows, index_t count,
                               index_t row_bytes, const Place& place) {
  with_piece(row_bytes, [&]<index_t kPiece, bool kSingle>() {
    const index_t bytes = kSingle ? kPiece : row_bytes;
    walk_rows<kSingle>(table, rows, count, bytes, [&](index_t i, index_t offset) {
      std::byte* to = place(bytes, i);
      if (offset < 0) [[unlikely]] {
        std::memset(to, 0, bytes);
      } else {
        copy_row<kPiece, kSingle>(to, table + offset, bytes);
      }
    });
  });
}

// Streams one row that spans many lines; only its two ends are ordinary stores.
WIDEND_INLINE void stream_long_row(std::byte* to, const std::byte* from, index_t bytes) {
  const index_t head = -reinterpret_cast<std::uintptr_t>(to) % kLine;
  const index_t end = bytes - (bytes - head) % kLine;
  if (head) std::memcpy(to, from, head);
  for (index_t at = head; at < end; at += kVectorBytes) stream(to + at, load<Bytes>(from + at));
  if (end < bytes) std::memcpy(to + end, from + end, bytes - end);
}

}  // namespace

void gather(std::byte* out, const std::byte* table, const index_t* rows, index_t count,
            index_t row_bytes, bool stream) {
  if (!stream) {
    return gather_into(table, rows, count, row_bytes,
                       [=](index_t bytes, index_t i) { return out + i * bytes; });
  }
  const bool whole_lines = (reinterpret_cast<std::uintptr_t>(out) | row_bytes) % kLine == 0;
  if (whole_lines || row_bytes > LineWriter::kLargestPiece) {
    walk_rows<false>(table, rows, count, row_bytes, [&](index_t i, index_t offset) {
      if (offset < 0) [[unlikely]] {
        std::memset(out + i * row_bytes, 0, row_bytes);
      } else {
        stream_long_row(out + i * row_bytes, table + offset, row_bytes);
      }
    });
  } else {
    LineWriter writer(out);
    gather_into(table, rows, count, row_bytes,
                [&](index_t bytes, index_t) { return writer.append(bytes); });
    writer.finish();
  }
  finish_streaming();
}

void scatter(std::byte* table, const std::byte* in, const index_t* rows, index_t count,
             index_t row_bytes) {
  with_piece(row_bytes, [&]<index_t kPiece, bool kSingle>() {
    const index_t bytes = kSingle ? kPiece : row_bytes;
    walk_rows<kSingle>(table, rows, count, bytes, [&](index_t i, index_t offset) {
      copy_row<kPiece, kSingle>(table + offset, in + i * bytes, bytes);
    });
  });
}

}  // namespace widend::cpu::WIDEND_ISA
