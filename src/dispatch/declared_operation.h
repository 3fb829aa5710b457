// The Operation of every operator that has a Schema. It holds a copy of the operator's struct, and
// calls that through a table: a class for each operator would take much longer to compile.
#pragma once

#include "autograd/tape.h"
#include "widend/registry.h"

namespace widend::detail {

// Each function takes the operator's struct first, and is null if the operator has no such method.
struct Methods {
  index_t size = 0;                                  // Of the struct, or 0 if that is empty.
  void (*copy)(void* to, const void* op) = nullptr;  // These two are null for plain bytes.
  void (*destroy)(void* op) = nullptr;

  std::optional<Context> (*context)(const void* op) = nullptr;
  Spec (*infer)(const void* op, Specs inputs, const Spec* out) = nullptr;
  SpecList (*infer_many)(const void* op, Specs inputs) = nullptr;
  std::optional<SType> (*infer_storage)(const void* op, Specs inputs) = nullptr;
  bool (*takes)(const void* op, index_t input) = nullptr;
  index_t (*output_count)(const void* op) = nullptr;
  void (*infer_inputs)(const void* op, PartialSpecs inputs, PartialSpecs outputs) = nullptr;
  void (*infer_input_dtypes)(const void* op, PartialSpecs inputs) = nullptr;
  void (*check_values)(const void* op, Arrays inputs) = nullptr;
  void (*forward)(const void* op, Device&, const Array& out, Arrays inputs) = nullptr;
  Array (*compute)(const void* op, Device&, const Spec&, Arrays inputs, const Array& out) = nullptr;
  ArrayList (*compute_many)(const void* op, Device&, const SpecList&, Arrays inputs,
                            Arrays outs) = nullptr;
  Array (*sparse_form)(const void* op, const Spec&, Arrays inputs) = nullptr;
  Gradients (*gradient)(const void* op, const Backward&) = nullptr;
  std::optional<index_t> (*view_offset)(const void* op) = nullptr;
};

// An operation with a copy of the struct at `op`.
std::shared_ptr<Operation> make_operation(const OpInfo& info, const Methods& methods,
                                          const void* op);

// `invoke` and `invoke_many` of a registered operator, with the parameters in the struct at `op`.
Array invoke_with(const OpInfo& info, const void* op, Arrays inputs, const Array& out);
ArrayList invoke_many_with(const OpInfo& info, const void* op, Arrays inputs);

}  // namespace widend::detail
