// The steps of inference, which calls share with `widend::infer`.
#pragma once

#include "widend/registry.h"

namespace widend {

// What some of the inputs need before the operator can take them.
struct Conversions {
  bool densifies = false, widens = false;
};

// Throws unless the operator takes this many inputs, and their dtypes and those of `outs`.
Conversions check_signature(const OpInfo& info, Specs inputs, Specs outs);

// The operator's own inference, on the inputs as they are after those conversions.
Spec infer_one(const Operation& operation, Conversions conversions, Specs inputs, Specs outs);
SpecList infer_many(const Operation& operation, Conversions conversions, Specs inputs);

// Throws unless `out` has the shape and dtype of the result.
void check_out(const Spec& result, const Spec& out);

// The same for all of the inferred results, as far as they are known. `outs` may be empty.
void check_outs(const OpInfo& info, Specs results, Specs outs);

// The caller knows only the operator that it called, so the error gets that name and no other.
[[noreturn]] void rethrow_from(const OpInfo& info, const Error& error);

}  // namespace widend
