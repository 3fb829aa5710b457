// widend::Communicator on a Python object: see dist/_communicator.py.
#pragma once

#include "_glue.h"
#include "widend/communicator.h"

namespace widend::glue {

class PythonCommunicator final : public Communicator {
 public:
  using Wrap = PyObject* (*)(const Array&);

  PythonCommunicator(index_t rank, index_t count, PyObject* transport, Wrap wrap)
      : Communicator(rank, count), held_(holding(transport)), transport_(transport), wrap_(wrap) {}

  index_t sequence_number() override {
    const Gil gil;
    return number_in(PyObject_GetAttrString(transport_, "sequence_number"));
  }

  index_t agree(const std::string& step, index_t value) override {
    const Gil gil;
    return number_in(PyObject_CallMethod(transport_, "agree", "sL", step.c_str(),
                                         static_cast<long long>(value)));
  }

  void all_to_all(const std::string& step, const MessageBuffer& sent,
                  const MessageBuffer& received) override {
    const Gil gil;
    Py_DECREF(checked(PyObject_CallMethod(transport_, "all_to_all", "sNNNN", step.c_str(),
                                          wrap_(sent.values), bytes_of(sent.starts),
                                          wrap_(received.values), bytes_of(received.starts))));
  }

  void all_reduce(const std::string& step, const Array& values) override {
    const Gil gil;
    Py_DECREF(checked(
        PyObject_CallMethod(transport_, "all_reduce_in_place", "sN", step.c_str(), wrap_(values))));
  }

  void report() noexcept override { call_with_error("report"); }
  void wait_for_report() noexcept override { call_with_error("wait_for_report"); }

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
  [[gnu::noinline]] void call_with_error(const char* method) const {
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

inline std::shared_ptr<Communicator> python_communicator(index_t rank, index_t count,
                                                         PyObject* transport,
                                                         PythonCommunicator::Wrap wrap) {
  return std::make_shared<PythonCommunicator>(rank, count, transport, wrap);
}

}  // namespace widend::glue
