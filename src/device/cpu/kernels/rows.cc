// Moving whole rows between a table and a contiguous array.
#include "device/cpu/kernels/simd.h"

namespace widend::cpu::WIDEND_ISA {
namespace {

// Copies a row of kPiece bytes if kExact, and else a longer one whose last piece overlaps the one
// before it, so that odd widths need no tail loop. Each line copied asks for one of `later`: spread
// out like this, requests wait less for each other than in a burst for each row.
template <index_t kPiece, bool kExact>
WIDEND_INLINE void copy_row(std::byte* to, const std::byte* from, const std::byte* later,
                            index_t bytes) {
  const auto copy_piece = [&](index_t at) {
    constexpr index_t kStep = min(kPiece, kVectorBytes);
    for (index_t i = at; i < at + kPiece; i += kStep) {
      store(to + i, load<Vector<char, kStep>>(from + i));
    }
  };
  prefetch(later);
  copy_piece(0);
  if constexpr (!kExact) {
    for (index_t at = kLine; kPiece == kLine && at < bytes - kLine; at += kLine) {
      prefetch(later + at);
      copy_piece(at);
    }
    if (kPiece == kLine) prefetch(later + bytes - kLine);
    prefetch(later + bytes - 1);
    copy_piece(bytes - kPiece);
  }
}

// Streams whole, aligned lines.
WIDEND_INLINE void stream_lines(std::byte* to, const std::byte* from, const std::byte* later,
                                index_t bytes) {
  for (index_t at = 0; at < bytes; at += kLine) {
    prefetch(later + at);
    Bytes line[kLine / kVectorBytes];
    for (index_t i = 0; i < std::ssize(line); ++i)
      line[i] = load<Bytes>(from + at + i * kVectorBytes);
    for (index_t i = 0; i < std::ssize(line); ++i) stream(to + at + i * kVectorBytes, line[i]);
  }
}

// Calls body<kPiece, kExact>() with the widest piece that fits a row, and whether that is all.
template <index_t kPiece = kLine, class Body>
WIDEND_INLINE void with_piece(index_t row_bytes, const Body& body) {
  if (row_bytes == kPiece) {
    body.template operator()<kPiece, true>();
  } else if constexpr (kPiece > 1) {
    if (row_bytes > kPiece) return body.template operator()<kPiece, false>();
    with_piece<kPiece / 2>(row_bytes, body);
  }
}

// Calls visit(i, row i, a later row to prefetch) in order, or missing(i) for kNoRow.
template <class Visit, class Missing>
WIDEND_INLINE void walk_rows(const std::byte* table, const index_t* rows, index_t count,
                             index_t row_bytes, Visit visit, Missing missing) {
  // Prefetching cannot fault, so kNoRow needs no test there.
  const auto address = [=](index_t i) {
    return reinterpret_cast<const std::byte*>(reinterpret_cast<std::intptr_t>(table) +
                                              rows[i] * row_bytes);
  };
  const index_t ahead = rows_ahead(row_bytes);
  for (index_t i = 0; i < min(ahead, count); ++i) prefetch_row(address(i), row_bytes);
  for (index_t i = 0; i < count; ++i) {
    if (rows[i] == kNoRow) [[unlikely]] {
      missing(i);
    } else {
      visit(i, address(i), address(min(i + ahead, count - 1)));
    }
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

// Copies each row to destination(i, bytes), which is called once for each i, in order.
template <class Destination>
WIDEND_INLINE void gather_into(const std::byte* table, const index_t* rows, index_t count,
                               index_t row_bytes, Destination destination) {
  with_piece(row_bytes, [=]<index_t kPiece, bool kExact>() {
    const index_t bytes = kExact ? kPiece : row_bytes;
    walk_rows(
        table, rows, count, bytes,
        [=](index_t i, const std::byte* row, const std::byte* later) {
          copy_row<kPiece, kExact>(destination(i, bytes), row, later, bytes);
        },
        [=](index_t i) { std::memset(destination(i, bytes), 0, bytes); });
  });
}

// Streams a row that spans many lines; only its two ends are ordinary stores.
WIDEND_INLINE void stream_long_row(std::byte* to, const std::byte* from, const std::byte* later,
                                   index_t bytes) {
  const index_t head = -reinterpret_cast<std::uintptr_t>(to) % kLine;
  const index_t end = bytes - (bytes - head) % kLine;
  std::memcpy(to, from, head);
  stream_lines(to + head, from + head, later + head, end - head);
  std::memcpy(to + end, from + end, bytes - end);
}

}  // namespace

void gather(std::byte* out, const std::byte* table, const index_t* rows, index_t count,
            index_t row_bytes, bool stream) {
  if (!stream) {
    return gather_into(table, rows, count, row_bytes,
                       [=](index_t i, index_t bytes) { return out + i * bytes; });
  }
  const auto stream_rows = [=](auto copy) {
    walk_rows(
        table, rows, count, row_bytes,
        [=](index_t i, auto... row) { copy(out + i * row_bytes, row..., row_bytes); },
        [=](index_t i) { std::memset(out + i * row_bytes, 0, row_bytes); });
  };
  if ((reinterpret_cast<std::uintptr_t>(out) | row_bytes) % kLine == 0) {
    stream_rows([](auto... row) { stream_lines(row...); });
  } else if (row_bytes > LineWriter::kLargestPiece) {
    stream_rows([](auto... row) { stream_long_row(row...); });
  } else {
    LineWriter writer(out);
    gather_into(table, rows, count, row_bytes,
                [&](index_t, index_t bytes) { return writer.append(bytes); });
    writer.finish();
  }
  finish_streaming();
}

void scatter(std::byte* table, const std::byte* in, const index_t* rows, index_t count,
             index_t row_bytes) {
  with_piece(row_bytes, [=]<index_t kPiece, bool kExact>() {
    const index_t bytes = kExact ? kPiece : row_bytes;
    walk_rows(
        table, rows, count, bytes,
        [=](index_t i, const std::byte* row, const std::byte* later) {
          copy_row<kPiece, kExact>(const_cast<std::byte*>(row), in + i * bytes, later, bytes);
        },
        [](index_t) {});
  });
}

}  // namespace widend::cpu::WIDEND_ISA
