// The operator registry: what each operator accepts, and how to call it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "widend/partial_spec.h"

namespace widend {

class Backward;
class Device;
class FusedOptimizer;
class Operation;
class Communicator;
struct Gradient;

enum class ParamKind {
  flag,
  integer,
  real,
  scalar,
  integers,
  limits,
  dtype,
  context,
  choice,
  reals,
  text
};

// A list of integers, any of which may be None.
struct Limits : Shape {
  static constexpr index_t kNone = INT64_MIN;
};

// A parameter's value. The empty one is None; a choice is its position in the list of choices.
using Value = std::variant<std::monostate, bool, index_t, double, Scalar, Shape, DType, Context,
                           std::vector<double>, std::string>;

struct ParamInfo {
  std::string name;
  std::string doc;
  ParamKind kind = ParamKind::integer;
  bool nullable = false;
  bool required = false;
  bool keyword_only = false;
  std::string default_text;  // As a Python literal.
  std::vector<std::string> choices;
  index_t offset = 0;  // Of its member, among the operation's parameters.
  void (*store)(void* member, const Value&) = nullptr;
  Scalar (*load)(const void* member) = nullptr;  // Only for a member that is always a number.

  void set(Operation& operation, const Value& value) const;
};

// How the dtype of a result follows from those of the operands.
enum class Promotion {
  none,
  common,      // The narrowest that holds them all.
  comparison,  // The same, but a number has no say: the result is only 0 or 1.
  real,        // The same, or a float in place of an integer.
  sum,         // The same, or int64 in place of an integer.
};

// A number as the second operand of `other`, in a dtype that does not change its value. Throws if
// the result would be of an integer dtype that cannot hold it.
Spec number_spec(Promotion rule, const Scalar& value, const Spec& other);
Array number_operand(Promotion rule, const Scalar& value, const Array& other);

// What an operator does with int16, uint16, uint32, uint64 and the 8-bit floats.
enum class StorageDTypes { refused, taken, widened };

// When a result is a mask: see is_mask.
enum class GivesMask { never, always, if_first_is, if_all_are, doubtful_if_all_are };

struct InputInfo {
  std::string name;
  std::string doc;
  bool kept = false;       // The gradient reads its values, so recording keeps it alive.
  bool optional = false;   // It may be left out, and those after it then move up.
  bool sparse = false;     // The operator takes it in any storage type; otherwise it is made dense.
  bool auxiliary = false;  // It is state that a call updates, and gets no gradient.
  bool own_dtype = false;  // It holds ids or the like: it has no gradient, and its own dtype.
};

// How an operator's gradient is itself differentiated.
enum class SecondOrder {
  none,
  composed,  // The gradient only calls operators, which record themselves.
  linear,    // The operator is affine in the inputs that it does not keep, so it is its own answer.
};

struct OpInfo {
  // The name and its aliases, as paths below `mx.nd`. A leading underscore keeps one private.
  std::vector<std::string> names;
  std::string doc;
  std::vector<InputInfo> inputs;
  std::vector<ParamInfo> params;
  bool variadic = false;         // The last input stands for any number of arrays.
  bool many = false;             // It gives a list of arrays.
  bool composite = false;        // It only calls operators, which record themselves.
  bool keeps_sparsity = false;   // It maps just a sparse array's stored values, if 0 stays 0.
  bool is_method = false;        // NDArray has a method of the same name.
  bool elementwise = false;      // The output may be the very elements of an input.
  bool mutates = false;          // It writes into its first input and returns that.
  bool crosses_devices = false;  // `out` may be on another device.
  bool takes_complex = false;    // Otherwise complex arrays and dtypes are refused for it.
  bool keeps_output = false;     // The gradient reads the output's values.
  bool recomputes_half_output =
      false;                // But it works a 16-bit output out again, so that is not kept.
  bool gives_view = false;  // The result may share the first input's elements.
  bool shape_depends_on_values = false;  // Inference gives kUnknownExtent for some extents.
  bool dtype_depends_on_values = false;  // The call may give int64 in place of the inferred dtype.
  SecondOrder second_order = SecondOrder::none;
  Promotion promotion = Promotion::none;
  StorageDTypes storage_dtypes = StorageDTypes::refused;
  GivesMask gives_mask = GivesMask::never;
  std::shared_ptr<const Operation> plain;  // With the default parameters.

