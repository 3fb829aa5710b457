// Keeping a 16-bit weight and its float32 master copy in step.
#include "ops/optim/update.h"

namespace widend {
namespace {

// The master stands only while it rounds to the weight. So a write to the weight between steps is
// kept, and a master can begin as lazy zeros.
template <class Half>
struct FollowWeight : RuleBase {
  static constexpr index_t kStates = 0;

  template <class T>
  WIDEND_INLINE T operator()(T master, T weight, T*) const {
    return cast<T>(cast<Half>(master)) == weight ? master : weight;
  }
};

struct FollowMaster : RuleBase {
  static constexpr index_t kStates = 0;

  template <class T>
  WIDEND_INLINE T operator()(T master, T, T*) const {
    return master;
  }
};

struct SyncMaster : RuleBase {
  bool to_weight = false;

  static void declare(Schema<SyncMaster>& op) {
    op.name("_sync_master");
    op.doc("Gives a master copy the weight's values, where it does not round to them already.");
    op.input("weight", "The 16-bit weight, which must be `out` too.").sparse();
    op.input("grad", "The weight's gradient, whose stored rows are those of a lazy update.")
        .sparse();
    op.input("weight32", "The master copy.").sparse();
    op.param("to_weight", &SyncMaster::to_weight, "Round the master into the weight instead.");
    declare_lazy(op);
  }
  Spec infer(Specs in) const {
    const DType dtype = in[0].dtype;
    if (!is_half(dtype)) fail(ErrorKind::type, "`weight` must be a 16-bit float, not ", dtype);
    return infer_update(in, info_of<SyncMaster>().inputs, 0, true);
  }
  Array compute(Device&, Arrays in, const Array& out) const {
    const Update update(
        {in[0], in[1], {}, in[2], out, lazy_update, info_of<SyncMaster>().inputs, false, true});
    if (to_weight) return update.run(FollowMaster());
    return in[0].dtype() == DType::float16 ? update.run(FollowWeight<float16>())
                                           : update.run(FollowWeight<bfloat16>());
  }
};

}  // namespace

WIDEND_REGISTER(SyncMaster);

}  // namespace widend
