// Python's functions as parts of a graph.
#pragma once

#include "_glue.h"
#include "widend/graph.h"

namespace widend::glue {

// Each of its functions returns false if the Python object's method raised.
class PythonCompound final : public Compound {
 public:
  using Infer = bool (*)(void* object, PartialSpecs* inputs, PartialSpecs* outputs);
  using Run = bool (*)(void* object, const Arrays* inputs, ArrayList* results);

  PythonCompound(PyObject* object, Infer infer, Run run)
      : object_(holding(object)), infer_(infer), run_(run) {}

  void infer(PartialSpecs inputs, PartialSpecs outputs) const override {
    if (const HostCall guard; !infer_(object_.get(), &inputs, &outputs))
      fail(ErrorKind::host, "inference raised an error");
  }

  ArrayList run(Arrays inputs) const override {
    ArrayList results;
    if (const HostCall guard; !run_(object_.get(), &inputs, &results))
      fail(ErrorKind::host, "the operator raised an error");
    return results;
  }

 private:
  const std::shared_ptr<void> object_;
  const Infer infer_;
  const Run run_;
};

inline std::shared_ptr<const Compound> python_compound(PyObject* object,
                                                       PythonCompound::Infer infer,
                                                       PythonCompound::Run run) {
  return std::make_shared<PythonCompound>(object, infer, run);
}

// The caller keeps `function` alive.
inline Executor::Monitor python_monitor(PyObject* function,
                                        bool (*call)(void* function, index_t, const Arrays*)) {
  return [=](index_t node, Arrays results) {
    if (const HostCall guard; !call(function, node, &results))
      fail(ErrorKind::host, "the monitor raised an error");
  };
}

}  // namespace widend::glue
