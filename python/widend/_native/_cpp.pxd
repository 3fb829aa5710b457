# The C++ library, as the bindings see it.
from libc.stdint cimport int64_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

ctypedef int64_t index_t


cdef extern from "_glue.h" namespace "widend::glue":
    void raise_error()


cdef extern from "widend/array.h" namespace "widend" nogil:
    cdef enum class DType:
        pass

    cdef enum class SType:
        pass

    cdef enum class DeviceType:
        cpu

    cdef cppclass Context:
        DeviceType type
        index_t id

    cdef cppclass Scalar:
        Scalar()
        Scalar(index_t value)
        Scalar(uint64_t value)
        Scalar(double value)

        @staticmethod
        Scalar huge_integer(double nearest)

    cdef cppclass Shape:
        index_t rank()
        index_t size() except +raise_error
        index_t operator[](index_t axis)
        Shape strides() except +raise_error
        void push_back(index_t extent) except +raise_error

    cdef cppclass Spec:
        Shape shape
        DType dtype
        SType stype

    cdef cppclass Specs:
        Specs()
        Specs(const Spec* first, size_t count)

    cdef cppclass Array:
        @staticmethod
        Array borrow(void* data, const Shape& shape, DType dtype) except +raise_error

        @staticmethod
        Array adopt(void* data, const Shape& shape, DType dtype, Context context,
                    shared_ptr[void] owner, cbool read_only) except +raise_error

        Array()
        Array(const Array& other)
        cbool overlaps(const Array& other)
        cbool is_read_only()
        index_t version()
        cbool exists "operator bool"()
        const Spec& spec()
        const Shape& shape()
        DType dtype()
        SType stype()
        Context context()
        cbool is_dense()
        index_t size()
        index_t bytes()
        Array detached() except +raise_error
        const char* data "data<char>"() except +raise_error
        char* writable "writable<char>"() except +raise_error

    cdef cppclass Arrays:
        Arrays()
        Arrays(const Array* first, size_t count)
        size_t size() const
        const Array* data() const

    cbool is_mask(const Array& array) except +raise_error
    void mark_as_mask(const Array& array, index_t version) except +raise_error
    Array lend(const Array& array) except +raise_error
    Context current_context()
    void set_current_context(Context context)


cdef extern from "widend/registry.h" namespace "widend" nogil:
    cdef enum class ParamKind:
        flag, integer, real, scalar, integers, limits, dtype, context, choice, reals, text

    cdef cppclass ParamInfo:
        string name, doc, default_text
        ParamKind kind
        cbool nullable, required, keyword_only
        vector[string] choices

    cdef enum class Promotion:
        pass

    cdef cppclass InputInfo:
        string name, doc
        cbool optional, auxiliary

    cdef cppclass Operation:
        cbool takes(index_t input) const
        index_t output_count() except +raise_error const

    cdef cppclass SharedOperation "std::shared_ptr<const widend::Operation>":
        SharedOperation()
        SharedOperation(shared_ptr[Operation] operation)
        const Operation& operator*()

    cdef cppclass OpInfo:
        vector[string] names
        string doc
        vector[InputInfo] inputs
        vector[ParamInfo] params
        cbool is_method, elementwise, variadic, many
        cbool shape_depends_on_values, dtype_depends_on_values
        Promotion promotion
        SharedOperation plain
        shared_ptr[Operation] create() except +raise_error

    ctypedef const OpInfo* OpInfoPointer "const widend::OpInfo*"
    const vector[OpInfoPointer]& all_operators()
    Array number_operand(Promotion rule, const Scalar& value,
                         const Array& other) except +raise_error
    Spec number_spec(Promotion rule, const Scalar& value, const Spec& other) except +raise_error
    vector[Spec] infer(const Operation& operation, Specs inputs) except +raise_error
    Array invoke(SharedOperation operation, Arrays inputs, Array out) except +raise_error
    vector[Array] invoke_many(SharedOperation operation, Arrays inputs,
                              Arrays outs) except +raise_error


