"""The C++ embedding bags. A call that may wait for their lock gives up the GIL first."""

from libc.stdint cimport uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport unique_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

from widend._cpp cimport Array, Context, DeviceType, DType, index_t, raise_error
from widend._handle cimport Handle, unwrap, wrap


cdef extern from "widend/bags.h" namespace "widend" nogil:
    cdef enum class Pooling:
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

    cdef cppclass OptimizerInfo:
        string name, settings

    cdef cppclass Training:
        double learning_rate, eps, weight_decay, beta1, beta2, momentum, eta, max_norm, max_gradient
        WeightDecayMode weight_decay_mode
        cbool stochastic_rounding

    cdef cppclass BagsConfig:
        vector[TableShape] tables
        vector[index_t] feature_tables
        Pooling pooling
        DType dtype
        Quantization quantization
        cbool start_at_zero
        uint64_t seed
        Context context
        index_t optimizer
        Training training

    cdef cppclass CppContents "widend::Bags::Contents":
        index_t steps()
        Array read(
            index_t table, TablePart part, Array ids, index_t first, index_t last
        ) except +raise_error
        Array keys(index_t table) except +raise_error
        Array written_rows(index_t table) except +raise_error

    cdef cppclass CppBags "widend::Bags":
        CppBags()
        CppBags(const BagsConfig& config, cbool blank) except +raise_error
        Array forward(const Array& ids, const Array& offsets, Array weights) except +raise_error
        Array rows(index_t table, const Array& ids) except +raise_error
        Array part(index_t table, TablePart part) except +raise_error
        CppBags quantized(Quantization quantization) except +raise_error
        double learning_rate()
        void set_learning_rate(double rate)
        unique_ptr[CppContents] contents() except +raise_error
        void restart(uint64_t seed) except +raise_error
        void set_steps(index_t steps)
        void add_keys(index_t table, const Array& keys) except +raise_error
        void write(
            index_t table, TablePart part, Array ids, index_t first, Array values
        ) except +raise_error

    const vector[OptimizerInfo]& bag_optimizers() except +raise_error


def optimizers():
    """Each optimizer's name, in the order of their numbers, and the settings that it reads."""
    cdef vector[OptimizerInfo] infos = bag_optimizers()
    return {info.name.decode(): info.settings.decode().split() for info in infos}


cdef object wrap_or_none(const Array& array):
    return wrap(array) if array.exists() else None


cdef Array unwrap_or_none(Handle handle) except *:
    return Array() if handle is None else unwrap(handle)[0]


cdef Training to_training(dict numbers) except *:
    cdef Training training
    training.learning_rate = numbers.get("learning_rate", 0)
    training.eps = numbers.get("eps", 0)
    training.weight_decay = numbers.get("weight_decay", 0)
    training.weight_decay_mode = <WeightDecayMode><int>numbers.get("weight_decay_mode", 0)
    training.beta1 = numbers.get("beta1", 0)
    training.beta2 = numbers.get("beta2", 0)
    training.momentum = numbers.get("momentum", 0)
    training.eta = numbers.get("eta", 0)
    training.max_norm = numbers.get("max_norm", 0)
    training.max_gradient = numbers.get("max_gradient", float("inf"))
    training.stochastic_rounding = numbers.get("stochastic_rounding", False)
    return training


cdef class Bags:
    cdef CppBags bags

    @staticmethod
    def create(tables, feature_tables, int pooling, int dtype, int quantization, bint zeros,
               uint64_t seed, tuple device, index_t optimizer, dict training, bint blank):
        cdef BagsConfig config
        cdef TableShape shape
        for rows, width in tables:
            shape.rows = kGrowing if rows is None else rows
            shape.width = width
            config.tables.push_back(shape)
        config.feature_tables = feature_tables
        config.pooling = <Pooling>pooling
        config.dtype = <DType>dtype
        config.quantization = <Quantization>quantization
        config.start_at_zero = zeros
        config.seed = seed
        config.context.type = <DeviceType><int>device[0]
        config.context.id = device[1]
        config.optimizer = optimizer
        config.training = to_training(training)
        cdef Bags self = Bags.__new__(Bags)
        with nogil:
            self.bags = CppBags(config, blank)
        return self

    def forward(self, Handle indices, Handle offsets, Handle weights):
        cdef Array ids = unwrap(indices)[0], bounds = unwrap(offsets)[0], out
        cdef Array scales = unwrap_or_none(weights)
        with nogil:
            out = self.bags.forward(ids, bounds, scales)
        return wrap(out)

    def rows(self, index_t table, Handle ids):
        cdef Array wanted = unwrap(ids)[0], out
        with nogil:
            out = self.bags.rows(table, wanted)
        return wrap(out)

    def part(self, index_t table, int part):
        return wrap_or_none(self.bags.part(table, <TablePart>part))

    def quantized(self, int quantization):
        cdef Bags result = Bags.__new__(Bags)
        with nogil:
            result.bags = self.bags.quantized(<Quantization>quantization)
        return result

    @property
    def learning_rate(self):
        return self.bags.learning_rate()

    @learning_rate.setter
    def learning_rate(self, double rate):
        self.bags.set_learning_rate(rate)

    def restart(self, uint64_t seed):
        with nogil:
            self.bags.restart(seed)

    def set_steps(self, index_t steps):
        self.bags.set_steps(steps)

    def add_keys(self, index_t table, Handle keys):
        cdef Array added = unwrap(keys)[0]
        with nogil:
            self.bags.add_keys(table, added)

    def write(self, index_t table, int part, Handle ids, index_t first, Handle values):
        cdef Array chosen = unwrap_or_none(ids), rows = unwrap(values)[0]
        with nogil:
            self.bags.write(table, <TablePart>part, chosen, first, rows)


cdef class Contents:
    """What there is to save. Use it inside a `with` block, during which no update is applied."""

    cdef CppBags bags
    cdef unique_ptr[CppContents] contents

    def __cinit__(self, Bags bags):
        self.bags = bags.bags

    def __enter__(self):
        with nogil:
            self.contents = self.bags.contents()
        return self

    def __exit__(self, *exception):
        self.contents.reset()

    cdef CppContents* held(self) except NULL:
        if not self.contents:
            raise RuntimeError("the bags' contents are used outside their `with` block")
        return self.contents.get()

    def steps(self):
        return self.held().steps()

    def read(self, index_t table, int part, Handle ids, index_t first, index_t last):
        cdef Array chosen = unwrap_or_none(ids), rows
        cdef CppContents* contents = self.held()
        with nogil:
            rows = contents.read(table, <TablePart>part, chosen, first, last)
        return wrap_or_none(rows)

    def keys(self, index_t table):
        cdef Array keys
        cdef CppContents* contents = self.held()
        with nogil:
            keys = contents.keys(table)
        return wrap(keys)

    def written_rows(self, index_t table):
        cdef Array rows
        cdef CppContents* contents = self.held()
        with nogil:
            rows = contents.written_rows(table)
        return wrap_or_none(rows)
