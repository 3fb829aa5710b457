"""The one entry point of every operator: Python arguments in, typed C++ values on."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cython.operator cimport dereference
from cpython.weakref cimport PyWeakref_NewRef
from libc.stdint cimport INT64_MIN, uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.string cimport string
from libcpp.utility cimport move
from libcpp.vector cimport vector

from widend._native cimport _cpp
from widend._native._cpp cimport Array, Operation, ParamKind, SharedOperation, index_t
from widend._native._frames cimport PyEval_GetFrame, PyFrameObject, code_of
from widend._native._handle cimport Handle, unwrap, wrap_all, wrap_moved

import numbers
from types import MethodType

import numpy as np

from widend import _arguments, _np_shape, _tuple_assignment
from widend._errors import MXTypeError, as_mxnet_error

cdef enum:
    MAX_INPUTS = 8
    # An elementwise call on this few elements takes less time than giving up the GIL.
    TINY = 512

cdef index_t MAX_RANK = _arguments.MAX_RANK
cdef object MISSING = object()

# Those after the numbers are refused: their own methods would repeat, format or leave autograd.
cdef tuple OPERANDS = (
    Handle, float, int, complex, np.generic, np.ndarray, list, tuple, str, bytes, type(None))


cdef inline bint is_operand(value) except -1:
    return isinstance(value, Handle) or type(value) is float or isinstance(value, OPERANDS)


cdef inline bint is_sharded(value) noexcept:
    """Costs an ordinary array no attribute lookup."""
    return isinstance(value, Handle) and not (<Handle>value).array.exists() and value._is_sharded


cdef inline bint is_local(value) noexcept:
    return isinstance(value, Handle) and (<Handle>value).array.exists()


cdef inline bint are_local(tuple values) noexcept:
    for value in values:
        if not is_local(value):
            return False
    return True


cdef list decoded(vector[string] texts):
    return [text.decode() for text in texts]


cdef _cpp.Scalar to_scalar(value) except *:
    cdef int overflow
    cdef index_t whole
    if type(value) is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return _cpp.Scalar(whole)
    if type(value) is not float:
        value = _arguments.exact_number(value)
        if type(value) is int:
            if -2**63 <= value < 2**63:
                return _cpp.Scalar(<index_t>value)
            if 0 < value < 2**64:
                return _cpp.Scalar(<uint64_t>value)
            return _cpp.Scalar.huge_integer(_arguments.number(value))
    return _cpp.Scalar(<double>value)


cdef inline bint is_plain_integer(value) except -1:
    """Whether it needs no parsing. The lowest int64 does: it stands for None in limits."""
    cdef int overflow
    return (type(value) is int and PyLong_AsLongLongAndOverflow(value, &overflow) != INT64_MIN
            and not overflow)


cdef int set_integers(Operation* operation, index_t at, value, bint nullable) except -1:
    cdef _cpp.Shape plain, parsed
    for entry in <tuple>value if type(value) is tuple else (value,):
        if not is_plain_integer(entry) or plain.rank() == MAX_RANK:
            break
        plain.push_back(entry)
    else:
        _cpp.set_param[_cpp.Shape](operation[0], at, plain)
        return 0
    for extent in _arguments.integers(value, nullable):
        parsed.push_back(extent)
    _cpp.set_param[_cpp.Shape](operation[0], at, parsed)
    return 0


cdef int set_param(Operation* operation, const _cpp.ParamInfo* param, index_t at, value) except -1:
    cdef vector[double] reals
    cdef _cpp.Context context
    cdef ParamKind kind = param.kind
    if type(value) is str and (value == "None" or not value):
        value = None
    if value is None:
        if param.nullable:
            _cpp.set_none(operation[0], at)
        elif param.required:
            raise TypeError("must be given")
    elif kind == ParamKind.flag:
        _cpp.set_param[cbool](
            operation[0], at, value if type(value) is bool else _arguments.flag(value))
    elif kind == ParamKind.integer:
        _cpp.set_param[index_t](
            operation[0], at, value if is_plain_integer(value) else _arguments.integer(value))
    elif kind == ParamKind.real:
        if isinstance(value, Handle):
            if _cpp.is_recording() and value._is_tracked:
                raise TypeError("is taken as a number, which has no gradient; detach() it")
            value = value.asscalar()
        _cpp.set_param[double](
            operation[0], at, value if type(value) is float else _arguments.number(value))
    elif kind == ParamKind.reals:
        reals = _arguments.numbers(value)
        _cpp.set_param[vector[double]](operation[0], at, reals)
    elif kind == ParamKind.scalar:
        _cpp.set_param[_cpp.Scalar](operation[0], at, to_scalar(value))
    elif kind == ParamKind.integers or kind == ParamKind.limits:
        set_integers(operation, at, value, kind == ParamKind.limits)
    elif kind == ParamKind.dtype:
        _cpp.set_param[_cpp.DType](operation[0], at, <_cpp.DType><int>_arguments.dtype(value))
    elif kind == ParamKind.text:
        _cpp.set_param[string](operation[0], at, <string>str(value).encode())
    elif kind == ParamKind.context:
        device_type, context.id = _arguments.context(value)
        context.type = <_cpp.DeviceType><int>device_type
        _cpp.set_param[_cpp.Context](operation[0], at, context)
    else:
        choices = decoded(param.choices)
        _cpp.set_param[index_t](operation[0], at, _arguments.choice(value, choices))
    return 0


cdef class BoundOperator:
    """An operator with its parameters, for a graph's node."""