cdef extern from "widend/communicator.h" namespace "widend" nogil:
    cdef cppclass Communicator:
        pass


cdef extern from "widend/strided_view.h" namespace "widend" nogil:
    cdef cppclass StridedView:
        index_t offset
        Shape shape
        Shape strides

    void copy_strided(const Array& to, const StridedView& to_view, const Array& source,
                      const StridedView& source_view) except +raise_error


cdef extern from "widend/blocks.h" namespace "widend" nogil:
    void prepare_rows(const Array& array, const Array& rows) except +raise_error


cdef extern from "_glue.h" namespace "widend::glue":
    void set_param[T](Operation& operation, index_t position, const T& value) except +raise_error
    void set_none(Operation& operation, index_t position) except +raise_error
    shared_ptr[void] holding(object value) except +raise_error
    void record_callback(
        Arrays inputs, Arrays outputs, object function,
        cbool (*call)(void*, const Arrays*, vector[Array]*) except 0 nogil,
        shared_ptr[Communicator] communicator) except +raise_error


cdef extern from "widend/autograd.h" namespace "widend" nogil:
    cdef enum class GradReq:
        pass

    cbool is_recording()
    cbool set_recording(cbool on)
    cbool is_training()
    cbool set_training(cbool on)
    void attach_grad(const Array& array, GradReq req, SType stype) except +raise_error
    cbool is_tracked(const Array& array) except +raise_error
    cbool has_fresh_grad(const Array& array) except +raise_error
    void set_fresh_grad(const Array& array, cbool is_fresh) except +raise_error
    Array grad_of(const Array& array) except +raise_error
    void backward(Arrays heads, Arrays head_grads, cbool retain_graph) except +raise_error
    void mark_variable(const Array& array, const Array& buffer, GradReq req) except +raise_error
    vector[Array] grad(Arrays heads, Arrays head_grads, Arrays variables, cbool retain_graph,
                       cbool create_graph) except +raise_error


cdef extern from "widend/runtime.h" namespace "widend" nogil:
    cdef cppclass FftJob:
        void* data
        index_t rows, length
        cbool is_double, inverse

    cdef cppclass Hooks:
        cbool (*keep_going)() except 0 nogil
        cbool (*show_progress)(const char* name, double fraction) except 0 nogil
        void (*end_progress)() noexcept nogil
        cbool (*find_routine)(const char* name, void** routine) except 0 nogil
        cbool (*fft)(const FftJob* job) except 0 nogil
        cbool (*find_library)(const char* name, string* path) except 0 nogil

    cdef cppclass MemoryInfo:
        index_t free, total

    cdef cppclass RandomState:
        uint64_t seed, block

    Hooks& hooks()
    vector[string] supported_isas() except +raise_error
    string current_isa() except +raise_error
    index_t thread_count()
    void set_thread_count(index_t count)
    cbool find_openmp()
    string compiler_version() except +raise_error
    index_t available_memory(const string& root) except +raise_error
    string gpu_build() except +raise_error
    index_t gpu_count() except +raise_error
    string device_name(Context context) except +raise_error
    MemoryInfo memory_info(Context context) except +raise_error
    void empty_cache(Context context) except +raise_error
    void synchronize(Context context) except +raise_error
    void order_before(Context context, size_t stream) except +raise_error
    shared_ptr[void] kept_until_done(Context context, shared_ptr[void] owner) except +raise_error
    void synchronize_all() except +raise_error
    RandomState random_state() except +raise_error
    void seed_random(uint64_t seed, uint64_t block) except +raise_error


cdef extern from "widend/storage.h" namespace "widend" nogil:
    cdef cppclass StorageSettings:
        index_t memory_limit
        string spill_dir

    cdef cppclass StorageUse:
        index_t memory_limit, held, spilled
        string spill_dir

    cdef enum class FileAccess:
        pass

    void configure_storage(const StorageSettings& settings) except +raise_error
    StorageUse storage_use() except +raise_error
    Array map_file(int file, index_t offset, const Shape& shape, DType dtype,
                   FileAccess access) except +raise_error
    void flush(const Array& array) except +raise_error
