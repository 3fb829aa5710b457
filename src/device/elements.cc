#include "device/elements.h"

namespace widend::elements::compiled {

template <class To>
To load(DType dtype, const void* data, index_t i) {
  return elements::load<To>(dtype, data, i);
}

index_t load_id(DType dtype, const void* data, index_t i) {
  return elements::load_id(dtype, data, i);
}

template <class From>
void store(DType dtype, void* data, index_t i, From value) {
  elements::store(dtype, data, i, value);
}

template double load(DType, const void*, index_t);
template index_t load(DType, const void*, index_t);
template void store(DType, void*, index_t, double);
template void store(DType, void*, index_t, index_t);

}  // namespace widend::elements::compiled
