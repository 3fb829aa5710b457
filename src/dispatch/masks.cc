#include "dispatch/masks.h"

#include "core/storage.h"

namespace widend {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// The bytes of an array within its storage. A sparse array counts as empty.
std::pair<index_t, index_t> byte_range(const Array& array) {
  if (!array.is_dense()) return {};
  const index_t first = array.address() - array.storage().data;
  return {first, first + array.bytes()};
}

bool lies_in_mask(const Array& array, index_t version) {
  const auto& mask = array.storage().mask;
  if (mask.version != version) return false;
  const auto [first, last] = byte_range(array);
  return first >= mask.first && last <= mask.last;
}

}  // namespace

bool is_mask(const Array& array) {
  return array.dtype() == DType::boolean || lies_in_mask(array, array.version());
}

void mark_as_mask(const Array& part, index_t version) {
  auto& mask = part.storage().mask;
  if (!lies_in_mask(part, version)) {
    const auto [first, last] = byte_range(part);
    mask.first.store(first, kRelaxed);
    mask.last.store(last, kRelaxed);
  }
  mask.version.store(part.version(), kRelaxed);
}

void mark_as_mask(const Array& array) { mark_as_mask(array, array.version()); }

bool sums_masks(const OpInfo& info, Arrays inputs) {
  if (info.gives_mask != GivesMask::doubtful_if_all_are) return false;
  const auto counts = [](const Array& x) { return is_mask(x) || is_sum_of_masks(x); };
  return counts(inputs[1]) && (counts(inputs[0]) || inputs[0].spec().number);
}

void mark_as_sum_of_masks(const Array& array) {
  array.storage().mask.sum_version.store(array.version(), kRelaxed);
}

bool is_sum_of_masks(const Array& array) {
  return array.storage().mask.sum_version.load(kRelaxed) == array.version();
}

bool gives_mask(const OpInfo& info, Arrays inputs) {
  switch (info.gives_mask) {
    case GivesMask::never:
    case GivesMask::doubtful_if_all_are: return false;
    case GivesMask::always: return true;
    case GivesMask::if_first_is: return !inputs.empty() && is_mask(inputs[0]);
    case GivesMask::if_all_are: return std::ranges::all_of(inputs, is_mask);
  }
  __builtin_unreachable();
}

}  // namespace widend
