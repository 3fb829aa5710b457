// What happens around every operator: contexts, storage types, `out`, overlap and recording.
#include "autograd/views.h"
#include "core/critical_section.h"
#include "core/threads.h"
#include "device/profiler_scope.h"
#include "device/sparse_storage.h"
#include "device/transfer.h"
#include "dispatch/builtins.h"
#include "dispatch/inference.h"
#include "dispatch/masks.h"
#include "dispatch/schema.h"
#include "memory/pending_fill.h"

namespace widend {
namespace {

Context context_of_call(const Operation& operation, Arrays inputs, Arrays outs) {
  const Context context =
      !inputs.empty()
          ? inputs[0].context()
          : operation.context().value_or(outs.empty() ? current_context() : outs[0].context());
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
        progress_(name_),
        context_(context_of_call(*operation, inputs, outs)),
        span_(Phase::forward, name_, context_),
        inputs_(inputs),
        outs_(outs),
        targets_(info_.mutates ? inputs.first(1) : outs),
        gives_mask_(gives_mask(info_, inputs)),
        sums_masks_(sums_masks(info_, inputs)),
        old_version_(gives_mask_ && !targets_.empty() ? targets_[0].version() : 0) {
    if (span_) {
      for (const Array& input : inputs) span_.add_input(input.spec());
    }
    note_element_copies(inputs);
    note_element_copies(outs);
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
    Invocation* const call = this_threads_outermost;
    if (!call || call->writing_) return;
    const auto overlaps = [&](const Array& target) { return target.overlaps(array); };
    if (std::ranges::any_of(call->targets_, overlaps)) call->writing_.emplace();
  }

  // Moves the results into `outs`, if there are any, and records them.
  void finish(Arrays results) {
    if (!outs_.empty() && !(outs_.size() == 1 && results[0].is(outs_[0]))) deliver_all(results);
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
    if (outermost_ == this && !element_copies_.empty()) write_through();
  }

 private:
  void note_element_copies(Arrays arrays) {
    for (const Array& array : arrays) {
      if (original_of(array)) [[unlikely]]
        element_copies_.emplace_back(array, array.version());
    }
  }

  void deliver_all(Arrays results) const {
    // Inference may not have known these specs.
    for (std::size_t i = 0; i < outs_.size(); ++i) check_out(results[i].spec(), outs_[i].spec());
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

  static inline thread_local Invocation* this_threads_outermost = nullptr;

  Invocation*& outermost_ = this_threads_outermost;
  const std::shared_ptr<const Operation>& operation_;
  const OpInfo& info_;
  const char* const name_;
  ProgressScope progress_;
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

// As in PyTorch, an update in place may round a wider float to the array's own precision.
bool rounds_in_place(const OpInfo& info, const Spec& result, Arrays inputs, const Array& out) {
  return result.dtype != out.dtype() && info.elementwise && info.promotion != Promotion::none &&
         is_float(result.dtype) && is_float(out.dtype()) && out.is_dense() &&
         inputs[0].same_elements(out);
}

// A call can read the operand of rank 0 whose value decides whether a binary operator stays sparse.
std::optional<SType> sparse_result(const Operation& operation, Arrays inputs) {
  SpecList specs;
  for (const Array& input : inputs) {
    Spec& spec = specs.emplace_back(input.spec());
    if (operation.info.elementwise && spec.shape.rank() == 0 && !spec.number &&
        !is_complex(spec.dtype)) {
      spec.number = element(input, 0);
    }
  }
  return operation.infer_storage(specs);
}

Array run_inferred(const std::shared_ptr<const Operation>& operation, const Invocation& call,
                   const Spec& result, Arrays inputs, const Array& out) {
  operation->check_values(inputs);
  if (fills_are_in_use()) [[unlikely]] {
    if (Array lazy = builtins.try_defer(operation, call.context(), result, inputs, out))
      return lazy;
  }
  return operation->run(call.device(), call.context(), result, inputs, out);
}

Array run_sparse_form(const Operation& operation, const Spec& result, Arrays inputs) {
  // An elementwise sparse form calls the operator on the stored values, and only those count.
  if (!operation.info.elementwise) operation.check_values(inputs);
  return operation.run_sparse(result, inputs);
}

Array run_one(const std::shared_ptr<const Operation>& operation, Arrays inputs, const Array& out) {
  const OpInfo& info = operation->info;
  const Arrays outs(&out, out ? 1 : 0);
  const Conversions conversions = check_signature(info, inputs, outs);
  Invocation call(operation, inputs, outs);
  Spec spec = infer_one(*operation, conversions, inputs, outs);
  const bool sparse = conversions.densifies && !info.composite;
  const std::optional<SType> stype = sparse ? sparse_result(*operation, inputs) : std::nullopt;
  if (stype) spec.stype = *stype;
  if (!spec.is_dense() && !info.shape_depends_on_values) spec.validate();
  if (out) {
    if (rounds_in_place(info, spec, inputs, out)) spec.dtype = out.dtype();
    check_outs(info, {&spec, 1}, outs);
  }
  const bool converts = sparse || info.mutates || conversions.widens;
  Array result = stype ? run_sparse_form(*operation, spec, inputs)
                 : converts
                     ? run_inferred(operation, call, spec, converted_inputs(info, inputs), out)
                     : run_inferred(operation, call, spec, inputs, out);
  call.finish({&result, 1});
  if (out && !result.is(out)) result = out;
  return result;
}

ArrayList run_many(const std::shared_ptr<const Operation>& operation, Arrays inputs, Arrays outs) {
  const OpInfo& info = operation->info;
  const Conversions conversions = check_signature(info, inputs, outs);
  Invocation call(operation, inputs, outs);
  const SpecList specs = infer_many(*operation, conversions, inputs);
  check_outs(info, specs, outs);
  const bool converts = !info.composite && (conversions.densifies || conversions.widens);
  const ArrayList converted = converts ? converted_inputs(info, inputs) : ArrayList();
  const Arrays used = converts ? Arrays(converted) : inputs;
  operation->check_values(used);
  ArrayList results = operation->run_many(call.device(), specs, used, outs);
  call.finish(results);
  if (!outs.empty()) results.assign(outs.begin(), outs.end());
  return results;
}

}  // namespace

Array output_for(const OpInfo& info, const Spec& spec, Context context, Arrays inputs,
                 const Array& out) {
  if (out) {
    const auto safe = [&](const Array& input) {
      return (info.elementwise && input.same_elements(out)) || !input.overlaps(out);
    };
    if (out.stype() == spec.stype && std::ranges::all_of(inputs, safe)) {
      Invocation::will_write(out);
      return out;
    }
  }
  return spec.stype == SType::dense ? Array::uninitialized(spec.shape, spec.dtype, context)
                                    : Array::zeros(spec, context);
}

Array invoke(const std::shared_ptr<const Operation>& operation, Arrays inputs, const Array& out) {
  try {
    const SparseWriteLock writing(out && replaces_sparse_parts(inputs, {&out, 1}));
    return run_one(operation, inputs, out);
  } catch (const Error& error) {
    rethrow_from(operation->info, error);
  }
}

ArrayList invoke_many(const std::shared_ptr<const Operation>& operation, Arrays inputs,
                      Arrays outs) {
  if (!operation->info.many) return {invoke(operation, inputs, outs.empty() ? Array() : outs[0])};
  try {
    const SparseWriteLock writing(replaces_sparse_parts(inputs, outs));
    return run_many(operation, inputs, outs);
  } catch (const Error& error) {
    rethrow_from(operation->info, error);
  }
}

}  // namespace widend
