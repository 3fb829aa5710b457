#include "core/schema.h"

namespace widend {
namespace {

std::vector<const OpInfo*>& operators() {
  static std::vector<const OpInfo*> list;
  return list;
}

}  // namespace

std::string_view OpInfo::label() const {
  return std::string_view(names[0]).substr(names[0].starts_with('_'));
}

void add_operator(const OpInfo& info) { operators().push_back(&info); }

const std::vector<const OpInfo*>& all_operators() { return operators(); }

}  // namespace widend
