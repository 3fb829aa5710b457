// What happens around every operator: contexts, storage types, `out`, overlap and recording.
#include "core/schema.h"
#include "core/transfer.h"

namespace widend {
namespace {

Context context_of_call(const Operation& operation, Arrays inputs, const Array& out) {
  const std::optional<Context> asked = operation.context();
  const Context context = !inputs.empty() ? inputs[0].context()
                          : asked         ? *asked
                          : out           ? out.context()
                                          : current_context();
  const auto check = [&](const Array& array, std::string_view name) {
    if (!array.context().shares_memory_with(context)) {
      fail(ErrorKind::value, "`", name, "` is on ", array.context(), ", but the call runs on ",
           context, "; move it with as_in_context");
    }
  };
  for (index_t i = 1; i < std::ssize(inputs); ++i) check(inputs[i], operation.info.input(i).name);
  if (out && !operation.info.crosses_devices) check(out, "out");
  return context;
}

void check_out(const Spec& spec, const Array& out) {
  if (out.shape() != spec.shape) {
    fail(ErrorKind::value, "the result has shape ", spec.shape, ", but `out` has shape ",
         out.shape());
  }
  if (out.dtype() != spec.dtype) {
    fail(ErrorKind::type, "the result is ", spec.dtype, ", but `out` is ", out.dtype());
  }
}

// Whether the operator needs a dense or separate copy in place of input `i`.
bool needs_stand_in(const OpInfo& info, Arrays inputs, index_t i) {
  if (!inputs[i].is_dense() && !info.input(i).sparse) return true;
  return info.mutates && i > 0 && inputs[i].overlaps(inputs[0]);
}

void check_recordable(const OpInfo& info, Arrays inputs, const Array& out) {
  if ((out && node_of(out)) ||
      (info.mutates && std::any_of(inputs.begin(), inputs.end(), node_of))) {
    fail(ErrorKind::runtime,
         "an in-place write cannot involve an array that autograd is tracking while it records; "
         "make a new array, or write under autograd.pause()");
  }
}

Array run_checked(const std::shared_ptr<const Operation>& operation, Arrays inputs,
                  const Array& out) {
  const OpInfo& info = operation->info;
  if (info.variadic ? inputs.size() < info.inputs.size() : inputs.size() != info.inputs.size()) {
    fail(ErrorKind::type, "takes ", info.inputs.size(), info.variadic ? " or more" : "",
         " arrays, not ", inputs.size());
  }
  const Context context = context_of_call(*operation, inputs, out);
  Device& device = device_of(context);
  const Pause pause;  // Operators that this one calls are not steps of their own.
  const bool recording = pause.was_recording;
  if (recording) check_recordable(info, inputs, out);

  std::vector<Array> stand_ins;
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    if (!needs_stand_in(info, inputs, i)) continue;
    if (stand_ins.empty()) stand_ins.assign(inputs.begin(), inputs.end());
    stand_ins[i] = inputs[i].is_dense() ? copy_of(inputs[i]) : to_dense(inputs[i]);
  }
  const Arrays used = stand_ins.empty() ? inputs : Arrays(stand_ins);

  std::shared_ptr<Step> step = recording ? begin_step(operation, inputs, used) : nullptr;
  Array result = operation->run(device, context, used, out);
  if (out) {
    check_out(result.spec(), out);
    assign(out, result);
    result = out;
  }
  if (step) finish_step(std::move(step), result);
  return result;
}

}  // namespace

Array output_for(const OpInfo& info, const Spec& spec, Context context, Arrays inputs,
                 const Array& out) {
  if (out) {
    check_out(spec, out);
    const auto safe = [&](const Array& input) {
      return !input.overlaps(out) || (info.elementwise && input.same_elements(out));
    };
    if (out.stype() == spec.stype && std::ranges::all_of(inputs, safe)) return out;
  }
  return spec.stype == SType::dense ? Array::uninitialized(spec.shape, spec.dtype, context)
                                    : Array::zeros(spec, context);
}

Array invoke(const std::shared_ptr<const Operation>& operation, Arrays inputs, const Array& out) {
  try {
    return run_checked(operation, inputs, out);
  } catch (const Error& error) {
    throw error.within(operation->info.label());
  }
}

}  // namespace widend
