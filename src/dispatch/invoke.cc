// What happens around every operator: contexts, storage types, `out`, overlap and recording.
#include "autograd/views.h"
#include "core/critical_section.h"
#include "core/threads.h"
#include "device/profiler_scope.h"
#include "device/sparse_storage.h"
#include "device/transfer.h"
#include "dispatch/builtins.h"
#include "dispatch/masks.h"
#include "dispatch/schema.h"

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

void check_dtypes(const OpInfo& info, Arrays inputs, Arrays outs) {
  const auto is_refused = [&](DType dtype) {
    return is_complex(dtype)
               ? !info.takes_complex
               : is_storage_dtype(dtype) && info.storage_dtypes == StorageDTypes::refused;
  };
  const auto refuse = [](DType dtype, std::string_view name) {
    fail(ErrorKind::type, "`", name, "` is ", dtype,
         is_complex(dtype)
             ? ", but this operator works only with real numbers; see nd.real, nd.imag and nd.abs"
             : ", in which this operator cannot compute; convert it with astype");
  };
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    if (is_refused(inputs[i].dtype())) refuse(inputs[i].dtype(), info.input(i).name);
  }
  for (const Array& out : outs) {
    if (is_refused(out.dtype())) refuse(out.dtype(), "out");
  }
}

// The element of a larger array that `array` is a copy of, if its writes must reach there.
const Array* original_of(const Array& array) {
  return array.is_dense() ? array.storage().original : nullptr;
}

void check_recordable(Arrays targets, bool fills) {
  for (const Array& target : targets) {
    const Array* original = original_of(target);
    if (overwrites_tracked(target, fills) || (original && overwrites_tracked(*original, true))) {
      fail(ErrorKind::runtime,
           "an in-place write cannot change an array that autograd is tracking while it records; "
           "make a new array, or write under autograd.pause()");
    }
  }
}

bool needs_widening(const OpInfo& info, Arrays inputs) {
  const auto is_stored = [](const Array& input) { return is_storage_dtype(input.dtype()); };
  return info.storage_dtypes == StorageDTypes::widened && std::ranges::any_of(inputs, is_stored);
}

// As in PyTorch, an update in place may round a wider float to the array's own precision.
bool rounds_in_place(const OpInfo& info, const Spec& spec, Arrays inputs, const Array& out) {
  return info.elementwise && info.promotion != Promotion::none && is_float(spec.dtype) &&
         is_float(out.dtype()) && out.is_dense() && inputs[0].same_elements(out);
}

bool has_unwanted_sparse(const OpInfo& info, Arrays inputs) {
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    if (!inputs[i].is_dense() && !info.input(i).sparse) return true;
  }
  return false;
}

// The inputs, with dense, wider or separate copies where the operator needs them.
ArrayList converted_inputs(const OpInfo& info, Arrays inputs) {
  ArrayList used(inputs.begin(), inputs.end());
  for (index_t i = 0; i < std::ssize(inputs); ++i) {
    if (!info.input(i).sparse) used[i] = densified(used[i], info.input(i).name);
    if (info.storage_dtypes == StorageDTypes::widened) used[i] = widened(used[i]);
    if (info.mutates && i > 0 && used[i].overlaps(used[0])) used[i] = copy_of(used[i]);
  }
  return used;
}

void deliver(const OpInfo& info, const Array& out, const Array& result, bool recording) {
  if (info.composite && recording) {
    if (!out.same_elements(result)) builtins.identity(result, out);
  } else if (!out.is_dense() && result.stype() != out.stype()) {
    assign(out, builtins.in_storage(result.detached(), out.stype()));
  } else {
    assign(out, result);
  }
}

// One call, from its checks to its record.
class Invocation {
 public:
  Invocation(const std::shared_ptr<const Operation>& operation, Arrays inputs, Arrays outs)
      : operation_(operation),
        info_(operation->info),
        name_(info_.label().data()),
        activity_(name_),
        context_(context_of_call(*operation, checked_count(info_, inputs), outs)),
        span_(Phase::forward, name_, context_),
        inputs_(inputs),
        outs_(outs),
        targets_(info_.mutates ? inputs.first(1) : outs),
        gives_mask_(gives_mask(info_, inputs)),
        sums_masks_(sums_masks(info_, inputs)),
        old_version_(gives_mask_ && !targets_.empty() ? targets_[0].version() : 0) {
    check_dtypes(info_, inputs, outs);
    if (span_) {
      for (const Array& input : inputs) span_.add_input(input.spec());
    }
    for (Arrays arrays : {inputs, outs}) {
      for (const Array& array : arrays) {
        if (original_of(array)) element_copies_.emplace_back(array, array.version());
      }
    }
    if (pause_.was_recording) {
      check_recordable(targets_, !info_.mutates);
      if (info_.composite) {
        set_recording(true);
      } else if (!info_.gives_view) {
        step_ = begin_recording(operation, inputs);
      }
    }
    if (!outermost_) outermost_ = this;
    if (info_.mutates) will_write(inputs[0]);
  }
  ~Invocation() {
    if (outermost_ == this) outermost_ = nullptr;
  }

  Context context() const { return context_; }
  Device& device() const { return device_of(context_); }

  // Once a call has begun to change its caller's array, it runs to the end, and a fork waits.
  static void will_write(const Array& array) {
    if (!outermost_ || outermost_->writing_) return;
    const auto overlaps = [&](const Array& target) { return target.overlaps(array); };
    if (std::ranges::any_of(outermost_->targets_, overlaps)) outermost_->writing_.emplace();
  }

