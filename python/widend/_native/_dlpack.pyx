"""Sharing memory with other libraries, through DLPack's capsules and through buffers."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport (
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libcpp.memory cimport shared_ptr

from widend._native cimport _cpp
from widend._native._cpp cimport Array, index_t
from widend._native._handle cimport Handle, to_shape, unwrap, wrap

from widend import _dtypes
from widend._errors import MXTypeError, MXValueError


# DLPack's DLTensor, with its nested structs written out.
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


# DLManagedTensor, and its successor from version 1.0 on.
cdef struct Plain:
    Tensor tensor
    void* manager
    void (*deleter)(Plain*) noexcept nogil


cdef struct Versioned:
    uint32_t major
    uint32_t minor
    void* manager
    void (*deleter)(Versioned*) noexcept nogil
    uint64_t flags
    Tensor tensor


cdef enum:
    READ_ONLY = 1
    IS_COPY = 2
    CPU = 1
    CUDA = 2
    PINNED = 3


# The manager of both forms, of which a capsule uses one.
cdef struct Export:
    Plain plain
    Versioned versioned
    Array* array
    index_t shape[32]
    index_t strides[32]


cdef const char* PLAIN = b"dltensor"
cdef const char* VERSIONED = b"dltensor_versioned"

# DLPack's kind and width of each dtype.
_TYPES = {
    "int8": (0, 8), "int32": (0, 32), "int64": (0, 64), "uint8": (1, 8), "float16": (2, 16),
    "float32": (2, 32), "float64": (2, 64), "bfloat16": (4, 16), "bool": (6, 8),
    "complex64": (5, 64), "complex128": (5, 128), "int16": (0, 16), "uint16": (1, 16),
    "uint32": (1, 32), "uint64": (1, 64), "float8_e4m3fn": (10, 8), "float8_e5m2": (12, 8),
}
_TYPE_OF_CODE = {_dtypes.CODES[name]: pair for name, pair in _TYPES.items()}
_CODE_OF_TYPE = {pair: code for code, pair in _TYPE_OF_CODE.items()}
cdef int INT32 = _dtypes.CODES["int32"], INT64 = _dtypes.CODES["int64"]


cdef void end_export(void* manager) noexcept nogil:
    cdef Array* array = (<Export*>manager).array
    del array
    free(manager)


cdef void end_plain(Plain* managed) noexcept nogil:
    end_export(managed.manager)


cdef void end_versioned(Versioned* managed) noexcept nogil:
    end_export(managed.manager)


cdef void drop_capsule(object capsule) noexcept:
    """Frees an export that no library consumed. A consumer renames the capsule."""
    if PyCapsule_IsValid(capsule, PLAIN):
        end_plain(<Plain*>PyCapsule_GetPointer(capsule, PLAIN))
    elif PyCapsule_IsValid(capsule, VERSIONED):
        end_versioned(<Versioned*>PyCapsule_GetPointer(capsule, VERSIONED))


def to_capsule(Handle handle, bint versioned=False, bint is_copy=False):
    """The capsule keeps the elements of a dense array alive."""
    return capsule_of(unwrap(handle)[0], versioned, is_copy)


cdef object capsule_of(const Array& source, bint versioned, bint is_copy):
    cdef Array array = _cpp.lend(source)
    cdef _cpp.Shape strides = array.shape().strides()
    kind, bits = _TYPE_OF_CODE[<int>array.dtype()]
    cdef Export* export = <Export*>calloc(1, sizeof(Export))
    if export == NULL:
        raise MemoryError()
    cdef Tensor* tensor = &export.versioned.tensor if versioned else &export.plain.tensor
    tensor.data = <void*>array.data()
    tensor.device_type = <int32_t>array.context().type
    tensor.device_id = 0 if tensor.device_type == CPU else <int32_t>array.context().id
    tensor.rank = <int32_t>array.shape().rank()
    tensor.kind, tensor.bits, tensor.lanes = kind, bits, 1
    for axis in range(tensor.rank):
        export.shape[axis], export.strides[axis] = array.shape()[axis], strides[axis]
    tensor.shape, tensor.strides = export.shape, export.strides
    export.array = new Array(array)
    if not versioned:
        export.plain.manager, export.plain.deleter = export, end_plain
        return PyCapsule_New(&export.plain, PLAIN, drop_capsule)
    export.versioned.major = 1
    export.versioned.manager, export.versioned.deleter = export, end_versioned
    export.versioned.flags = READ_ONLY * array.is_read_only() | IS_COPY * is_copy
    return PyCapsule_New(&export.versioned, VERSIONED, drop_capsule)


cdef class Import:
    """Ends another library's export when the last array on its memory is gone."""

    cdef Plain* plain
    cdef Versioned* versioned

    def __dealloc__(self):
        if self.plain != NULL and self.plain.deleter != NULL:
            self.plain.deleter(self.plain)
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)


