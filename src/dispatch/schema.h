// Turns an operator's struct into a registry entry. docs/architecture.md shows how to write one.
#pragma once

#include <utility>

#include "autograd/tape.h"
#include "device/device.h"
#include "dispatch/declared_operation.h"
#include "dispatch/promotion.h"
#include "widend/registry.h"

namespace widend {

// The array into which an operator should write a result of `spec`: `out` if that is safe, else a
// new one.
Array output_for(const OpInfo& info, const Spec& spec, Context context, Arrays inputs,
                 const Array& out);

void add_operator(const OpInfo& info);

template <class Op>
[[gnu::noinline]] const OpInfo& info_of();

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
  if (std::is_same_v<T, std::string>) return ParamKind::text;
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
    constexpr bool kIsQuoted = std::is_same_v<T, DType> || std::is_same_v<T, std::string>;
    return kIsQuoted ? cat("'", value, "'") : cat(value);
  }
}

// These are compiled once, or once for each type, and not for each operator.
OpInfo& new_info();
// Fills in what follows from the rest of a declaration.
const OpInfo& finish(OpInfo& info, const Methods& methods, const void* defaults);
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
  if constexpr (std::is_same_v<T, index_t> || std::is_same_v<T, double> ||
                std::is_same_v<T, Scalar>)
    param.load = [](const void* from) -> Scalar { return *static_cast<const T*>(from); };
}

// How many of a method's parameters are a `const T&`.
template <class T, class Result, class Op, class... Args>
constexpr std::size_t count_of(Result (Op::*)(Args...) const) {
  return (std::size_t{std::is_same_v<Args, const T&>} + ... + 0);
}

template <class Op, class... Args>
std::true_type gives_list(ArrayList (Op::*)(Args...) const);

template <class Op>
concept GivesMany = requires { gives_list(&Op::compute); };

// The functions of Methods. Each of an operator's own takes its inputs as a list, or one by one,
// and then `kInput` counts them.
template <class Op, std::size_t... kInput>
struct Thunks {
  static void copy(void* to, const void* op) { new (to) Op(*static_cast<const Op*>(op)); }
  static void destroy(void* op) { static_cast<Op*>(op)->~Op(); }

  static std::optional<Context> context(const void* op) { return static_cast<const Op*>(op)->ctx; }

  static Spec infer(const void* self, [[maybe_unused]] Specs inputs,
                    [[maybe_unused]] const Spec* out) {
    const Op& op = *static_cast<const Op*>(self);
    if constexpr (requires { op.infer(inputs, out); }) {
      return op.infer(inputs, out);
    } else if constexpr (requires { op.infer(inputs); }) {
      return op.infer(inputs);
    } else {
      return op.infer(inputs[kInput]...);
    }
  }

  static SpecList infer_many(const void* self, Specs inputs) {
    const Op& op = *static_cast<const Op*>(self);
    if constexpr (requires { op.infer(inputs); }) {
      return op.infer(inputs);
    } else {
      return op.infer(inputs[kInput]...);
    }
  }

  static void check_values(const void* self, Arrays inputs) {
    const Op& op = *static_cast<const Op*>(self);
    if constexpr (requires { op.check_values(inputs); }) {
      op.check_values(inputs);
    } else {
      op.check_values(inputs[kInput]...);
    }
  }

  static void forward(const void* self, Device& device, const Array& out,
                      [[maybe_unused]] Arrays inputs) {
    const Op& op = *static_cast<const Op*>(self);
    if constexpr (requires { op.forward(device, out, inputs); }) {
      op.forward(device, out, inputs);
    } else {
      op.forward(device, out, inputs[kInput]...);
    }
  }

  template <class Result, class Inferred, class Out>
  static Result compute(const void* self, Device& device, [[maybe_unused]] const Inferred& inferred,
                        [[maybe_unused]] Arrays inputs, [[maybe_unused]] Out out) {
    const Op& op = *static_cast<const Op*>(self);
    if constexpr (requires { op.compute(device, inputs, out); }) {
      return op.compute(device, inputs, out);
    } else if constexpr (requires { op.compute(device, inferred, inputs); }) {
      return op.compute(device, inferred, inputs);
    } else if constexpr (requires { op.compute(device, inputs); }) {
      return op.compute(device, inputs);
    } else {
      return op.compute(device, inputs[kInput]...);
    }
  }