  // Moves the results into `outs`, if there are any, and records them.
  void finish(Arrays results) {
    deliver_all(results);
    if (span_) {
      for (const Array& result : results) span_.add_output(result.spec());
    }
    const Arrays finals = outs_.empty() ? results : outs_;
    const bool is_view = info_.gives_view && outs_.empty() && inputs_[0].is_dense() &&
                         &finals[0].storage() == &inputs_[0].storage();
    // A view finds the writes to its base when it is used, so that more of them may follow.
    if (info_.gives_view && pause_.was_recording && (!is_view || has_own_node(inputs_[0]))) {
      step_ = begin_recording(operation_, inputs_);
    }
    if (is_view) {
      note_view(finals[0], inputs_[0], pause_.was_recording);
    } else if (gives_mask_) {
      // Cast to integers, a mask is positions, as in NumPy.
      for (const Array& array : finals) {
        const bool is_cast = info_.elementwise && array.dtype() != inputs_[0].dtype();
        if (is_cast && info_.gives_mask == GivesMask::if_first_is && !is_float(array.dtype()))
          continue;
        mark_as_mask(array, targets_.size() == 1 ? old_version_ : array.version());
      }
    } else if (sums_masks_) {
      mark_as_sum_of_masks(finals[0]);
    }
    if (step_) finish_recording(std::move(step_), finals);
    if (pause_.was_recording && !info_.composite) {
      for (const Array& target : targets_) note_write(target);
    }
    if (outermost_ == this) write_through();
  }

 private:
  void deliver_all(Arrays results) const {
    if (outs_.empty()) return;
    if (outs_.size() != results.size()) {
      fail(ErrorKind::value, "there are ", results.size(), " results, but `out` has ", outs_.size(),
           " arrays");
    }
    for (std::size_t i = 0; i < outs_.size(); ++i) check_out(results[i].spec(), outs_[i]);
    // One that cannot be written must be refused before any other is.
    for (std::size_t i = 0; outs_.size() > 1 && i < outs_.size(); ++i) {
      if (outs_[i].is_dense() && !outs_[i].same_elements(results[i])) outs_[i].writable();
    }
    will_write(outs_[0]);
    for (std::size_t i = 0; i < outs_.size(); ++i) {
      deliver(info_, outs_[i], results[i], pause_.was_recording);
    }
  }

  void write_through() const {
    set_recording(pause_.was_recording);
    for (const auto& [copy, version] : element_copies_) {
      if (copy.version() == version || copy.size() == 0) continue;
      const Array& original = *original_of(copy);
      const Array target = original.reshaped(copy.shape());
      note_view(target, original, true);
      builtins.identity(copy, target);
    }
  }

  static inline thread_local Invocation* outermost_ = nullptr;

  const std::shared_ptr<const Operation>& operation_;
  const OpInfo& info_;
  const char* const name_;
  Activity activity_;
  const PauseRecording pause_;  // Operators that this one calls are not steps of their own.
  const Context context_;
  const ProfilerScope span_;
  const Arrays inputs_, outs_, targets_;
  const bool gives_mask_, sums_masks_;
  const index_t old_version_;
  std::vector<std::pair<Array, index_t>> element_copies_;  // With their versions before the call.
  std::shared_ptr<TapeEntry> step_;
  std::optional<CriticalSection> writing_;
};

Array run_one(const std::shared_ptr<const Operation>& operation, Arrays inputs, const Array& out) {
  const OpInfo& info = operation->info;
  Invocation call(operation, inputs, {&out, out ? 1u : 0u});
  const bool sparse = !info.composite && has_unwanted_sparse(info, inputs);
  Array result = sparse ? operation->run_sparse(inputs) : Array();
  if (!result) {
    result =
        sparse || info.mutates || needs_widening(info, inputs)
            ? operation->run(call.device(), call.context(), converted_inputs(info, inputs), out)
            : operation->run(call.device(), call.context(), inputs, out);
  }
  call.finish({&result, 1});
  if (out) result = out;
  return result;
}

ArrayList run_many(const std::shared_ptr<const Operation>& operation, Arrays inputs, Arrays outs) {
  const OpInfo& info = operation->info;
  Invocation call(operation, inputs, outs);
  const ArrayList results =
      info.composite ? operation->run_many(call.device(), inputs, outs)
                     : operation->run_many(call.device(), converted_inputs(info, inputs), outs);
  call.finish(results);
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
    const bool rounds = spec.dtype != out.dtype() && rounds_in_place(info, spec, inputs, out);
    check_out(rounds ? Spec{spec.shape, out.dtype()} : spec, out);
    const auto safe = [&](const Array& input) {
      return !input.overlaps(out) || (info.elementwise && input.same_elements(out));
    };
    if (out.stype() == spec.stype && std::ranges::all_of(inputs, safe)) {
      Invocation::will_write(out);
      return out;
    }
    if (rounds) return Array::uninitialized(spec.shape, out.dtype(), context);
  }
  return spec.stype == SType::dense ? Array::uninitialized(spec.shape, spec.dtype, context)
                                    : Array::zeros(spec, context);
}

Array invoke(const std::shared_ptr<const Operation>& operation, Arrays inputs, const Array& out) {
  try {
    const SparseWriteLock writing(rewrites_sparse(inputs, {&out, 1}));
    return run_one(operation, inputs, out);
  } catch (const Error& error) {
    blame(operation->info, error);
  }
}

ArrayList invoke_many(const std::shared_ptr<const Operation>& operation, Arrays inputs,
                      Arrays outs) {
  if (!operation->info.many) return {invoke(operation, inputs, outs.empty() ? Array() : outs[0])};
  try {
    const SparseWriteLock writing(rewrites_sparse(inputs, outs));
    return run_many(operation, inputs, outs);
  } catch (const Error& error) {
    blame(operation->info, error);
  }
}

}  // namespace widend