  // A new operation with the default parameters, for the caller to set.
  std::shared_ptr<Operation> create() const;

  const InputInfo& input(index_t i) const { return inputs[min(i, std::ssize(inputs) - 1)]; }

  // The name that errors use.
  std::string_view label() const;
};

// An operator with its parameters set.
class Operation {
 public:
  explicit Operation(const OpInfo& info) : info(info) {}
  virtual ~Operation() = default;

  virtual std::byte* parameters() const { return nullptr; }

  // The context that a parameter asks for, if there is such a parameter.
  virtual std::optional<Context> context() const { return std::nullopt; }

  // The result's spec, for inputs as `run` gets them: dense and widened where `info` asks for that.
  // It makes every check that needs no values. `out` may be null, and only supplies defaults.
  virtual Spec infer(Specs /*inputs*/, const Spec* /*out*/) const { return {}; }

  // The same for an operator that gives a list.
  virtual SpecList infer_many(Specs /*inputs*/) const { return {}; }

  // The storage type that `run_sparse` gives for inputs of which some are sparse, or nothing if
  // they have to be made dense.
  virtual std::optional<SType> infer_storage(Specs /*inputs*/) const { return std::nullopt; }

  // ---- What a graph needs to know before all of the inputs' specs are ----

  // Whether these parameters call for an optional input, by its position in `info`.
  virtual bool takes(index_t /*input*/) const { return true; }
  virtual index_t output_count() const { return 1; }

  // Fill in what follows for some inputs from the others, and from the results.
  virtual void infer_inputs(PartialSpecs /*inputs*/, PartialSpecs /*outputs*/) const {}
  virtual void infer_input_dtypes(PartialSpecs /*inputs*/) const {}

  // ---- Running it ----

  // The checks that read elements, for inputs that inference has accepted.
  virtual void check_values(Arrays /*inputs*/) const {}

  // These three take the inferred specs, and return the results. `out` may be used for them.
  virtual Array run(Device&, Context, const Spec&, Arrays /*inputs*/, const Array& /*out*/) const {
    return {};
  }
  virtual ArrayList run_many(Device&, const SpecList&, Arrays /*inputs*/, Arrays /*outs*/) const {
    return {};
  }
  virtual Array run_sparse(const Spec&, Arrays /*inputs*/) const { return {}; }

  // One gradient for each input; an empty one is zero.
  virtual std::vector<Gradient> gradient(const Backward& backward) const = 0;

  // If the result is a contiguous range of the first input's elements, where that range starts.
  virtual std::optional<index_t> view_offset() const { return std::nullopt; }

  // What a backward pass through this call trains directly, if anything.
  virtual FusedOptimizer* fused_optimizer() const { return nullptr; }

  // The processes that make a backward pass through this call together, if there are several.
  virtual Communicator* communicator() const { return nullptr; }

  const OpInfo& info;
};

const std::vector<const OpInfo*>& all_operators();

// By its first name. Throws if there is none.
const OpInfo& find_operator(std::string_view name);

// The specs of the results that a call would give. It throws what the call would throw, unless that
// depends on values or on where the arrays are. `outs` is empty or has one spec for each result.
//
// Arithmetic between a sparse array and a dense one of rank 0 stays sparse if it maps 0 to 0.
// Unless that operand is a number, its value is not known here, and the result is taken to be
// dense.
SpecList infer(const Operation& operation, Specs inputs, Specs outs = {});

// Checks and runs an operation, and puts it on the tape if this thread is recording.
// The result goes into `out` if that is an array.
Array invoke(const std::shared_ptr<const Operation>& operation, Arrays inputs,
             const Array& out = {});

// The same for any operator, with its results as a list. `outs` is empty or has one for each.
ArrayList invoke_many(const std::shared_ptr<const Operation>& operation, Arrays inputs,
                      Arrays outs = {});

}  // namespace widend
