// Errors, the text that goes into them, and checked size arithmetic.
#pragma once

#include <concepts>
#include <stdexcept>
#include <string>
#include <string_view>

#include "widend/base.h"

namespace widend {

enum class ErrorKind {
  runtime,
  value,
  type,
  index,
  memory,
  file,
  disk_full,  // Neither memory nor the spill folder has room.
  host,       // A hook of the host program asked to stop; the host holds the reason.
};

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message, bool names_operator = false)
      : std::runtime_error(message), kind(kind), names_operator(names_operator) {}

  // This error with the operator's name in front, unless it has one already.
  Error within(std::string_view op) const;

  ErrorKind kind;
  bool names_operator;
};

inline std::string_view to_text(std::string_view text) { return text; }
std::string to_text(double value);
std::string to_text(std::integral auto value) { return std::to_string(value); }

// A size as people read it, such as "16.0 GiB".
std::string size_text(index_t bytes);

template <class... Parts>
std::string cat(const Parts&... parts) {
  std::string text;
  ((text += to_text(parts)), ...);
  return text;
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, cat(parts...));
}

inline index_t checked_mul(index_t a, index_t b) {
  index_t product;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(ErrorKind::value, "the size ", a, " x ", b, " does not fit in 64 bits");
  }
  return product;
}

inline index_t checked_add(index_t a, index_t b) {
  index_t sum;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail(ErrorKind::value, "the size ", a, " + ", b, " does not fit in 64 bits");
  }
  return sum;
}

}  // namespace widend
