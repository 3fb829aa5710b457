// How values appear in error messages.
#include <charconv>
#include <cstdio>

#include "widend/array.h"

namespace widend {

std::string detail::join(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) {
    part.append ? part.append(text, part.value)
                : void(text += static_cast<const char*>(part.value));
  }
  return text;
}

void detail::fail(ErrorKind kind, std::initializer_list<TextPart> parts) {
  throw Error(kind, join(parts));
}

Error Error::within(std::string_view op) const {
  return names_operator ? *this : Error(kind, cat(op, ": ", what()), true);
}

std::string to_text(double value) {
  char digits[32];
  std::string text(digits, std::to_chars(digits, digits + sizeof digits, value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string size_text(index_t bytes) {
  auto amount = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; amount >= 1024; ++prefix) amount /= 1024;
  char text[32];
  std::snprintf(text, sizeof text, "%.1f %ciB", amount, *prefix);
  return text;
}

std::string_view to_text(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float32";
    case DType::float64: return "float64";
    case DType::float16: return "float16";
    case DType::bfloat16: return "bfloat16";
    case DType::uint8: return "uint8";
    case DType::int8: return "int8";
    case DType::int32: return "int32";
    case DType::int64: return "int64";
    case DType::int16: return "int16";
    case DType::uint16: return "uint16";
    case DType::uint32: return "uint32";
    case DType::uint64: return "uint64";
    case DType::float8_e4m3fn: return "float8_e4m3fn";
    case DType::float8_e5m2: return "float8_e5m2";
    case DType::boolean: return "bool";
    case DType::complex64: return "complex64";
    case DType::complex128: return "complex128";
  }
  __builtin_unreachable();
}

std::string_view to_text(SType stype) {
  return stype == SType::dense ? "default" : stype == SType::csr ? "csr" : "row_sparse";
}

std::string to_text(const Scalar& value) {
  if (value.dtype() == DType::float64) return to_text(value.as<double>());
  return value.dtype() == DType::int64 ? to_text(value.as<index_t>())
                                       : to_text(value.as<std::uint64_t>());
}

std::string to_text(const Shape& shape) {
  std::string text = "(";
  for (index_t axis = 0; axis < shape.rank(); ++axis) text += cat(axis ? ", " : "", shape[axis]);
  return text + (shape.rank() == 1 ? ",)" : ")");
}

std::string to_text(const Context& context) {
  return cat(context.type == DeviceType::cpu ? "cpu(" : "gpu(", context.id, ")");
}

}  // namespace widend
