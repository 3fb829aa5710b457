#include "ops/common/ops.h"

namespace widend {

Array call(const char* name, std::initializer_list<Array> inputs, const Array& out) {
  return invoke(find_operator(name).plain, {inputs.begin(), inputs.size()}, out);
}

}  // namespace widend