  // These only plan work, and `cold` makes them quick to compile. Their loops are reached through
  // pointers, so those stay fast.
  [[gnu::cold]] static Gradients gradient(const void* op, const Backward& backward) {
    return static_cast<const Op*>(op)->gradient(backward);
  }
  [[gnu::cold]] static std::optional<SType> infer_storage(const void* op, Specs inputs) {
    return static_cast<const Op*>(op)->infer_storage(inputs);
  }
  [[gnu::cold]] static Array sparse_form(const void* op, const Spec& spec, Arrays inputs) {
    return static_cast<const Op*>(op)->sparse_form(spec, inputs);
  }

  static bool takes(const void* op, index_t input) {
    return static_cast<const Op*>(op)->takes(input);
  }
  static index_t output_count(const void* op) { return static_cast<const Op*>(op)->output_count(); }
  [[gnu::cold]] static void infer_inputs(const void* op, PartialSpecs in, PartialSpecs out) {
    static_cast<const Op*>(op)->infer_inputs(in, out);
  }
  [[gnu::cold]] static void infer_input_dtypes(const void* op, PartialSpecs in) {
    static_cast<const Op*>(op)->infer_input_dtypes(in);
  }

  static std::optional<index_t> view_offset(const void* op) {
    return static_cast<const Op*>(op)->view_offset();
  }
};

template <class Op, std::size_t... kInput>
Thunks<Op, kInput...> thunks_of(std::index_sequence<kInput...>);

template <class Op, std::size_t kInputs>
using ThunksFor = decltype(thunks_of<Op>(std::make_index_sequence<kInputs>()));

template <class Op>
consteval Methods methods_of() {
  static_assert(
      requires { &Op::infer; }, "An operator needs an `infer`, which gives its results' specs.");
  static_assert(alignof(Op) <= alignof(std::max_align_t));
  Methods methods{.size = std::is_empty_v<Op> ? 0 : sizeof(Op)};
  if constexpr (!std::is_trivially_copyable_v<Op>) {
    methods.copy = Thunks<Op>::copy;
    methods.destroy = Thunks<Op>::destroy;
  }
  if constexpr (requires { &Op::ctx; }) methods.context = Thunks<Op>::context;
  using Infer = ThunksFor<Op, count_of<Spec>(&Op::infer)>;
  if constexpr (GivesMany<Op>) {
    methods.infer_many = Infer::infer_many;
    methods.compute_many =
        ThunksFor<Op, count_of<Array>(&Op::compute)>::template compute<ArrayList, SpecList, Arrays>;
  } else if constexpr (requires { &Op::compute; }) {
    methods.infer = Infer::infer;
    methods.compute =
        ThunksFor<Op, count_of<Array>(&Op::compute)>::template compute<Array, Spec, const Array&>;
  } else {
    methods.infer = Infer::infer;
    methods.forward = ThunksFor<Op, count_of<Array>(&Op::forward) - 1>::forward;
  }
  if constexpr (requires { &Op::check_values; }) {
    methods.check_values = ThunksFor<Op, count_of<Array>(&Op::check_values)>::check_values;
  }
  if constexpr (requires { &Op::takes; }) methods.takes = Thunks<Op>::takes;
  if constexpr (requires { &Op::output_count; }) methods.output_count = Thunks<Op>::output_count;
  if constexpr (requires { &Op::infer_inputs; }) methods.infer_inputs = Thunks<Op>::infer_inputs;
  if constexpr (requires { &Op::infer_input_dtypes; }) {
    methods.infer_input_dtypes = Thunks<Op>::infer_input_dtypes;
  }
  if constexpr (requires { &Op::sparse_form; }) {
    methods.infer_storage = Thunks<Op>::infer_storage;
    methods.sparse_form = Thunks<Op>::sparse_form;
  }
  if constexpr (requires(const Op op, const Backward b) { op.gradient(b); }) {
    methods.gradient = Thunks<Op>::gradient;
  }
  if constexpr (requires(const Op op) { op.view_offset(); }) {
    methods.view_offset = Thunks<Op>::view_offset;
  }
  return methods;
}

template <class Op>
inline constexpr Methods kMethods = methods_of<Op>();

}  // namespace detail

