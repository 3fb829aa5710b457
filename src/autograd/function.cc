// A step whose gradient the host program computes.
#include "autograd/tape.h"

namespace widend {
namespace {

class FunctionCall final : public Operation {
 public:
  FunctionCall(std::function<ArrayList(Arrays)> gradient,
               std::shared_ptr<Communicator> communicator)
      : Operation(description()),
        gradient_(std::move(gradient)),
        communicators_(std::move(communicator)) {}

  Communicator* communicator() const override { return communicators_.get(); }

  Gradients gradient(const Backward& backward) const override {
    // Other steps may share these gradients, so the host's function must not change them.
    ArrayList dys;
    for (const Array& dy : backward.dys) {
      dy.storage().was_lent = dy.storage().was_aliased = true;
      dys.push_back(Array::adopt(const_cast<std::byte*>(dy.data()), dy.shape(), dy.dtype(),
                                 dy.context(), std::make_shared<Array>(dy), true));
    }
    const ArrayList given = gradient_(dys);
    if (std::ssize(given) != backward.inputs()) {
      fail(ErrorKind::value, "`backward` returned ", given.size(), " gradients for ",
           backward.inputs(), " inputs");
    }
    Gradients gradients(given.size());
    for (index_t i = 0; i < backward.inputs(); ++i) {
      if (!given[i] || !backward.wants(i)) continue;
      check_gradient(backward.spec(i), backward.context(i), given[i], cat("input ", i));
      gradients[i] = given[i].detached();
    }
    return gradients;
  }

 private:
  static const OpInfo& description() {
    static const OpInfo& info = *new OpInfo{.names = {"Function"}, .inputs = {{"input"}}};
    return info;
  }

  const std::function<ArrayList(Arrays)> gradient_;
  const std::shared_ptr<Communicator> communicators_;
};

}  // namespace

void record_function(Arrays inputs, Arrays outputs, std::function<ArrayList(Arrays)> gradient,
                     std::shared_ptr<Communicator> communicator) {
  auto step = begin_recording(
      std::make_shared<FunctionCall>(std::move(gradient), std::move(communicator)), inputs);
  if (step) finish_recording(std::move(step), outputs);
}

}  // namespace widend