def from_capsule(capsule):
    cdef Plain* plain = NULL
    cdef Versioned* versioned = NULL
    if PyCapsule_IsValid(capsule, PLAIN):
        plain = <Plain*>PyCapsule_GetPointer(capsule, PLAIN)
    elif PyCapsule_IsValid(capsule, VERSIONED):
        versioned = <Versioned*>PyCapsule_GetPointer(capsule, VERSIONED)
        if versioned.major != 1:
            raise MXValueError(f"from_dlpack: the capsule has version {versioned.major}, and not 1")
    else:
        raise MXTypeError("from_dlpack: `dlpack` must be a DLPack capsule that has not been used")
    cdef Tensor* tensor = &plain.tensor if plain != NULL else &versioned.tensor
    code = _CODE_OF_TYPE.get((tensor.kind, tensor.bits))
    if code is None or tensor.lanes != 1 or tensor.device_type not in (CPU, CUDA, PINNED):
        raise MXTypeError(
            f"from_dlpack: widend has no dtype of kind {tensor.kind} and {tensor.bits} bits on a "
            f"device of type {tensor.device_type}")
    cdef _cpp.Shape shape
    for axis in range(tensor.rank):
        shape.push_back(tensor.shape[axis])
    cdef index_t step = 1
    for axis in reversed(range(tensor.rank if tensor.strides != NULL and shape.size() else 0)):
        if shape[axis] > 1 and tensor.strides[axis] != step:
            raise MXValueError("from_dlpack: the tensor is not contiguous; copy it first")
        step *= shape[axis]
    cdef _cpp.Context context
    if tensor.device_type == CUDA:
        context.type = <_cpp.DeviceType>tensor.device_type
        context.id = tensor.device_id
    cdef bint read_only = versioned != NULL and versioned.flags & READ_ONLY
    if plain != NULL and plain.deleter == end_plain:  # It has no flags, but it is our own.
        read_only = (<Export*>plain.manager).array.is_read_only()
    cdef Import owner = Import()
    result = wrap(Array.adopt(<char*>tensor.data + tensor.byte_offset, shape,
                              <_cpp.DType><int>code, context,
                              _cpp.kept_until_done(context, _cpp.holding(owner)), read_only))
    if plain != NULL:
        PyCapsule_SetName(capsule, b"used_dltensor")
    else:
        PyCapsule_SetName(capsule, b"used_dltensor_versioned")
    owner.plain, owner.versioned = plain, versioned
    return result


cdef Array borrow_ids(capsule) except *:
    """An array that must not outlive the capsule, if that has contiguous ids on the host."""
    cdef Tensor* tensor = &(<Plain*>PyCapsule_GetPointer(capsule, PLAIN)).tensor
    if not (tensor.device_type == CPU and tensor.kind == 0 and tensor.bits >= 32
            and tensor.rank == 1 and (tensor.strides == NULL or tensor.strides[0] == 1)):
        return Array()
    cdef _cpp.Shape shape
    cdef _cpp.Context context
    shape.push_back(tensor.shape[0])
    return Array.adopt(<char*>tensor.data + tensor.byte_offset, shape,
                       <_cpp.DType>(INT64 if tensor.bits == 64 else INT32), context,
                       shared_ptr[void](), True)


cdef class BufferOwner:
    cdef Py_buffer view

    def __dealloc__(self):
        PyBuffer_Release(&self.view)


def from_buffer(source, tuple extents, int dtype_code):
    """An array on a contiguous buffer of the right size. It is read-only if that is."""
    cdef BufferOwner owner = BufferOwner()
    PyObject_GetBuffer(source, &owner.view, PyBUF_SIMPLE)
    cdef _cpp.Context context
    return wrap(Array.adopt(owner.view.buf, to_shape(extents), <_cpp.DType>dtype_code, context,
                            _cpp.holding(owner), owner.view.readonly))
