// What the bindings need and Cython cannot say: catching C++ exceptions, making variants, and
// letting C++ own Python objects.
#pragma once

#include <Python.h>

#include "widend/autograd.h"
#include "widend/host.h"
#include "widend/registry.h"

namespace widend::glue {

// Turns the C++ exception in flight into a Python one.
inline void raise_error() {
  if (PyErr_Occurred()) return;  // A hook stopped the call, and its exception is the one to raise.
  Error error(ErrorKind::memory, "out of memory");
  try {
    throw;
  } catch (const Error& ours) {
    error = ours;
  } catch (const std::bad_alloc&) {
  } catch (const std::exception& other) {
    error = Error(ErrorKind::runtime, other.what());
  }
  PyObject* errors = PyImport_ImportModule("widend._errors");
  if (!errors) return;
  Py_XDECREF(PyObject_CallMethod(errors, "raise_native", "iy", static_cast<int>(error.kind),
                                 error.what()));
  Py_DECREF(errors);
}

template <class T>
void set_param(Operation& operation, index_t position, const T& value) {
  operation.info.params[position].set(operation, Value(std::in_place_type<T>, value));
}

inline void set_none(Operation& operation, index_t position) {
  set_param(operation, position, std::monostate());
}

// Holds the GIL, in any thread.
class Gil {
 public:
  Gil() = default;
  Gil(const Gil&) = delete;

 private:
  struct Held {
    Held() : state(PyGILState_Ensure()) {}
    ~Held() {
      if (!is_abandoned()) PyGILState_Release(state);
    }

    const PyGILState_STATE state;
  };

  const HostCall call_;
  const Held held_;
};

// It is not inlined into a destructor, where unwinding would end the process before reaching `gil`.
[[gnu::noinline]] inline void release(PyObject* object) {
  if (!Py_IsInitialized()) return;
  const Gil gil;
  Py_DECREF(object);
}

// A reference that any thread may drop, provided that it holds none of the library's locks.
inline std::shared_ptr<void> holding(PyObject* object) {
  Py_INCREF(object);
  return {object, release};
}

// `call` returns false if `function` raised.
inline void record_callback(Arrays inputs, Arrays outputs, PyObject* function,
                            bool (*call)(void* function, const Arrays*, ArrayList*),
                            std::shared_ptr<Communicator> peers) {
  record_function(
      inputs, outputs,
      [held = holding(function), call](Arrays dys) {
        ArrayList gradients;
        if (const HostCall guard; !call(held.get(), &dys, &gradients))
          fail(ErrorKind::host, "`backward` raised an error");
        return gradients;
      },
      std::move(peers));
}

}  // namespace widend::glue