@cython.final  # Or each cpdef method would first look for an override, on every call.
cdef class Operator:
    cdef const _cpp.OpInfo* info  # Borrowed: the registry outlives the interpreter.
    cdef bint takes_arrays_alone  # A call may give each input by position, and no parameter.
    cdef str label
    cdef tuple slots  # The names of the inputs and parameters, then "out" and "name".
    cdef dict slot_of
    cdef vector[index_t] positional  # The slot of each positional argument.
    cdef dict __dict__

    @staticmethod
    cdef Operator of(const _cpp.OpInfo* info):
        cdef Operator self = Operator.__new__(Operator)
        self.info = info
        self.label = info.names[0].decode().lstrip("_")
        inputs, params = self._inputs(), self._params()
        self.slots = (*[entry[0] for entry in inputs + params], "out", "name")
        self.slot_of = {name: slot for slot, name in enumerate(self.slots)}
        keyword_only = {entry[0] for entry in params if entry[3]}
        self.positional = [self.slot_of[n] for n in self.slots if n not in keyword_only]
        self.takes_arrays_alone = (
            not info.variadic and not info.many and len(inputs) <= MAX_INPUTS
            and all([entry[2] is not None for entry in params]))
        return self

    def __init__(self):
        raise MXTypeError("operators come from the registry")

    def _declaration(self):
        return decoded(self.info.names), self.info.doc.decode()

    def _is_method(self):
        return self.info.is_method

    def _is_variadic(self):
        return self.info.variadic

    def _gives_list(self):
        return self.info.many

    def _shape_depends_on_values(self):
        return self.info.shape_depends_on_values

    def _dtype_depends_on_values(self):
        return self.info.dtype_depends_on_values

    def _param_types(self):
        """Each parameter's kind, whether it takes None, and its choices."""
        cdef vector[_cpp.ParamInfo] params = self.info.params
        return [(<int>p.kind, p.nullable, decoded(p.choices)) for p in params]

    def _inputs(self):
        cdef vector[_cpp.InputInfo] inputs = self.info.inputs
        return [(entry.name.decode(), entry.doc.decode()) for entry in inputs]

    def _optional_inputs(self):
        cdef vector[_cpp.InputInfo] inputs = self.info.inputs
        return [entry.name.decode() for entry in inputs if entry.optional]

    def _params(self):
        cdef vector[_cpp.ParamInfo] params = self.info.params
        return [
            (p.name.decode(), p.doc.decode(), None if p.required else p.default_text.decode(),
             p.keyword_only)
            for p in params
        ]

    @property
    def __signature__(self):
        from widend._describe import signature
        return signature(self)

    def __repr__(self):
        return f"<operator {self.label}>"

    def __reduce__(self):
        return self.__name__

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args, **kwargs):
        cdef bint variadic = self.info.variadic
        cdef Array[MAX_INPUTS] few
        cdef vector[Array] many
        cdef Array* inputs = few
        cdef index_t given = len(args) if variadic else self.info.inputs.size(), count = 0, i
        if self.takes_arrays_alone and len(args) == given and are_local(args):
            out = kwargs.get("out") if len(kwargs) == 1 else None
            if not kwargs or (is_local(out) and (<Handle>out)._copied_at is None):
                for i in range(given):
                    inputs[i] = (<Handle>args[i]).array
                return self.run(self.info.plain, inputs, given, out)
        cdef list values = self.sort_arguments((args,) if variadic else args, kwargs)
        if given > MAX_INPUTS:
            many.resize(given)
            inputs = many.data()
        cdef index_t out_slot = len(values) - 2
        out = None if values[out_slot] is MISSING else values[out_slot]
        if out is not None:
            for target in out if isinstance(out, (list, tuple)) else (out,):
                if isinstance(target, Handle) and (<Handle>target)._copied_at is not None:
                    target._refuse_if_temporary(self.label)
                if is_sharded(target):
                    return self.hand_over(target, values, out)
        for i in range(given):
            if is_sharded(args[i] if variadic else values[i]):
                return self.hand_over(args[i] if variadic else values[i], values, out)
            if variadic:
                inputs[count] = self.array_argument(args[i], 0)[0]
            elif self.info.inputs[i].optional and (values[i] is MISSING or values[i] is None):
                continue
            else:
                inputs[count] = self.array_argument(values[i], i)[0]
            count += 1
        if self.info.many:
            return self.run_many(self.bind(values), inputs, count, out)
        if isinstance(out, (list, tuple)) and len(out) == 1:
            self.run(self.bind(values), inputs, count, out[0])
            return out
        return self.run(self.bind(values), inputs, count, out)

    def _infer(self, *args, **kwargs):
        """The shape, dtype code and storage type code of each result that a call would give.

        Only the arrays' specs are passed on. An extent that depends on values is None. One operand
        of a binary operator may be a number.
        """
        cdef list values = self.sort_arguments((args,) if self.info.variadic else args, kwargs)
        cdef vector[_cpp.Spec] specs, results
        cdef Array array
        cdef index_t i, axis
        given = args if self.info.variadic else values[:self.info.inputs.size()]
        if values[len(values) - 2] is not MISSING:
            raise MXTypeError(f"{self.label}: inference takes no `out`")
        for i, value in enumerate(given):
            if self.info.elementwise and len(given) == 2 and _arguments.is_number(value):
                array = self.array_argument(given[1 - i], 1 - i)[0]
                specs.push_back(
                    _cpp.number_spec(self.info.promotion, to_scalar(value), array.spec()))
            elif self.info.variadic or not (
                    self.info.inputs[i].optional and (value is MISSING or value is None)):
                array = self.array_argument(value, 0 if self.info.variadic else i)[0]
                specs.push_back(array.spec())
        cdef SharedOperation operation = self.bind(values)
        results = _cpp.infer(dereference(operation), _cpp.Specs(specs.data(), specs.size()))
        inferred = []
        for i in range(<index_t>results.size()):
            extents = [results[i].shape[axis] for axis in range(results[i].shape.rank())]
            shape = tuple([None if extent < 0 else extent for extent in extents])
            inferred.append((shape, <int>results[i].dtype, <int>results[i].stype))
        return inferred

    def _with(self, dict params):
        cdef BoundOperator bound = BoundOperator()
        cdef index_t i
        bound.operation = self.bind(self.sort_arguments((), params))
        bound.inputs = [
            (self.slots[i], self.info.inputs[i].auxiliary)
            for i in range(<index_t>self.info.inputs.size())
            if not self.info.inputs[i].optional or dereference(bound.operation).takes(i)
        ]
        try:
            bound.output_count = dereference(bound.operation).output_count()
        except ValueError as error:
            raise as_mxnet_error(error, f"{self.label}: {error}") from None
        return bound

    cpdef _arithmetic(self, lhs, rhs, out=None):
        """Calls a binary operator on two arrays, or on one and a number."""
        cdef Array[2] inputs
        if is_local(lhs) and is_local(rhs):
            inputs[0] = (<Handle>lhs).array
            inputs[1] = (<Handle>rhs).array
            return self.run(self.info.plain, inputs, 2, out)
        if is_sharded(lhs) or is_sharded(rhs):
            return (lhs if is_sharded(lhs) else rhs)._run_arithmetic(self, lhs, rhs, out)
        cdef index_t known = 0 if isinstance(lhs, Handle) else 1
        other = lhs if known else rhs
        inputs[known] = self.array_argument(rhs if known else lhs, known)[0]
        plain = type(other) is float or type(other) is int
        if not plain and not isinstance(other, Handle) and _arguments.is_complex_number(other):
            return self._arithmetic(*(rhs if known else lhs)._complex_operands(lhs, rhs), out)
        if isinstance(other, Handle) or not (plain or _arguments.is_number(other)):
            inputs[1 - known] = self.array_argument(other, 1 - known)[0]
            return self.run(self.info.plain, inputs, 2, out)
        try:
            inputs[1 - known] = _cpp.number_operand(
                self.info.promotion, to_scalar(other), inputs[known])
        except ValueError as error:
            raise as_mxnet_error(error, f"{self.label}: {error}") from None
        return self.run(self.info.plain, inputs, 2, out)

    cpdef _operator(self, lhs, rhs, out=None):
        """The same for Python's operators, which give an unknown operand its own turn."""
        if not is_operand(lhs) or not is_operand(rhs):
            return NotImplemented
        return self._arithmetic(lhs, rhs, out)

    cdef object hand_over(self, runner, list values, out):
        cdef index_t count = self.info.inputs.size()
        inputs = values[0] if self.info.variadic else values[:count]
        given = zip(self.slots[count:-2], values[count:-2])
        params = {name: value for name, value in given if value is not MISSING}
        return runner._run(self, [None if x is MISSING else x for x in inputs], params, out)

    cdef list sort_arguments(self, tuple args, dict kwargs):
        cdef list values = [MISSING] * len(self.slots)
        cdef index_t i, slot
        if len(args) > <index_t>self.positional.size():
            raise MXTypeError(f"{self.label}: takes at most {self.positional.size()} positional "
                              f"arguments, not {len(args)}")
        for i in range(len(args)):
            values[self.positional[i]] = args[i]
        for name, value in kwargs.items():
            slot = self.slot_of.get(name, -1)
            if slot < 0:
                if name == "dtype" and value is None:  # As np.mean passes it.
                    continue
                raise MXTypeError(f"{self.label}: has no argument `{name}`; it takes "
                                  + ", ".join(self.slots))
            if values[slot] is not MISSING:
                raise MXTypeError(f"{self.label}: `{name}` was given twice")
            values[slot] = value
        return values

    cdef Array* array_argument(self, value, index_t slot) except NULL:
        """Borrowed from `value`: each copy of a handle costs two atomic operations."""
        if isinstance(value, Handle):
            return unwrap(<Handle>value)
        if value is MISSING:
            raise MXTypeError(f"{self.label}: `{self.slots[slot]}` must be given")
        raise MXTypeError(f"{self.label}: `{self.slots[slot]}` must be an NDArray, not "
                          f"{type(value).__name__}; convert it with nd.array")

    cdef SharedOperation bind(self, list values) except *:
        if self.info.params.empty():
            return self.info.plain
        cdef shared_ptr[Operation] operation = self.info.create()
        cdef index_t first = self.info.inputs.size(), i
        for i in range(<index_t>self.info.params.size()):
            value = values[first + i]
            if value is MISSING and not self.info.params[i].required:
                continue
            try:
                if value is MISSING:
                    raise TypeError("must be given")
                set_param(&dereference(operation), &self.info.params[i], i, value)
            except (TypeError, ValueError) as error:
                message = f"{self.label}: `{self.slots[first + i]}` {error}"
                raise as_mxnet_error(error, message) from None
        return SharedOperation(move(operation))

    cdef object run(self, const SharedOperation& operation, const Array* inputs, size_t count, out):
        cdef Array target, result
        cdef size_t i
        cdef bint tiny = self.info.elementwise
        if out is not None:
            target = self.array_argument(out, len(self.slots) - 2)[0]
        for i in range(count):
            tiny = tiny and inputs[i].is_dense() and inputs[i].size() <= TINY
        if tiny:
            result = _cpp.invoke(operation, _cpp.Arrays(inputs, count), target)
        else:
            with nogil:
                result = _cpp.invoke(operation, _cpp.Arrays(inputs, count), target)
        return wrap_moved(result) if out is None else out

    cdef object run_many(self, SharedOperation operation, const Array* inputs, size_t count, out):
        """As in MXNet, a lone result comes without its list."""
        cdef vector[Array] targets, results
        for target in out if isinstance(out, (list, tuple)) else () if out is None else (out,):
            targets.push_back(self.array_argument(target, len(self.slots) - 2)[0])
        with nogil:
            results = _cpp.invoke_many(operation, _cpp.Arrays(inputs, count),
                                       _cpp.Arrays(targets.data(), targets.size()))
        if not targets.empty():
            return out
        if results.size() == 1:
            return wrap_moved(results[0])
        return wrap_all(results.data(), results.size())


