#include "dispatch/declared_operation.h"

#include <cstring>

#include "core/trailing_bytes.h"
#include "dispatch/schema.h"

namespace widend {
namespace {

class DeclaredOperation final : public Operation {
 public:
  static constexpr index_t kAlignment = alignof(std::max_align_t);

  DeclaredOperation(std::byte* room, const OpInfo& info, const detail::Methods& methods,
                    const void* op)
      : Operation(info), methods_(methods), op_(aligned_up(room, kAlignment)) {
    methods.copy ? methods.copy(op_, op) : void(std::memcpy(op_, op, methods.size));
  }
  DeclaredOperation(const DeclaredOperation&) = delete;
  ~DeclaredOperation() override {
    if (methods_.destroy) methods_.destroy(op_);
  }

  static const DeclaredOperation& plain(const OpInfo& info) {
    return static_cast<const DeclaredOperation&>(*info.plain);
  }
  std::shared_ptr<Operation> with(const void* op) const {
    return detail::make_operation(info, methods_, op);
  }
  std::shared_ptr<Operation> copy() const { return with(op_); }
  bool has_parameters() const { return methods_.size > 0; }

  std::byte* parameters() const override { return op_; }

  std::optional<Context> context() const override {
    return methods_.context ? methods_.context(op_) : std::nullopt;
  }
  Spec infer(Specs inputs, const Spec* out) const override {
    return methods_.infer(op_, inputs, out);
  }
  SpecList infer_many(Specs inputs) const override { return methods_.infer_many(op_, inputs); }
  std::optional<SType> infer_storage(Specs inputs) const override {
    return methods_.infer_storage ? methods_.infer_storage(op_, inputs) : std::nullopt;
  }
  bool takes(index_t input) const override { return !methods_.takes || methods_.takes(op_, input); }
  index_t output_count() const override {
    return methods_.output_count ? methods_.output_count(op_) : 1;
  }
  void infer_inputs(PartialSpecs inputs, PartialSpecs outputs) const override {
    index_t count = 0;
    for (index_t i = 0; i < std::ssize(info.inputs); ++i)
      count += !info.inputs[i].optional || takes(i);
    const bool fits = info.variadic ? !inputs.empty() : std::ssize(inputs) == count;
    if (methods_.infer_inputs && fits && std::ssize(outputs) == output_count())
      methods_.infer_inputs(op_, inputs, outputs);
  }
  void infer_input_dtypes(PartialSpecs inputs) const override {
    if (methods_.infer_input_dtypes && inputs.size() >= info.inputs.size())
      methods_.infer_input_dtypes(op_, inputs);
  }
  void check_values(Arrays inputs) const override {
    if (methods_.check_values) methods_.check_values(op_, inputs);
  }
  Array run(Device& device, Context context, const Spec& spec, Arrays inputs,
            const Array& out) const override {
    return methods_.compute ? methods_.compute(op_, device, spec, inputs, out)
                            : forward(device, context, spec, inputs, out);
  }
  ArrayList run_many(Device& device, const SpecList& specs, Arrays inputs,
                     Arrays outs) const override {
    return methods_.compute_many(op_, device, specs, inputs, outs);
  }
  Array run_sparse(const Spec& spec, Arrays inputs) const override {
    return methods_.sparse_form(op_, spec, inputs);
  }
  Gradients gradient(const Backward& backward) const override {
    if (methods_.gradient) return methods_.gradient(op_, backward);
    fail(ErrorKind::runtime, "this operator has no gradient; call it under autograd.pause()");
  }
  std::optional<index_t> view_offset() const override {
    return methods_.view_offset ? methods_.view_offset(op_) : std::nullopt;
  }

 private:
  Array forward(Device& device, Context context, const Spec& spec, Arrays inputs,
                const Array& out) const {
    Array result = output_for(info, spec, context, inputs, out);
    methods_.forward(op_, device, result, inputs);
    return result;
  }

  const detail::Methods& methods_;
  std::byte* const op_;
};

}  // namespace

std::shared_ptr<Operation> OpInfo::create() const { return DeclaredOperation::plain(*this).copy(); }

std::shared_ptr<Operation> detail::make_operation(const OpInfo& info, const Methods& methods,
                                                  const void* op) {
  return make_shared_with_bytes<DeclaredOperation>(methods.size + DeclaredOperation::kAlignment,
                                                   info, methods, op);
}

Array detail::invoke_with(const OpInfo& info, const void* op, Arrays inputs, const Array& out) {
  const DeclaredOperation& plain = DeclaredOperation::plain(info);
  return plain.has_parameters() ? invoke(plain.with(op), inputs, out)
                                : invoke(info.plain, inputs, out);
}

ArrayList detail::invoke_many_with(const OpInfo& info, const void* op, Arrays inputs) {
  return invoke_many(DeclaredOperation::plain(info).with(op), inputs);
}

}  // namespace widend
