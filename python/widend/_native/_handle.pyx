"""The Python object that holds a C++ array, and the bridge between its bytes and Python's."""

cimport cython
from cpython.buffer cimport (
    PyBUF_F_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_ND,
    PyBUF_SIMPLE,
    PyBUF_STRIDES,
    PyBUF_WRITABLE,
    PyBuffer_FillInfo,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.object cimport PyObject, PyTypeObject
from libcpp.utility cimport move
from libcpp.vector cimport vector

from widend._native cimport _cpp
from widend._native._cpp cimport Array, index_t
from widend._native._frames cimport PyEval_GetFrame, PyFrameObject, code_of

import os

from widend import _dtypes, _temporaries
from widend._errors import MXTypeError, MXBufferError

cdef str PACKAGE = os.path.dirname(_dtypes.__file__) + os.sep
cdef tuple array_classes = ()
cdef tuple NO_ARGUMENTS = ()

# The struct module's letter for each dtype that it knows.
cdef dict FORMATS = {
    code: _dtypes.scalar_type(code)().dtype.char.encode()
    for name, code in _dtypes.CODES.items() if name not in _dtypes.EXTENDED
} | {_dtypes.CODES["complex64"]: b"Zf", _dtypes.CODES["complex128"]: b"Zd"}


# What a buffer points to, and keeps alive.
cdef cppclass Export:
    Array array
    Py_ssize_t shape[32]
    Py_ssize_t strides[32]


def set_array_classes(*classes):
    """Names the Python class for each storage type, in the order of their numbers."""
    global array_classes
    array_classes = classes


cdef tuple calling_instruction():
    """The code and the offset of the instruction, outside this package, that is calling it."""
    frame = <object>PyEval_GetFrame()
    while True:
        code = code_of(<PyFrameObject*>frame)
        if not (<str>code.co_filename).startswith(PACKAGE) or (back := frame.f_back) is None:
            return code, frame.f_lasti
        frame = back


def mark_copy(Handle copy):
    """Records which instruction made a copy that could be taken for a view: see _temporaries.py."""
    copy._copied_at = calling_instruction()
    return copy


cdef inline Handle new_handle(const Array& array):
    cls = array_classes[<int>array.stype()]
    return (<PyTypeObject*>cls).tp_new(<type>cls, <PyObject*>NO_ARGUMENTS, NULL)


cdef Handle wrap(const Array& array):
    handle = new_handle(array)
    handle.array = array
    return handle


cdef Handle wrap_moved(Array& array):
    handle = new_handle(array)
    handle.array = move(array)
    return handle


cdef Array* unwrap(Handle handle) except NULL:
    if handle is None or not handle.array.exists():
        if handle is not None and handle._is_sharded:
            raise MXTypeError(
                "this call does not take a sharded array; pass its `local` or `gather()`")
        raise MXTypeError("expected an NDArray made by nd.array or an operator")
    return &handle.array


cdef list wrap_all(const Array* arrays, size_t count):
    cdef size_t i
    return [wrap(arrays[i]) for i in range(count)]


cdef vector[Array] unwrap_all(handles) except *:
    """None becomes no array."""
    cdef vector[Array] arrays
    for handle in handles:
        arrays.push_back(Array() if handle is None else unwrap(handle)[0])
    return arrays


cdef _cpp.Context to_context(tuple device) except *:
    cdef _cpp.Context context
    context.type = <_cpp.DeviceType><int>device[0]
    context.id = device[1]
    return context


cdef _cpp.Shape to_shape(extents) except *:
    cdef _cpp.Shape shape
    for extent in extents:
        shape.push_back(extent)
    return shape


@cython.no_gc  # Its members lead to no cycle.
cdef class Handle:
    # A sharded array holds no C++ array, and runs the calls that are given it.
    _is_sharded = False

    def __init__(self, *args, **kwargs):
        raise MXTypeError(f"{type(self).__name__} cannot be called; make arrays with nd.array")

    @property
    def shape(self):
        """The array's length along each axis, as a tuple."""
        cdef Array* array = unwrap(self)
        cdef index_t axis
        return tuple([array.shape()[axis] for axis in range(array.shape().rank())])

    @property
    def ndim(self):
        """The array's number of axes."""
        return unwrap(self).shape().rank()

    @property
    def _dtype_code(self):
        return <int>unwrap(self).dtype()

    @property
    def _device(self):
        cdef _cpp.Context context = unwrap(self).context()
        return <int>context.type, context.id

    @property
    def writable(self):
        """Whether the array can be written: False on a read-only file or shared buffer."""
        return not unwrap(self).is_read_only()

    @property
    def _version(self):
        return unwrap(self).version()

    @property
    def _address(self):
        return <size_t>unwrap(self).data()

    @property
    def _is_mask(self):
        return _cpp.is_mask(unwrap(self)[0])

    def _mark_as_mask(self, version=None):
        """Marks the array as a mask. A mask that it was part of at `version` stays one too."""
        _cpp.mark_as_mask(unwrap(self)[0], self._version if version is None else version)

    @property
    def _is_tracked(self):
        return _cpp.is_tracked(unwrap(self)[0])

    @property
    def _fresh_grad(self):
        return _cpp.has_fresh_grad(unwrap(self)[0])

    @_fresh_grad.setter
    def _fresh_grad(self, bint is_fresh):
        _cpp.set_fresh_grad(unwrap(self)[0], is_fresh)

    def _refuse_if_temporary(self, op):
        """Raises if this is a marked copy, and the statement that made it is now writing to it."""
        if self._copied_at is not None:
            _temporaries.check_write(self._copied_at, calling_instruction(), op)

    def _overlaps(self, Handle other):
        return unwrap(self).overlaps(unwrap(other)[0])

    def _rebind(self, Handle other):
        """Makes this handle refer to the array that `other` refers to."""
        self.array = unwrap(other)[0]

    def _export(self):
        """An alias, whose memory another library may read and write while the alias exists."""
        return wrap(_cpp.lend(unwrap(self)[0]))

    def _prepare_write(self):
        """Commits a dense array's memory. That counts as a write, but a mask stays a mask."""
        version, was_mask = self._version, self._is_mask
        unwrap(self).writable()
        if was_mask:
            self._mark_as_mask(version)

    def detach(self):
        """Returns an array on the same memory that autograd does not track."""
        cdef Handle detached = wrap(unwrap(self).detached())
        detached._copied_at = self._copied_at
        return detached

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef Array* array = unwrap(self)
        if not array.is_dense() or array.context().type != _cpp.DeviceType.cpu:
            raise MXBufferError("only a dense array on the CPU is a buffer; copy it with asnumpy")
        letter = FORMATS.get(<int>array.dtype())
        if letter is None:
            raise MXBufferError(
                f"buffers have no {self.dtype.__name__}; share it with np.asarray or DLPack")
        if not flags & PyBUF_FORMAT:  # torch.asarray and np.frombuffer would guess a dtype.
            raise MXBufferError(
                "this would take the array's bytes without its dtype; use torch.from_dlpack or "
                "np.asarray for its values, or memoryview for its bytes")
        if (flags & PyBUF_F_CONTIGUOUS == PyBUF_F_CONTIGUOUS and array.size()
                and array.size() not in (*self.shape, 1)):
            raise MXBufferError("the array is row-major, and not in Fortran's order")
        if flags & PyBUF_WRITABLE:
            if array.is_read_only():
                raise MXBufferError("the array is read-only")
            array.writable()
        cdef _cpp.Shape strides = array.shape().strides()
        cdef index_t axis, rank = strides.rank()
        view.itemsize = _dtypes.item_size(<int>array.dtype())
        cdef Array exported = _cpp.lend(array[0])
        cdef Export* export = new Export()
        export.array = exported
        for axis in range(rank):
            export.shape[axis] = array.shape()[axis]
            export.strides[axis] = strides[axis] * view.itemsize
        cdef bint has_shape = flags & PyBUF_ND
        view.buf, view.len, view.obj = <void*>array.data(), array.bytes(), self
        view.readonly, view.ndim = array.is_read_only(), <int>rank if has_shape else 1
        view.format = <char*>(<bytes>letter)
        view.shape = &export.shape[0] if has_shape and rank else NULL
        has_strides = flags & PyBUF_STRIDES == PyBUF_STRIDES
        view.strides = &export.strides[0] if has_strides and rank else NULL
        view.suboffsets = NULL
        view.internal = export

    def __releasebuffer__(self, Py_buffer* view):
        cdef Export* export = <Export*>view.internal
        del export


cdef class CommunicatorHandle:
    """Holds a widend::Communicator."""


cdef class HostBytes:
    """The bytes of a dense CPU array, through the buffer protocol. It keeps them alive.

    Unless `prepared` is false, a writable one first commits the memory for all its bytes.
    """

    cdef Array array
    cdef bint writable

    def __cinit__(self, Handle handle, bint writable, bint prepared=True):
        self.array = unwrap(handle)[0]
        self.writable = writable
        if not self.array.is_dense() or self.array.context().type != _cpp.DeviceType.cpu:
            raise MXTypeError("only a dense array on the CPU has bytes that the host can read")
        with nogil:
            self.array.data()
            if writable and prepared:
                self.array.writable()

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.array.data(), self.array.bytes(),
                          not self.writable, flags)


cdef class Borrowed:
    """A flat array on a contiguous buffer's memory, valid inside a `with` block only."""

    cdef Py_buffer view
    cdef Array array

    def __cinit__(self, source, index_t count, int dtype_code):
        PyObject_GetBuffer(source, &self.view, PyBUF_SIMPLE)
        cdef _cpp.Shape shape
        shape.push_back(count)
        self.array = Array.borrow(self.view.buf, shape, <_cpp.DType>dtype_code)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    def __enter__(self):
        return wrap(self.array)

    def __exit__(self, *exception):
        pass
