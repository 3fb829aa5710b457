"""Sharing memory with other libraries, through DLPack's capsules and through buffers."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport (
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint64_t
from libc.stdlib cimport calloc, free

from widend cimport _cpp
from widend._cpp cimport Array, index_t
from widend._handle cimport Handle, unwrap, wrap

from widend import _dtypes
from widend._errors import BadType, BadValue


# DLPack's DLManagedTensor, with its nested structs written out.
cdef struct Tensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t rank
    uint8_t kind
    uint8_t bits
    uint16_t lanes
    index_t* shape
    index_t* strides
    uint64_t byte_offset
    void* manager
    void (*deleter)(Tensor*) noexcept nogil


cdef struct Export:
    Tensor tensor
    index_t shape[32]


cdef const char* FRESH = b"dltensor"
cdef const char* USED = b"used_dltensor"

# DLPack's kind and width of each dtype.
_TYPES = {
    "int8": (0, 8), "int32": (0, 32), "int64": (0, 64), "uint8": (1, 8), "float16": (2, 16),
    "float32": (2, 32), "float64": (2, 64), "bfloat16": (4, 16), "bool": (6, 8),
}


cdef void end_export(Tensor* tensor) noexcept nogil:
    cdef Array* array = <Array*>tensor.manager
    del array
    free(tensor)


cdef void drop_capsule(object capsule) noexcept:
    if PyCapsule_IsValid(capsule, FRESH):  # Nobody took it.
        end_export(<Tensor*>PyCapsule_GetPointer(capsule, FRESH))


def to_capsule(Handle handle):
    """The capsule keeps the elements of a dense array alive."""
    cdef Array array = unwrap(handle).detached()
    kind, bits = _TYPES[_dtypes.NAMES[<int>array.dtype()]]
    cdef Export* export = <Export*>calloc(1, sizeof(Export))
    if export == NULL:
        raise MemoryError()
    cdef Tensor* tensor = &export.tensor
    tensor.data = <void*>array.data()
    tensor.device_type = <int32_t>array.context().type
    tensor.device_id = 0 if tensor.device_type == 1 else <int32_t>array.context().id
    tensor.rank = <int32_t>array.shape().rank()
    tensor.kind, tensor.bits, tensor.lanes = kind, bits, 1
    for axis in range(tensor.rank):
        export.shape[axis] = array.shape()[axis]
    tensor.shape = export.shape
    tensor.manager = new Array(array)
    tensor.deleter = end_export
    return PyCapsule_New(tensor, FRESH, drop_capsule)


cdef class Import:
    """Ends another library's export when the last array on its memory is gone."""

    cdef Tensor* tensor

    def __dealloc__(self):
        if self.tensor != NULL and self.tensor.deleter != NULL:
            self.tensor.deleter(self.tensor)


def from_capsule(capsule):
    if not PyCapsule_IsValid(capsule, FRESH):
        raise BadType("from_dlpack: `dlpack` must be a DLPack capsule that has not been used")
    cdef Tensor* tensor = <Tensor*>PyCapsule_GetPointer(capsule, FRESH)
    names = [name for name, code in _TYPES.items() if code == (tensor.kind, tensor.bits)]
    if not names or tensor.lanes != 1 or tensor.device_type not in (1, 2):
        raise BadType(f"from_dlpack: widend has no dtype of kind {tensor.kind} and {tensor.bits} "
                      f"bits on a device of type {tensor.device_type}")
    cdef _cpp.Shape shape
    for axis in range(tensor.rank):
        shape.push_back(tensor.shape[axis])
    cdef index_t step = 1
    for axis in reversed(range(tensor.rank if tensor.strides != NULL and shape.size() else 0)):
        if shape[axis] > 1 and tensor.strides[axis] != step:
            raise BadValue("from_dlpack: the tensor is not contiguous; copy it first")
        step *= shape[axis]
    cdef _cpp.Context context
    context.type = <_cpp.DeviceType>tensor.device_type
    context.id = tensor.device_id
    cdef Import owner = Import()
    result = wrap(Array.adopt(<char*>tensor.data + tensor.byte_offset, shape,
                              <_cpp.DType><int>_dtypes.CODES[names[0]], context,
                              _cpp.holding(owner), False))
    PyCapsule_SetName(capsule, USED)
    owner.tensor = tensor
    return result


cdef class Lent:
    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


def from_buffer(source, tuple extents, int dtype_code):
    """An array on a contiguous buffer of the right size. It is read-only if that is."""
    cdef Lent owner = Lent()
    PyObject_GetBuffer(source, &owner.view, PyBUF_SIMPLE)
    cdef _cpp.Shape shape
    for extent in extents:
        shape.push_back(extent)
    cdef _cpp.Context context
    return wrap(Array.adopt(owner.view.buf, shape, <_cpp.DType>dtype_code, context,
                            _cpp.holding(owner), owner.view.readonly))