// Each modifier applies to the input or parameter declared last. A parameter's default is its
// member's initial value.
template <class Op>
class Schema {
 public:
  OpInfo& info = detail::new_info();
  const Op defaults = Op();

  template <class... Aliases>
  Schema& name(const char* name, Aliases... aliases) {
    detail::set_names(info, {name, aliases...});
    return *this;
  }
  Schema& doc(const char* text) {
    detail::set_doc(info, text);
    return *this;
  }
  Schema& method() { return info.is_method = true, *this; }
  Schema& elementwise() { return info.elementwise = true, *this; }
  Schema& mutates() { return info.mutates = true, *this; }
  Schema& crosses_devices() { return info.crosses_devices = true, *this; }
  Schema& takes_complex(bool on = true) { return info.takes_complex = on, *this; }
  Schema& storage_dtypes(StorageDTypes what) { return info.storage_dtypes = what, *this; }
  Schema& gives_mask(GivesMask when) { return info.gives_mask = when, *this; }
  Schema& gives_view() { return info.gives_view = true, *this; }
  Schema& shape_depends_on_values() { return info.shape_depends_on_values = true, *this; }
  Schema& dtype_depends_on_values() { return info.dtype_depends_on_values = true, *this; }
  Schema& promotes(Promotion rule) { return info.promotion = rule, *this; }
  // It only moves the elements of its first input, or of all, and does not look at their values.
  Schema& rearranges(GivesMask when = GivesMask::if_first_is) {
    return storage_dtypes(StorageDTypes::taken).gives_mask(when);
  }
  Schema& composite() { return info.composite = true, *this; }
  Schema& composed_gradient() { return info.second_order = SecondOrder::composed, *this; }
  Schema& linear() { return info.second_order = SecondOrder::linear, *this; }
  // Also offers the operator in `nd.sparse`, under its first `count` names.
  Schema& also_in_sparse(index_t count = 1) {
    detail::add_sparse_names(info, count);
    return *this;
  }
  Schema& keeps_output() { return info.keeps_output = true, *this; }
  Schema& keeps_output_unless_half() {
    info.recomputes_half_output = true;
    return keeps_output();
  }

  Schema& input(const char* name, const char* doc) {
    detail::add_input(info, name, doc);
    return *this;
  }
  Schema& kept(bool on = true) { return info.inputs.back().kept = on, *this; }
  Schema& optional() { return info.inputs.back().optional = true, *this; }
  Schema& auxiliary() { return info.inputs.back().auxiliary = true, *this; }
  Schema& own_dtype() { return info.inputs.back().own_dtype = true, *this; }
  Schema& variadic() { return info.variadic = true, *this; }
  Schema& sparse() { return info.inputs.back().sparse = true, *this; }

  // An enum member needs `choices`: the names of its values, in order.
  template <class T, class Owner>
  Schema& param(const char* name, T Owner::* member, const char* doc,
                std::initializer_list<const char*> choices = {}) {
    detail::describe_member(detail::add_param(info, name, doc, choices), &defaults,
                            defaults.*member);
    return *this;
  }
  Schema& required() { return info.params.back().required = true, *this; }
  Schema& keyword_only() { return info.params.back().keyword_only = true, *this; }
};

template <class Op>
[[gnu::cold, gnu::noinline]] const OpInfo& declared() {
  Schema<Op> schema;
  Op::declare(schema);
  return detail::finish(schema.info, detail::kMethods<Op>, &schema.defaults);
}

template <class Op>
const OpInfo& info_of() {
  static const OpInfo& info = declared<Op>();
  return info;
}

// Calls an operator from C++, just as Python would.
template <class Op>
Array call(const Op& op, Arrays inputs, const Array& out = {}) {
  return detail::invoke_with(info_of<Op>(), &op, inputs, out);
}
template <class Op>
  requires std::is_class_v<Op>
Array call(const Op& op, std::initializer_list<Array> inputs, const Array& out = {}) {
  return detail::invoke_with(info_of<Op>(), &op, {inputs.begin(), inputs.size()}, out);
}

template <class Op>
ArrayList call_many(const Op& op, std::initializer_list<Array> inputs) {
  return detail::invoke_many_with(info_of<Op>(), &op, {inputs.begin(), inputs.size()});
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
