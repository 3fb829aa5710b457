// What happens around every operator: contexts, storage types, `out`, overlap and recording.
#include "core/schema.h"
#include "core/span.h"
#include "core/threads.h"
#include "core/transfer.h"

namespace widend {
namespace {

Context context_of_call(const Operation& operation, Arrays inputs, Arrays outs) {
  const std::optional<Context> asked = operation.context();
  const Context context = !inputs.empty() ? inputs[0].context()
                          : asked         ? *asked
                          : !outs.empty() ? outs[0].context()
                                          : current_context();
  const auto check = [&](const Array& array, std::string_view name) {
    if (!array.context().shares_memory_with(context)) {
      fail(ErrorKind::value, "`", name, "` is on ", array.context(), ", but the call runs on ",
           context, "; move it with as_in_context");
    }
  };
  for (index_t i = 1; i < std::ssize(inputs); ++i) check(inputs[i], operation.info.input(i).name);
  for (const Array& out : outs) {
    if (!operation.info.crosses_devices) check(out, "out");
  }
  return context;
}

Arrays checked_count(const OpInfo& info, Arrays inputs) {
  const index_t count = std::ssize(inputs), most = std::ssize(info.inputs);
  const index_t least = most - std::ranges::count_if(info.inputs, &InputInfo::optional);
  if (count < least || (count > most && !info.variadic)) {
    fail(ErrorKind::type, "takes ", least, info.variadic || least < most ? " or more" : "",
         " arrays, not ", count);
  }
  return inputs;
}

void check_real(const OpInfo& info, Arrays inputs, Arrays outs) {
  const auto check = [](const Array& array, std::string_view name) {
    if (!is_complex(array.dtype())) return;
    fail(ErrorKind::type, "`", name, "` is ", array.dtype(),
         ", but this operator works only with real numbers; see nd.real, nd.imag and nd.abs");
  };
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    if (is_complex(inputs[i].dtype())) check(inputs[i], info.input(i).name);
  }
  for (const Array& out : outs) check(out, "out");
}

void check_recordable(const OpInfo& info, Arrays inputs, Arrays outs) {
  if (std::any_of(outs.begin(), outs.end(), node_of) || (info.mutates && node_of(inputs[0]))) {
    fail(ErrorKind::runtime,
         "an in-place write cannot change an array that autograd is tracking while it records; "
         "make a new array, or write under autograd.pause()");
  }
}

bool has_unwanted_sparse(const OpInfo& info, Arrays inputs) {
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    if (!inputs[i].is_dense() && !info.input(i).sparse) return true;
  }
  return false;
}

// The inputs, with dense or separate copies where the operator needs them.
ArrayList stand_ins(const OpInfo& info, Arrays inputs) {
  ArrayList used(inputs.begin(), inputs.end());
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    if (!info.input(i).sparse) used[i] = dense_stand_in(used[i], info.input(i).name);
    if (info.mutates && i > 0 && used[i].overlaps(used[0])) used[i] = copy_of(used[i]);
  }
  return used;
}

void deliver(const OpInfo& info, const Array& out, const Array& result, bool recording) {
  if (info.composite && recording) {
    if (!out.same_elements(result)) call("identity", {result}, out);
  } else if (out.stype() == SType::csr && result.stype() != SType::csr) {
    assign(out, call("_to_csr", {result.detached()}));
  } else {
    assign(out, result);
  }
}

// One call, from its checks to its record.
class Invocation {
 public:
  Invocation(const std::shared_ptr<const Operation>& operation, Arrays inputs, Arrays outs)
      : info_(operation->info),
        name_(info_.label().data()),
        activity_(name_),
        context_(context_of_call(*operation, checked_count(info_, inputs), outs)),
        span_(Phase::forward, name_, context_) {
    if (!info_.takes_complex) check_real(info_, inputs, outs);
    if (span_) {
      for (const Array& input : inputs) span_.add_input(input.spec());
    }
    if (!pause_.was_recording) return;
    check_recordable(info_, inputs, outs);
    if (info_.composite) {
      set_recording(true);
    } else {
      step_ = begin_step(operation, inputs);
    }
  }

