"""Giant arrays whose elements get their first values on first use: see widend/fills.h.

A step is an operator with its parameters or None, a dtype's code, a seed, a block, and a constant
or None.
"""

from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from widend._native cimport _cpp
from widend._native._cpp cimport Array, index_t, raise_error
from widend._native._handle cimport Handle, to_context, to_shape, unwrap, wrap
from widend._native._operator cimport BoundOperator


cdef extern from "widend/fills.h" namespace "widend" nogil:
    cdef cppclass Number "widend::Scalar":
        cbool is_integer()
        cbool is_whole()
        index_t whole "as<widend::index_t>"()
        double real "as<double>"()

    cdef cppclass FillStep:
        _cpp.SharedOperation operation
        _cpp.DType dtype
        uint64_t seed
        uint64_t block
        Array constant

    cdef cppclass FillAndRows:
        vector[FillStep] steps
        Array rows

    cbool c_set_deferring "widend::set_deferring_fills"(cbool on)
    index_t c_giant_size "widend::giant_size"()
    void c_set_giant_size "widend::set_giant_size"(index_t size) except +raise_error
    cbool has_pending_fill(const Array& array)
    string fill_operator(const FillStep& step) except +raise_error
    vector[pair[string, Number]] fill_parameters(const FillStep& step) except +raise_error
    FillAndRows split_fill(const Array& matrix, index_t most) except +raise_error
    Array c_with_fill "widend::with_fill"(
        const _cpp.Shape& shape, _cpp.DType dtype, _cpp.Context context, vector[FillStep] steps
    ) except +raise_error


def set_deferring(bint on):
    return c_set_deferring(on)


def giant_size():
    return c_giant_size()


def set_giant_size(index_t size):
    c_set_giant_size(size)


def is_pending(Handle array):
    return not array._is_sharded and has_pending_fill(unwrap(array)[0])


cdef object to_number(Number number):
    if number.is_integer() and number.is_whole():
        return number.whole()
    return number.real()


cdef tuple described(FillStep step):
    if step.constant.exists():
        return None, <int>step.dtype, 0, 0, wrap(step.constant)
    cdef vector[pair[string, Number]] numbers = fill_parameters(step)
    params = {entry.first.decode(): to_number(entry.second) for entry in numbers}
    return (fill_operator(step).decode(), params), <int>step.dtype, step.seed, step.block, None


def split(Handle matrix, index_t most):
    """The steps of a lazy matrix's fill, and the numbers of the rows that differ; or else None."""
    cdef Array array = unwrap(matrix)[0]
    cdef FillAndRows parts
    with nogil:
        parts = split_fill(array, most)
    if not parts.rows.exists():
        return None
    return [described(step) for step in parts.steps], wrap(parts.rows)


def with_fill(tuple shape, int dtype, tuple device, list steps):
    cdef vector[FillStep] converted
    cdef FillStep* own
    cdef BoundOperator bound
    cdef Handle constant
    converted.resize(len(steps))
    for i, (bound, code, seed, block, constant) in enumerate(steps):
        own = &converted[i]
        own.dtype, own.seed, own.block = <_cpp.DType><int>code, seed, block
        if bound is not None:
            own.operation = bound.operation
        else:
            own.constant = unwrap(constant)[0]
    return wrap(c_with_fill(to_shape(shape), <_cpp.DType>dtype, to_context(device), converted))
