// A checksum of an array's bytes, on any device.
#include "ops/common/reduction.h"

namespace widend {
namespace {

// Each step is a bijection, so a change to one element always shows, and order matters.
struct Hashing : PlainTotals<Hashing, std::uint64_t> {
  WIDEND_INLINE static Accumulator start(index_t) { return 0; }
  template <class T>
  WIDEND_INLINE static Accumulator add(Accumulator total, T x) {
    return mixed(total + static_cast<std::make_unsigned_t<T>>(x));
  }
  WIDEND_INLINE static Accumulator merge(Accumulator a, Accumulator b) {
    return mixed(mixed(a) + b);
  }
  WIDEND_INLINE static Accumulator mixed(Accumulator x) {
    return (x ^ x >> 32) * 0x9e3779b97f4a7c15;
  }
};

struct HashBytes {
  static void declare(Schema<HashBytes>& op) {
    op.name("_checksum").doc("An int64 that changes if any of the array's bytes does.");
    op.input("data", "The input array.");
  }
  Spec infer(const Spec&) const { return {{1}, DType::int64}; }
  void forward(Device&, const Array& out, const Array& data) const {
    const auto hash = [](const Pass& pass) {
      pass.in.dtype() == DType::int64
          ? reduce<index_t>(Hashing(), pass.out, pass.in, pass.piece)
          : reduce<std::uint8_t>(Hashing(), pass.out, pass.in, pass.piece);
    };
    const bool in_words = (reinterpret_cast<std::uintptr_t>(data.data()) | data.bytes()) % 8 == 0;
    const Array units = in_words ? data.reinterpreted({data.bytes() / 8}, DType::int64)
                                 : data.reinterpreted({data.bytes()}, DType::uint8);
    reduce_in_passes(out, units, {1}, DType::int64, true, hash, hash);
  }
};

}  // namespace

WIDEND_REGISTER(HashBytes);

}  // namespace widend
