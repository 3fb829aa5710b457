// Turns an operator's struct into a registry entry. docs/architecture.md shows how to write one.
#pragma once

#include <utility>

#include "autograd/tape.h"
#include "device/device.h"
#include "dispatch/promotion.h"
#include "widend/registry.h"

namespace widend {

// The array into which an operator should write a result of `spec`: `out` if that is safe, else a
// new one.
Array output_for(const OpInfo& info, const Spec& spec, Context context, Arrays inputs,
                 const Array& out);

// Fills in what follows from the rest of a declaration, and keeps it for good.
const OpInfo* finished(OpInfo info);

void add_operator(const OpInfo& info);

template <class Op>
const OpInfo& info_of();

namespace detail {

template <class T>
inline constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;

template <class T>
constexpr ParamKind kind_of() {
  if constexpr (kIsOptional<T>) return kind_of<typename T::value_type>();
  if (std::is_same_v<T, bool>) return ParamKind::flag;
  if (std::is_same_v<T, index_t>) return ParamKind::integer;
  if (std::is_same_v<T, double>) return ParamKind::real;
  if (std::is_same_v<T, Scalar>) return ParamKind::scalar;
  if (std::is_same_v<T, Shape>) return ParamKind::integers;
  if (std::is_same_v<T, Limits>) return ParamKind::limits;
  if (std::is_same_v<T, DType>) return ParamKind::dtype;
  if (std::is_same_v<T, std::vector<double>>) return ParamKind::reals;
  return std::is_same_v<T, Context> ? ParamKind::context : ParamKind::choice;
}

template <class T>
T from_value(const Value& value) {
  if constexpr (kIsOptional<T>) {
    return value.index() == 0 ? T() : T(from_value<typename T::value_type>(value));
  } else if constexpr (kind_of<T>() == ParamKind::choice) {
    return static_cast<T>(std::get<index_t>(value));
  } else if constexpr (std::is_same_v<T, Limits>) {
    return {std::get<Shape>(value)};
  } else {
    return std::get<T>(value);
  }
}

template <class T>
std::string literal(const T& value, const std::vector<std::string>& choices) {
  if constexpr (kIsOptional<T>) {
    return value ? literal(*value, choices) : "None";
  } else if constexpr (kind_of<T>() == ParamKind::choice) {
    return cat("'", choices[static_cast<index_t>(value)], "'");
  } else if constexpr (kind_of<T>() == ParamKind::reals) {
    return "()";
  } else if constexpr (std::is_same_v<T, bool>) {
    return value ? "True" : "False";
  } else {
    return std::is_same_v<T, DType> ? cat("'", value, "'") : cat(value);
  }
}

// These are compiled once, or once for each type, and not for each operator.
void set_names(OpInfo& info, std::initializer_list<const char*> names);
void set_doc(OpInfo& info, const char* doc);
void add_sparse_names(OpInfo& info, index_t count);
void add_input(OpInfo& info, const char* name, const char* doc);
ParamInfo& add_param(OpInfo& info, const char* name, const char* doc,
                     std::initializer_list<const char*> choices);

template <class T>
[[gnu::noinline]] void describe_member(ParamInfo& param, const void* op, const T& member) {
  param.kind = kind_of<T>();
  param.nullable = kIsOptional<T>;
  param.default_text = literal(member, param.choices);
  param.offset = reinterpret_cast<const std::byte*>(&member) - static_cast<const std::byte*>(op);
  param.store = [](void* to, const Value& value) { *static_cast<T*>(to) = from_value<T>(value); };
}

// How many of a method's parameters are a `const T&`.
template <class T, class Result, class Op, class... Args>
constexpr std::size_t count_of(Result (Op::*)(Args...) const) {
  return (std::size_t{std::is_same_v<Args, const T&>} + ... + 0);
}

// Calls `method` with the leading arguments, and then with the list's first items one by one.
template <class Op, class Method, class List, std::size_t... kIndex, class... Leading>
[[gnu::always_inline]] inline auto call_unpacked(const Op& op, Method method,
                                                 [[maybe_unused]] const List& list,
                                                 std::index_sequence<kIndex...>,
                                                 Leading&... leading) {
  return (op.*method)(leading..., list[kIndex]...);
}

// Each of an operator's methods takes its inputs one by one or as a list.
template <class Op>
[[gnu::always_inline]] inline auto infer(const Op& op, Specs inputs,
                                         [[maybe_unused]] const Spec* out) {
  if constexpr (requires { op.infer(inputs, out); }) {
    return op.infer(inputs, out);
  } else if constexpr (requires { op.infer(inputs); }) {
    return op.infer(inputs);
  } else {
    return call_unpacked(op, &Op::infer, inputs,
                         std::make_index_sequence<count_of<Spec>(&Op::infer)>());
  }
}

template <class Op, class Inferred, class Out>
[[gnu::always_inline]] inline auto compute(const Op& op, Device& device,
                                           [[maybe_unused]] const Inferred& inferred, Arrays inputs,
                                           [[maybe_unused]] const Out& out) {
  if constexpr (requires { op.compute(device, inputs, out); }) {
    return op.compute(device, inputs, out);
  } else if constexpr (requires { op.compute(device, inferred, inputs); }) {
    return op.compute(device, inferred, inputs);
  } else if constexpr (requires { op.compute(device, inputs); }) {
    return op.compute(device, inputs);
  } else {
    return call_unpacked(op, &Op::compute, inputs,
                         std::make_index_sequence<count_of<Array>(&Op::compute)>(), device);
  }
}

template <class Op, class... Args>
std::true_type gives_list(ArrayList (Op::*)(Args...) const);

template <class Op>
concept GivesMany = requires { gives_list(&Op::compute); };

template <class Op>
class Model final : public Operation {
  static_assert(
      requires { &Op::infer; }, "An operator needs an `infer`, which gives its results' specs.");