cdef list registry = [
    Operator.of(_cpp.all_operators()[i]) for i in range(_cpp.all_operators().size())
]
cdef dict by_name = {op._declaration()[0][0]: op for op in registry}
cdef Operator add = by_name["broadcast_add"], subtract = by_name["broadcast_sub"]
cdef Operator multiply = by_name["broadcast_mul"], divide = by_name["broadcast_div"]
cdef Operator less = by_name["broadcast_lesser"], at_most = by_name["broadcast_lesser_equal"]
cdef Operator greater = by_name["broadcast_greater"], at_least = by_name["broadcast_greater_equal"]
cdef Operator equal = by_name["broadcast_equal"], unequal = by_name["broadcast_not_equal"]


def all_operators():
    return list(registry)


cdef bint has_numbers(value) except -1:
    """Only what has none is simply unequal to an array: a plain False would pass for a mask."""
    return (isinstance(value, (Handle, float, int, list, tuple, range))
            or isinstance(value, numbers.Number) or hasattr(value, "__array__"))


# Subclasses then inherit the type's slots, where they would look each method up by its name.
@cython.c_api_binop_methods(True)
cdef class Arithmetic(Handle):
    """The commonest operators, which a frame of Python would make twice as slow on tiny arrays."""

    def __add__(lhs, rhs):
        return add._operator(lhs, rhs)

    def __iadd__(self, other):
        return add._operator(self, other, self)

    def __sub__(lhs, rhs):
        return subtract._operator(lhs, rhs)

    def __isub__(self, other):
        return subtract._operator(self, other, self)

    def __mul__(lhs, rhs):
        return multiply._operator(lhs, rhs)

    def __imul__(self, other):
        return multiply._operator(self, other, self)

    def __truediv__(lhs, rhs):
        return divide._operator(lhs, rhs)

    def __itruediv__(self, other):
        return divide._operator(self, other, self)

    def __lt__(self, other):
        return less._operator(self, other)

    def __le__(self, other):
        return at_most._operator(self, other)

    def __gt__(self, other):
        return greater._operator(self, other)

    def __ge__(self, other):
        return at_least._operator(self, other)

    def __eq__(self, other):
        return equal._arithmetic(self, other) if has_numbers(other) else NotImplemented

    def __ne__(self, other):
        return unequal._arithmetic(self, other) if has_numbers(other) else NotImplemented

    def __hash__(self):
        return <size_t><void*>self // 16


