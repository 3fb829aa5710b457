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

namespace detail {

// A borrowed value that has a `to_text`. Its code is compiled once for each type, and not for each
// message.
struct TextPart {
  TextPart(const char* text) : value(text) {}

  template <class T>
    requires(!std::is_convertible_v<T, const char*>)
  TextPart(const T& part) : value(&part), append(append_as<T>) {}

  template <class T>
  static void append_as(std::string& text, const void* part) {
    text += to_text(*static_cast<const T*>(part));
  }

  const void* value;
  void (*append)(std::string&, const void*) = nullptr;  // None for a C string.
};

std::string join(std::initializer_list<TextPart> parts);
[[noreturn, gnu::cold]] void fail(ErrorKind kind, std::initializer_list<TextPart> parts);

}  // namespace detail

template <class... Parts>
[[gnu::always_inline]] inline std::string cat(const Parts&... parts) {
  return detail::join({parts...});
}

template <class... Parts>
[[noreturn, gnu::always_inline]] inline void fail(ErrorKind kind, const Parts&... parts) {
  detail::fail(kind, {parts...});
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