 public:
  explicit Model(Op op = {}) : Operation(info_of<Op>()), op(std::move(op)) {}

  std::byte* parameters() override { return reinterpret_cast<std::byte*>(&op); }

  std::optional<Context> context() const override {
    if constexpr (requires { op.ctx; }) return op.ctx;
    return std::nullopt;
  }

  Spec infer([[maybe_unused]] Specs inputs, [[maybe_unused]] const Spec* out) const override {
    if constexpr (GivesMany<Op>) {
      return {};
    } else {
      return detail::infer(op, inputs, out);
    }
  }

  SpecList infer_many([[maybe_unused]] Specs inputs) const override {
    if constexpr (GivesMany<Op>) {
      return detail::infer(op, inputs, nullptr);
    } else {
      return {};
    }
  }

  std::optional<SType> infer_storage([[maybe_unused]] Specs inputs) const override {
    if constexpr (requires { &Op::sparse_form; }) return op.infer_storage(inputs);
    return std::nullopt;
  }

  void check_values([[maybe_unused]] Arrays inputs) const override {
    if constexpr (requires { op.check_values(inputs); }) {
      op.check_values(inputs);
    } else if constexpr (requires { &Op::check_values; }) {
      call_unpacked(op, &Op::check_values, inputs,
                    std::make_index_sequence<count_of<Array>(&Op::check_values)>());
    }
  }

  Array run([[maybe_unused]] Device& device, [[maybe_unused]] Context context,
            [[maybe_unused]] const Spec& spec, [[maybe_unused]] Arrays inputs,
            [[maybe_unused]] const Array& out) const override {
    if constexpr (GivesMany<Op>) {
      return {};
    } else if constexpr (requires { &Op::compute; }) {
      return compute(op, device, spec, inputs, out);
    } else {
      Array result = output_for(info, spec, context, inputs, out);
      if constexpr (requires { op.forward(device, result, inputs); }) {
        op.forward(device, result, inputs);
      } else {
        call_unpacked(op, &Op::forward, inputs,
                      std::make_index_sequence<count_of<Array>(&Op::forward) - 1>(), device,
                      result);
      }
      return result;
    }
  }

  ArrayList run_many([[maybe_unused]] Device& device, [[maybe_unused]] const SpecList& specs,
                     [[maybe_unused]] Arrays inputs, [[maybe_unused]] Arrays outs) const override {
    if constexpr (GivesMany<Op>) {
      return compute(op, device, specs, inputs, outs);
    } else {
      return {};
    }
  }

  // These two only plan work, and `cold` makes them quick to compile. Their loops are reached
  // through pointers, so those stay fast.
  [[gnu::cold]] Gradients gradient([[maybe_unused]] const Backward& backward) const override {
    if constexpr (requires { op.gradient(backward); }) {
      return op.gradient(backward);
    } else {
      fail(ErrorKind::runtime, "this operator has no gradient; call it under autograd.pause()");
    }
  }

  [[gnu::cold]] Array run_sparse([[maybe_unused]] const Spec& spec,
                                 [[maybe_unused]] Arrays inputs) const override {
    if constexpr (requires { &Op::sparse_form; }) {
      return op.sparse_form(spec, inputs);
    } else {
      return {};
    }
  }

  std::optional<index_t> view_offset() const override {
    if constexpr (requires { op.view_offset(); }) return op.view_offset();
    return std::nullopt;
  }