cdef Operator get_view = by_name["_getitem"], get_element = by_name["_element"]
cdef Operator fill = by_name["_full"]
cdef object recent = _tuple_assignment.recent, is_np_shape = _np_shape.is_np_shape


cdef inline bint is_row_of(Handle handle, key) except -1:
    """Whether the key is one integer, within the first axis of a dense array that has elements."""
    if not (is_plain_integer(key) and handle.array.exists() and handle.array.is_dense()):
        return False
    if handle.array.size() == 0 or handle.array.shape().rank() == 0:
        return False
    if handle.array.shape().rank() == 1 and _cpp.is_recording():
        return False  # Autograd must see a view of just that element.
    return -handle.array.shape()[0] <= <index_t>key < handle.array.shape()[0]


cdef Array row_of(const Array& array, index_t row, bint is_element) except *:
    """A view, or the copy that stands for an element."""
    cdef _cpp.Shape shape
    cdef index_t axis, rows = array.shape()[0]
    for axis in range(1, array.shape().rank()):
        shape.push_back(array.shape()[axis])
    if is_element and not is_np_shape():
        shape.push_back(1)
    cdef shared_ptr[Operation] operation = (get_element if is_element else get_view).info.create()
    _cpp.set_param[index_t](
        dereference(operation), 0, (row + rows if row < 0 else row) * (array.size() // rows))
    _cpp.set_param[_cpp.Shape](dereference(operation), 1, shape)
    if not is_element:
        _cpp.set_param[_cpp.Shape](dereference(operation), 2, shape.strides())
    return _cpp.invoke(SharedOperation(move(operation)), _cpp.Arrays(&array, 1), Array())


cdef Handle item_at(Handle handle, index_t row):
    cdef Array part = row_of(handle.array, row, handle.array.shape().rank() == 1)
    cdef Handle result = wrap_moved(part)
    result._copied_at = handle._copied_at
    return result


cdef class Indexable(Arithmetic):
    """A lone integer, which loops pass, is taken here. Other keys go to nd/_indexing.py."""

    def __getitem__(self, key):
        cdef bint is_general = not is_row_of(self, key)
        part = self._get_by_key(key) if is_general else item_at(self, key)
        cdef PyFrameObject* caller = PyEval_GetFrame()
        cdef bint is_copy = not is_general and self.array.shape().rank() == 1 < self.array.size()
        if caller != NULL and not is_copy:
            recent.views.append(
                (PyWeakref_NewRef(part, None), code_of(caller), (<object>caller).f_lasti))
        return part

    def __setitem__(self, key, value):
        cdef PyFrameObject* caller = PyEval_GetFrame()
        if caller != NULL and recent.views:
            _tuple_assignment.copy_aliased_views(self, value, <object>caller)
        if not ((type(value) is float or is_plain_integer(value)) and is_row_of(self, key)
                and self._copied_at is None and not _cpp.is_mask(self.array)):
            self._set_by_key(key, value)
            return
        cdef shared_ptr[Operation] operation = fill.info.create()
        _cpp.set_param[_cpp.Scalar](dereference(operation), 0, to_scalar(value))
        cdef Array row = row_of(self.array, key, False)
        fill.run(SharedOperation(move(operation)), NULL, 0, wrap_moved(row))

    def __delitem__(self, key):
        raise MXTypeError("an array's elements cannot be deleted")

    def __iter__(self):
        return rows_of(self, len(self))


def rows_of(array, index_t count):
    cdef index_t row
    cdef bint is_plain = type(array).__getitem__ is Indexable.__getitem__
    for row in range(count):
        yield item_at(array, row) if is_plain and is_row_of(array, row) else array[row]
