// widend::Peers on a Python object: see dist/_lockstep.py.
#pragma once

#include "_glue.h"
#include "widend/communicator.h"

namespace widend::glue {

class PythonPeers final : public Peers {
 public:
  using Wrap = PyObject* (*)(const Array&);

  PythonPeers(index_t rank, index_t count, PyObject* transport, Wrap wrap)
      : Peers(rank, count), held_(holding(transport)), transport_(transport), wrap_(wrap) {}

  index_t meetings() override {
    const Gil gil;
    return number_in(PyObject_GetAttrString(transport_, "meetings"));
  }

  index_t meet(const std::string& step, index_t value) override {
    const Gil gil;
    return number_in(
        PyObject_CallMethod(transport_, "meet", "sL", step.c_str(), static_cast<long long>(value)));
  }

  void exchange(const std::string& step, const Parcels& sent, const Parcels& received) override {
    const Gil gil;
    Py_DECREF(checked(PyObject_CallMethod(transport_, "exchange_parcels", "sNNNN", step.c_str(),
                                          wrap_(sent.values), bytes_of(sent.starts),
                                          wrap_(received.values), bytes_of(received.starts))));
  }

  void add_up(const std::string& step, const Array& values) override {
    const Gil gil;
    Py_DECREF(
        checked(PyObject_CallMethod(transport_, "add_up", "sN", step.c_str(), wrap_(values))));
  }

  void report() noexcept override { tell("report"); }
  void settle() noexcept override { tell("settle"); }

 private:
  static PyObject* checked(PyObject* result) {
    if (!result) fail(ErrorKind::host, "the transport raised an error");
    return result;
  }

  static index_t number_in(PyObject* result) {
    const index_t number = PyLong_AsLongLong(checked(result));
    Py_DECREF(result);
    return number;
  }

  static PyObject* bytes_of(const std::vector<index_t>& numbers) {
    return PyBytes_FromStringAndSize(reinterpret_cast<const char*>(numbers.data()),
                                     8 * numbers.size());
  }

  // Passes the exception in flight to a method, and leaves it as Python's current one.
  [[gnu::noinline]] void tell(const char* method) const {
    const Gil gil;
    raise_error();
    PyObject *kind, *error, *traceback;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    Py_XDECREF(PyObject_CallMethod(transport_, method, "(O)", error));
    PyErr_Restore(kind, error, traceback);
  }

  const std::shared_ptr<void> held_;
  PyObject* const transport_;
  const Wrap wrap_;
};

inline std::shared_ptr<Peers> python_peers(index_t rank, index_t count, PyObject* transport,
                                           PythonPeers::Wrap wrap) {
  return std::make_shared<PythonPeers>(rank, count, transport, wrap);
}

}  // namespace widend::glue
