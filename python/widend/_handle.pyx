"""The Python object that holds a C++ array, and the bridge between its bytes and Python's."""

from cpython.buffer cimport (
    PyBUF_SIMPLE,
    PyBuffer_FillInfo,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cpython.object cimport PyObject, PyTypeObject
from libcpp.vector cimport vector

from widend cimport _cpp
from widend._cpp cimport Array, index_t

from widend._errors import BadType

cdef tuple array_classes = ()
cdef tuple NO_ARGUMENTS = ()


def set_array_classes(*classes):
    """Names the Python class for each storage type, in the order of their numbers."""
    global array_classes
    array_classes = classes


cdef Handle wrap(const Array& array):
    cls = array_classes[<int>array.stype()]
    cdef Handle handle = (<PyTypeObject*>cls).tp_new(<type>cls, <PyObject*>NO_ARGUMENTS, NULL)
    handle.array = array
    return handle


cdef Array* unwrap(Handle handle) except NULL:
    if handle is None or not handle.array.exists():
        raise BadType("expected an NDArray made by nd.array or an operator")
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


cdef class Handle:
    def __init__(self, *args, **kwargs):
        raise BadType(f"{type(self).__name__} cannot be called; make arrays with nd.array")

    @property
    def shape(self):
        """The extent of each axis."""
        cdef Array* array = unwrap(self)
        cdef index_t axis
        return tuple([array.shape()[axis] for axis in range(array.shape().rank())])

    @property
    def ndim(self):
        """The number of axes."""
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
        """False for an array on memory that another library lent read-only."""
        return not unwrap(self).is_read_only()

    @property
    def _version(self):
        return unwrap(self).version()

    def _prepare_write(self):
        """For a dense array that something outside the library is about to write."""
        unwrap(self).writable()

    def detach(self):
        """The same elements, cut off from autograd."""
        return wrap(unwrap(self).detached())


cdef class HostBytes:
    """The bytes of a dense CPU array, through the buffer protocol. It keeps them alive."""

    cdef Array array
    cdef bint writable

    def __cinit__(self, Handle handle, bint writable):
        self.array = unwrap(handle)[0]
        self.writable = writable
        if not self.array.is_dense() or self.array.context().type != _cpp.DeviceType.cpu:
            raise BadType("only a dense array on the CPU has bytes that the host can read")
        if writable:
            self.array.writable()

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.array.data(), self.array.bytes(),
                          not self.writable, flags)


cdef class Borrowed:
    """Lends a contiguous buffer to operators as a flat array, inside a `with` block only."""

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
