from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport unique_ptr
from libcpp.pair cimport pair
from libcpp.string cimport string
from libcpp.vector cimport vector

from widend._native._cpp cimport Array, Context, DType, index_t, raise_error
from widend._native._handle cimport Handle


cdef extern from "widend/bags.h" namespace "widend" nogil:
    cdef enum class Pooling:
        pass

    cdef enum class Initializer:
        pass

    cdef enum class Eviction:
        pass

    cdef enum class Quantization:
        pass

    cdef enum class WeightDecayMode:
        pass

    cdef enum class TablePart:
        pass

    const index_t kGrowing

    cdef cppclass TableShape:
        index_t rows, width

    cdef cppclass TableSettings:
        Initializer init
        double init_scale, rate_scale
        Pooling pooling
        cbool has_padding, unseen_is_zero
        index_t padding, capacity, ttl, admit_after
        Eviction eviction

    cdef cppclass OptimizerInfo:
        string name, settings

    cdef cppclass Training:
        double learning_rate, eps, weight_decay, beta1, beta2, momentum, eta, max_norm, max_gradient
        double lamda1, beta
        WeightDecayMode weight_decay_mode
        cbool stochastic_rounding

    cdef cppclass BagsConfig:
        vector[TableShape] tables
        vector[TableSettings] settings
        vector[index_t] feature_tables
        Pooling pooling
        DType dtype
        Quantization quantization
        uint64_t seed
        Context context
        index_t optimizer
        Training training
        cbool defers_updates

    cdef cppclass TableState:
        Array ids, weights, momentum, squares, usage, waiting, totals

    cdef cppclass TableEdit:
        TableState written
        Array removed
        cbool drops_other_rows, drops_other_waiting

    cdef cppclass DeltaLink:
        string follows, position
        index_t steps

    cdef cppclass MappedRows:
        Array ids, weights, usage, buckets, index

    cdef cppclass TableStats:
        index_t rows, bytes, admitted, rejected, evicted

    cdef cppclass Change "std::function<void()>":
        void run "operator()"() except +raise_error

    Array cpp_index_buckets "widend::index_buckets"(const Array& ids) except +raise_error
    Array cpp_index_entries "widend::index_entries"(
        const Array& ids, const Array& buckets, index_t first, index_t last
    ) except +raise_error

    cdef cppclass BagsCall:
        Array weights_gradient(const Array& dy) except +raise_error

    cdef cppclass CppContents "widend::Bags::Contents":
        index_t steps()
        Array read(
            index_t table, TablePart part, Array ids, index_t first, index_t last
        ) except +raise_error
        Array ids(index_t table) except +raise_error
        Array waiting(index_t table) except +raise_error
        Array totals(index_t table) except +raise_error
        string position() except +raise_error
        string promised() except +raise_error
        vector[TableEdit] changes(string& follows) except +raise_error
        void mark_saved(const string& position) except +raise_error

    cdef cppclass CppBags "widend::Bags":
        CppBags()
        CppBags(const BagsConfig& config, cbool blank) except +raise_error
        Array forward(
            const Array& ids, const Array& offsets, const Array& weights, BagsCall* call
        ) except +raise_error
        Array rows(index_t table, const Array& ids) except +raise_error
        Array part(index_t table, TablePart part) except +raise_error
        Array contains(index_t table, const Array& ids) except +raise_error
        TableStats stats(index_t table) except +raise_error
        Change plan_edits(const vector[TableEdit]& edits, const DeltaLink* link) except +raise_error
        pair[index_t, index_t] loans(index_t table) except +raise_error
        void note_write(index_t table) except +raise_error
        void map_rows(index_t table, const MappedRows& rows) except +raise_error
        CppBags quantized(Quantization quantization, const string& name) except +raise_error
        double learning_rate()
        void set_learning_rate(double rate)
        unique_ptr[CppContents] contents() except +raise_error
        void restore(
            uint64_t seed, index_t steps, const vector[TableState]& states
        ) except +raise_error
        void share_weights(index_t table, const Array& weights) except +raise_error
        void set_steps(index_t steps)
        void add_keys(index_t table, const Array& keys) except +raise_error
        void write(
            index_t table, TablePart part, Array ids, index_t first, Array values
        ) except +raise_error

    const vector[OptimizerInfo]& bag_optimizers() except +raise_error


cdef extern from "widend/pending_gradients.h" namespace "widend" nogil:
    cdef cppclass CppPending "widend::PendingGradients":
        @staticmethod
        CppPending apart_from_tape(const CppBags& bags) except +raise_error

        @staticmethod
        CppPending of_tape(const CppBags& bags)

        cbool empty()
        void clear() except +raise_error
        void add(const BagsCall& call, const Array& dy, cbool gives) except +raise_error
        void add_rows(index_t table, const Array& ids, const Array& values) except +raise_error
        void scale(double factor) except +raise_error
        cbool is_finite() except +raise_error
        vector[Array] coalesced() except +raise_error
        Array pack() except +raise_error
        void unpack(const Array& parcel) except +raise_error
        Change plan(double beta1, double beta2) except +raise_error


cdef class Call:
    cdef BagsCall call


cdef class Settings:
    cdef BagsConfig config


cdef class Bags:
    cdef CppBags bags


cdef TableShape to_table_shape(table) except *
cdef Array unwrap_or_none(Handle handle) except *
