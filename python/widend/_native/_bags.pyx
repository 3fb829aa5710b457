"""The C++ embedding bags. A call that may wait for their lock gives up the GIL first."""

from libc.stdint cimport uint64_t
from libcpp.memory cimport unique_ptr
from libcpp.vector cimport vector

from widend._native._cpp cimport Array, DeviceType, DType, index_t
from widend._native._handle cimport Handle, unwrap, wrap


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


cdef TableShape to_table_shape(table) except *:
    cdef TableShape shape
    shape.rows = kGrowing if table[0] is None else table[0]
    shape.width = table[1]
    return shape


cdef class Settings:
    def __init__(self, tables, feature_tables, int pooling, int dtype, int quantization, bint zeros,
                 uint64_t seed, tuple device, index_t optimizer, dict training, bint defers):
        for table in tables:
            self.config.tables.push_back(to_table_shape(table))
        self.config.feature_tables = feature_tables
        self.config.pooling = <Pooling>pooling
        self.config.dtype = <DType>dtype
        self.config.quantization = <Quantization>quantization
        self.config.start_at_zero = zeros
        self.config.seed = seed
        self.config.context.type = <DeviceType><int>device[0]
        self.config.context.id = device[1]
        self.config.optimizer = optimizer
        self.config.training = to_training(training)
        self.config.defers_updates = defers


cdef class Call:
    """A lookup that is kept apart from the tape. `forward` fills it in."""

    def weights_gradient(self, Handle gradient):
        cdef Array dy = unwrap(gradient)[0], out
        with nogil:
            out = self.call.weights_gradient(dy)
        return wrap(out)


cdef class Bags:
    @staticmethod
    def create(Settings settings not None, bint blank):
        cdef Bags self = Bags.__new__(Bags)
        with nogil:
            self.bags = CppBags(settings.config, blank)
        return self

    def forward(self, Handle indices, Handle offsets, Handle weights, Call call=None):
        cdef Array ids = unwrap(indices)[0], bounds = unwrap(offsets)[0], out
        cdef Array scales = unwrap_or_none(weights)
        cdef BagsCall* kept = &call.call if call is not None else <BagsCall*>NULL
        with nogil:
            out = self.bags.forward(ids, bounds, scales, kept)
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

    def restore(self, uint64_t seed, index_t steps, tables):
        cdef vector[TableState] states
        cdef TableState state
        for keys, weights, momentum, squares in tables:
            state.keys, state.weights = unwrap_or_none(keys), unwrap_or_none(weights)
            state.momentum, state.squares = unwrap_or_none(momentum), unwrap_or_none(squares)
            states.push_back(state)
        with nogil:
            self.bags.restore(seed, steps, states)

    def share_weights(self, index_t table, Handle weights):
        self.bags.share_weights(table, unwrap(weights)[0])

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


cdef class PendingGradients:
    """See widend::PendingGradients."""

    cdef CppPending pending

    def __cinit__(self, Bags bags not None, bint of_tape):
        if of_tape:
            self.pending = CppPending.of_tape(bags.bags)
        else:
            self.pending = CppPending.apart_from_tape(bags.bags)

    def __bool__(self):
        with nogil:
            empty = self.pending.empty()
        return not empty

    def clear(self):
        with nogil:
            self.pending.clear()

    def add(self, Call call not None, Handle gradient, bint gives):
        cdef Array dy = unwrap(gradient)[0]
        with nogil:
            self.pending.add(call.call, dy, gives)

    def add_rows(self, index_t table, Handle ids, Handle values):
        cdef Array rows = unwrap(ids)[0], gradients = unwrap(values)[0]
        with nogil:
            self.pending.add_rows(table, rows, gradients)

    def scale(self, double factor):
        with nogil:
            self.pending.scale(factor)

    def is_finite(self):
        with nogil:
            finite = self.pending.is_finite()
        return finite

    def coalesced(self):
        cdef vector[Array] found
        with nogil:
            found = self.pending.coalesced()
        return [(wrap(found[i]), wrap(found[i + 1])) for i in range(0, found.size(), 2)]

    def pack(self):
        cdef Array parcel
        with nogil:
            parcel = self.pending.pack()
        return wrap(parcel)

    def unpack(self, Handle packed):
        cdef Array parcel = unwrap(packed)[0]
        with nogil:
            self.pending.unpack(parcel)


cdef class Step:
    """One update of several bags. From `plan` to the end of the `with` block, lookups wait."""

    cdef vector[Change] changes

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with nogil:
            self.changes.clear()

    def plan(self, PendingGradients gradients not None, double beta1, double beta2):
        cdef Change change
        with nogil:
            change = gradients.pending.plan(beta1, beta2)
        self.changes.push_back(change)

    def apply(self):
        cdef size_t i
        with nogil:
            for i in range(self.changes.size()):
                self.changes[i].run()
            self.changes.clear()