  Context context() const { return context_; }
  Device& device() const { return device_of(context_); }

  // Moves the results into `outs`, if there are any, and records them.
  void finish(Arrays results, Arrays outs) {
    if (!outs.empty() && outs.size() != results.size()) {
      fail(ErrorKind::value, "there are ", results.size(), " results, but `out` has ", outs.size(),
           " arrays");
    }
    for (std::size_t i = 0; i < outs.size(); ++i) check_out(results[i].spec(), outs[i]);
    // One that cannot be written must be refused before any other is.
    for (std::size_t i = 0; outs.size() > 1 && i < outs.size(); ++i) {
      if (outs[i].is_dense() && !outs[i].same_elements(results[i])) outs[i].writable();
    }
    for (std::size_t i = 0; i < outs.size(); ++i) {
      deliver(info_, outs[i], results[i], pause_.was_recording);
    }
    if (span_) {
      for (const Array& result : results) span_.add_output(result.spec());
    }
    if (step_) finish_step(std::move(step_), outs.empty() ? results : outs);
  }

 private:
  const OpInfo& info_;
  const char* const name_;
  Activity activity_;
  const Pause pause_;  // Operators that this one calls are not steps of their own.
  const Context context_;
  const Span span_;
  std::shared_ptr<Step> step_;
};

Array run_one(const std::shared_ptr<const Operation>& operation, Arrays inputs, const Array& out) {
  const OpInfo& info = operation->info;
  const Arrays outs(&out, out ? 1 : 0);
  Invocation call(operation, inputs, outs);
  const bool sparse = !info.composite && has_unwanted_sparse(info, inputs);
  Array result = sparse ? operation->run_sparse(inputs) : Array();
  if (!result) {
    result = sparse || info.mutates
                 ? operation->run(call.device(), call.context(), stand_ins(info, inputs), out)
                 : operation->run(call.device(), call.context(), inputs, out);
  }
  call.finish({&result, 1}, outs);
  if (out) result = out;
  return result;
}

ArrayList run_many(const std::shared_ptr<const Operation>& operation, Arrays inputs, Arrays outs) {
  const OpInfo& info = operation->info;
  Invocation call(operation, inputs, outs);
  const ArrayList results = info.composite
                                ? operation->run_many(call.device(), inputs, outs)
                                : operation->run_many(call.device(), stand_ins(info, inputs), outs);
  call.finish(results, outs);
  return outs.empty() ? results : ArrayList(outs.begin(), outs.end());
}

// The caller knows only the operator that it called, not those that this one called.
[[noreturn]] void blame(const OpInfo& info, const Error& error) {
  const std::string_view message = error.what();
  const std::size_t start = error.names_operator ? message.find(": ") + 2 : 0;
  throw Error(error.kind, std::string(message.substr(start))).within(info.label());
}

}  // namespace

void check_out(const Spec& spec, const Array& out) {
  if (out.shape() != spec.shape) {
    fail(ErrorKind::value, "the result has shape ", spec.shape, ", but `out` has shape ",
         out.shape());
  }
  if (out.dtype() != spec.dtype) {
    fail(ErrorKind::type, "the result is ", spec.dtype, ", but `out` is ", out.dtype());
  }
}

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
    return run_one(operation, inputs, out);
  } catch (const Error& error) {
    blame(operation->info, error);
  }
}

ArrayList invoke_many(const std::shared_ptr<const Operation>& operation, Arrays inputs,
                      Arrays outs) {
  if (!operation->info.many) return {invoke(operation, inputs, outs.empty() ? Array() : outs[0])};
  try {
    return run_many(operation, inputs, outs);
  } catch (const Error& error) {
    blame(operation->info, error);
  }
}

}  // namespace widend
