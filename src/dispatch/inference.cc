#include "dispatch/inference.h"

#include "core/dtype_traits.h"

namespace widend {
namespace {

void check_input_count(const OpInfo& info, index_t count) {
  const index_t most = std::ssize(info.inputs);
  if (count == most) return;
  const index_t least = most - std::ranges::count_if(info.inputs, &InputInfo::optional);
  if (count < least || (count > most && !info.variadic)) {
    fail(ErrorKind::type, "takes ", least, info.variadic || least < most ? " or more" : "",
         " arrays, not ", count);
  }
}

bool takes_dtype(const OpInfo& info, DType dtype) {
  if (is_complex(dtype)) return info.takes_complex;
  return !is_storage_dtype(dtype) || info.storage_dtypes != StorageDTypes::refused;
}

[[noreturn]] void refuse_argument(DType dtype, std::string_view name) {
  fail(ErrorKind::type, "`", name, "` is ", dtype,
       is_complex(dtype)
           ? ", but this operator works only with real numbers; see nd.real, nd.imag and nd.abs"
           : ", in which this operator cannot compute; convert it with astype");
}

[[gnu::noinline]] SpecList converted_specs(const OpInfo& info, Specs inputs) {
  SpecList specs;
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    Spec& spec = specs.emplace_back(inputs[i]);
    if (!info.input(i).sparse) spec.stype = SType::dense;
    if (info.storage_dtypes == StorageDTypes::widened) spec.dtype = carrier_dtype(spec.dtype);
  }
  return specs;
}

}  // namespace

Conversions check_signature(const OpInfo& info, Specs inputs, Specs outs) {
  check_input_count(info, std::ssize(inputs));
  Conversions conversions;
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    const Spec& input = inputs[i];
    if (input.is_dense() && !is_complex(input.dtype) && !is_storage_dtype(input.dtype)) continue;
    if (!takes_dtype(info, input.dtype)) refuse_argument(input.dtype, info.input(i).name);
    conversions.densifies |= !input.is_dense() && !info.input(i).sparse;
    conversions.widens |=
        info.storage_dtypes == StorageDTypes::widened && is_storage_dtype(input.dtype);
  }
  for (const Spec& out : outs) {
    if (!takes_dtype(info, out.dtype)) refuse_argument(out.dtype, "out");
  }
  return conversions;
}

Spec infer_one(const Operation& operation, Conversions conversions, Specs inputs, Specs outs) {
  const Spec* out = outs.empty() ? nullptr : &outs[0];
  if (!conversions.densifies && !conversions.widens) return operation.infer(inputs, out);
  return operation.infer(converted_specs(operation.info, inputs), out);
}

SpecList infer_many(const Operation& operation, Conversions conversions, Specs inputs) {
  if (!conversions.densifies && !conversions.widens) return operation.infer_many(inputs);
  return operation.infer_many(converted_specs(operation.info, inputs));
}

void check_out(const Spec& result, const Spec& out) {
  if (out.shape != result.shape) {
    fail(ErrorKind::value, "the result has shape ", result.shape, ", but `out` has shape ",
         out.shape);
  }
  if (out.dtype != result.dtype) {
    fail(ErrorKind::type, "the result is ", result.dtype, ", but `out` is ", out.dtype);
  }
}

void check_outs(const OpInfo& info, Specs results, Specs outs) {
  if (outs.empty()) return;
  if (outs.size() != results.size()) {
    fail(ErrorKind::value, "there are ", results.size(), " results, but `out` has ", outs.size(),
         " arrays");
  }
  if (info.shape_depends_on_values || info.dtype_depends_on_values) return;
  for (std::size_t i = 0; i < outs.size(); ++i) check_out(results[i], outs[i]);
}

void rethrow_from(const OpInfo& info, const Error& error) {
  const std::string_view message = error.what();
  const std::size_t start = error.names_operator ? message.find(": ") + 2 : 0;
  throw Error(error.kind, std::string(message.substr(start))).within(info.label());
}

SpecList infer(const Operation& operation, Specs inputs, Specs outs) {
  const OpInfo& info = operation.info;
  try {
    const Conversions conversions = check_signature(info, inputs, outs);
    for (const Spec& input : inputs) input.validate();
    SpecList results = info.many ? infer_many(operation, conversions, inputs)
                                 : SpecList{infer_one(operation, conversions, inputs, outs)};
    if (conversions.densifies) {
      if (const auto stype = operation.infer_storage(inputs)) results[0].stype = *stype;
    }
    for (Spec& result : results) {
      result.number.reset();
      if (!info.shape_depends_on_values) result.validate();
    }
    check_outs(info, results, outs);
    for (std::size_t i = 0; i < outs.size(); ++i) results[i] = outs[i];
    return results;
  } catch (const Error& error) {
    rethrow_from(info, error);
  }
}

}  // namespace widend