  Op op;
};

}  // namespace detail

// Each modifier applies to the input or parameter declared last. A parameter's default is its
// member's initial value.
template <class Op>
class Schema {
 public:
  OpInfo info;

  template <class... Aliases>
  Schema& name(const char* name, Aliases... aliases) {
    detail::set_names(info, {name, aliases...});
    return *this;
  }
  Schema& doc(const char* text) {
    detail::set_doc(info, text);
    return *this;
  }
  Schema& method() { return set(info.is_method, true); }
  Schema& elementwise() { return set(info.elementwise, true); }
  Schema& mutates() { return set(info.mutates, true); }
  Schema& crosses_devices() { return set(info.crosses_devices, true); }
  Schema& takes_complex(bool on = true) { return set(info.takes_complex, on); }
  Schema& storage_dtypes(StorageDTypes what) { return set(info.storage_dtypes, what); }
  Schema& gives_mask(GivesMask when) { return set(info.gives_mask, when); }
  Schema& gives_view() { return set(info.gives_view, true); }
  Schema& shape_depends_on_values() { return set(info.shape_depends_on_values, true); }
  Schema& dtype_depends_on_values() { return set(info.dtype_depends_on_values, true); }
  Schema& promotes(Promotion rule) { return set(info.promotion, rule); }
  // It only moves the elements of its first input, or of all, and does not look at their values.
  Schema& rearranges(GivesMask when = GivesMask::if_first_is) {
    return storage_dtypes(StorageDTypes::taken).gives_mask(when);
  }
  Schema& composite() { return set(info.composite, true); }
  Schema& composed_gradient() { return set(info.second_order, SecondOrder::composed); }
  Schema& linear() { return set(info.second_order, SecondOrder::linear); }
  // Also offers the operator in `nd.sparse`, under its first `count` names.
  Schema& also_in_sparse(index_t count = 1) {
    detail::add_sparse_names(info, count);
    return *this;
  }
  Schema& keeps_output() { return set(info.keeps_output, true); }
  Schema& keeps_output_unless_half() {
    return keeps_output().set(info.recomputes_half_output, true);
  }

  Schema& input(const char* name, const char* doc) {
    detail::add_input(info, name, doc);
    return *this;
  }
  Schema& kept(bool on = true) { return set(info.inputs.back().kept, on); }
  Schema& optional() { return set(info.inputs.back().optional, true); }
  Schema& variadic() { return set(info.variadic, true); }
  Schema& sparse() { return set(info.inputs.back().sparse, true); }

  // An enum member needs `choices`: the names of its values, in order.
  template <class T, class Owner>
  Schema& param(const char* name, T Owner::* member, const char* doc,
                std::initializer_list<const char*> choices = {}) {
    detail::describe_member(detail::add_param(info, name, doc, choices), &defaults_,
                            defaults_.*member);
    return *this;
  }
  Schema& required() { return set(info.params.back().required, true); }
  Schema& keyword_only() { return set(info.params.back().keyword_only, true); }

 private:
  template <class Field, class T>
  Schema& set(Field& field, T value) {
    field = value;
    return *this;
  }

  Op defaults_ = Op();
};

template <class Op>
const OpInfo& info_of() {
  static const OpInfo& info = *[]() __attribute__((cold, noinline)) {
    Schema<Op> schema;
    Op::declare(schema);
    schema.info.create = []() -> std::shared_ptr<Operation> {
      return std::make_shared<detail::Model<Op>>();
    };
    schema.info.many = detail::GivesMany<Op>;
    return finished(std::move(schema.info));
  }();
  return info;
}

// Calls an operator from C++, just as Python would.
template <class Op>
Array call(Op op, Arrays inputs, const Array& out = {}) {
  return invoke(std::make_shared<detail::Model<Op>>(std::move(op)), inputs, out);
}
template <class Op>
Array call(Op op, std::initializer_list<Array> inputs, const Array& out = {}) {
  return call(std::move(op), Arrays(inputs.begin(), inputs.size()), out);
}

template <class Op>
ArrayList call_many(Op op, std::initializer_list<Array> inputs) {
  return invoke_many(std::make_shared<detail::Model<Op>>(std::move(op)),
                     {inputs.begin(), inputs.size()});
}

template <class... Ops>
bool register_operators() {
  (add_operator(info_of<Ops>()), ...);
  return true;
}

}  // namespace widend

#define WIDEND_JOIN(a, b) a##b
#define WIDEND_NUMBERED(name, number) WIDEND_JOIN(name, number)

// Once in a file, with all of its operators.
#define WIDEND_REGISTER(...)                                                    \
  [[maybe_unused]] static const bool WIDEND_NUMBERED(registered, __COUNTER__) = \
      ::widend::register_operators<__VA_ARGS__>()
