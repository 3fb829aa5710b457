// Calling another file's operator with parameters, which are given by name.
#pragma once

#include <algorithm>

#include "widend/registry.h"

namespace widend {

struct Setting {
  std::string_view name;
  Value value;  // Of the alternative that the parameter's kind takes.
};

inline std::shared_ptr<const Operation> configured(std::string_view name,
                                                   std::initializer_list<Setting> settings) {
  const OpInfo& info = find_operator(name);
  const std::shared_ptr<Operation> operation = info.create();
  for (const Setting& setting : settings) {
    const auto param = std::ranges::find(info.params, setting.name, &ParamInfo::name);
    if (param == info.params.end()) {
      fail(ErrorKind::runtime, name, " has no parameter `", setting.name, "`");
    }
    param->set(*operation, setting.value);
  }
  return operation;
}

inline Array call(std::string_view name, const Array& input,
                  std::initializer_list<Setting> settings, const Array& out = {}) {
  return invoke(configured(name, settings), {&input, 1}, out);
}

// For a composite operator, whose inputs arrive in their own storage types. It records itself.
inline Array dense_form(const Array& array) {
  if (array.is_dense()) return array;
  return call("cast_storage", array, {{"stype", static_cast<index_t>(SType::dense)}});
}

}  // namespace widend
