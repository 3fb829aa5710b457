#include <unordered_map>

#include "dispatch/schema.h"

namespace widend {
namespace {

// These two are never destroyed: other threads may call operators while the process exits.
std::vector<const OpInfo*>& operators() {
  static auto& list = *new std::vector<const OpInfo*>;
  return list;
}

auto& operations_by_name() {
  static auto& map = *new std::unordered_map<std::string_view, const OpInfo*>;
  return map;
}

}  // namespace

void detail::set_names(OpInfo& info, std::initializer_list<const char*> names) {
  info.names.assign(names.begin(), names.end());
}

void detail::set_doc(OpInfo& info, const char* doc) { info.doc = doc; }

void detail::add_sparse_names(OpInfo& info, index_t count) {
  for (index_t i = 0; i < count; ++i) info.names.push_back("sparse." + info.names[i]);
}

void detail::add_input(OpInfo& info, const char* name, const char* doc) {
  info.inputs.push_back({name, doc});
}

ParamInfo& detail::add_param(OpInfo& info, const char* name, const char* doc,
                             std::initializer_list<const char*> choices) {
  return info.params.emplace_back(
      ParamInfo{.name = name, .doc = doc, .choices = {choices.begin(), choices.end()}});
}

void ParamInfo::set(Operation& operation, const Value& value) const {
  const DType* dtype = std::get_if<DType>(&value);
  if (dtype && is_complex(*dtype) && !operation.info.takes_complex) {
    fail(ErrorKind::type, "is ", *dtype, ", but this operator works only with real numbers");
  }
  if (dtype && is_storage_dtype(*dtype) && operation.info.storage_dtypes != StorageDTypes::taken) {
    fail(ErrorKind::type, "is ", *dtype,
         ", in which this operator cannot compute; convert its result with astype");
  }
  store(operation.parameters() + offset, value);
}

std::string_view OpInfo::label() const {
  return std::string_view(names[0]).substr(names[0].starts_with('_'));
}

OpInfo& detail::new_info() { return *new OpInfo; }

const OpInfo& detail::finish(OpInfo& info, const Methods& methods, const void* defaults) {
  info.many = methods.compute_many != nullptr;
  info.plain = make_operation(info, methods, defaults);
  // A gradient that reads no values is the same everywhere.
  const bool reads = info.keeps_output || std::ranges::any_of(info.inputs, &InputInfo::kept);
  if (!reads && info.second_order == SecondOrder::none) info.second_order = SecondOrder::linear;
  if (info.shape_depends_on_values) {
    info.doc +=
        "\n\nThe result's shape depends on the inputs' values, so it cannot be inferred from their "
        "shapes.";
  }
  if (info.dtype_depends_on_values) {
    info.doc += "\n\nThe result's dtype may depend on the inputs' values.";
  }
  return info;
}

void add_operator(const OpInfo& info) {
  operators().push_back(&info);
  operations_by_name()[info.names[0]] = &info;
}

const OpInfo& find_operator(std::string_view name) {
  const auto found = operations_by_name().find(name);
  if (found == operations_by_name().end()) fail(ErrorKind::value, "there is no operator ", name);
  return *found->second;
}

const std::vector<const OpInfo*>& all_operators() { return operators(); }

}  // namespace widend
