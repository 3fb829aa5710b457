"""The C++ embedding bags. A call that may wait for their lock gives up the GIL first."""

from libc.stdint cimport uint64_t
from libcpp.memory cimport unique_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector

from widend._native._cpp cimport Array, DeviceType, DType, index_t, set_recording
from widend._native._dlpack cimport borrow_ids, capsule_of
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
    training.lamda1 = numbers.get("lamda1", 0)
    training.beta = numbers.get("beta", 0)
    training.max_gradient = numbers.get("max_gradient", float("inf"))
    training.stochastic_rounding = numbers.get("stochastic_rounding", False)
    return training


cdef TableShape to_table_shape(table) except *:
    cdef TableShape shape
    shape.rows = kGrowing if table[0] is None else table[0]
    shape.width = table[1]
    return shape


cdef TableSettings to_table_settings(dict given) except *:
    cdef TableSettings own
    own.init = <Initializer><int>given["init"]
    own.init_scale = given["init_scale"]
    own.pooling = <Pooling><int>given["pooling"]
    own.rate_scale = given["learning_rate_scale"]
    own.has_padding = given["padding_idx"] is not None
    own.padding = given["padding_idx"] or 0
    own.capacity = given["capacity"] or 0
    own.ttl = given["ttl"] or 0
    own.eviction = <Eviction><int>given["evict"]
    own.admit_after = given["admit_after"]
    own.unseen_is_zero = given["unseen"] == "zeros"
    return own


cdef TableState to_table_state(given) except *:
    cdef TableState state
    state.ids = unwrap_or_none(given.get("ids"))
    state.weights = unwrap_or_none(given.get("weights"))
    state.momentum = unwrap_or_none(given.get("momentum"))
    state.squares = unwrap_or_none(given.get("squares"))
    state.usage = unwrap_or_none(given.get("usage"))
    state.waiting = unwrap_or_none(given.get("waiting"))
    state.totals = unwrap_or_none(given.get("totals"))
    return state


def index_buckets(Handle ids not None):
    cdef Array keys = unwrap(ids)[0], out
    with nogil:
        out = cpp_index_buckets(keys)
    return wrap(out)


def index_entries(Handle ids not None, Handle buckets not None, index_t first, index_t last):
    cdef Array keys = unwrap(ids)[0], starts = unwrap(buckets)[0], out
    with nogil:
        out = cpp_index_entries(keys, starts, first, last)
    return wrap(out)


cdef class Settings:
    def __init__(self, tables, table_settings, feature_tables, int dtype, int quantization,
                 uint64_t seed, tuple device, index_t optimizer, dict training, bint defers):
        for table in tables:
            self.config.tables.push_back(to_table_shape(table))
        self.config.feature_tables = feature_tables
        for own in table_settings:
            self.config.settings.push_back(to_table_settings(own))
        if table_settings:
            self.config.pooling = self.config.settings[0].pooling
        self.config.dtype = <DType>dtype
        self.config.quantization = <Quantization>quantization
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

    def forward_capsules(self, indices, offsets):
        """An unrecorded `forward` on DLPack's capsules, or None if they need converting."""
        cdef Array ids = borrow_ids(indices), bounds = borrow_ids(offsets), out
        if not (ids.exists() and bounds.exists()):
            return None
        cdef bint was_recording = set_recording(False)
        try:
            with nogil:
                out = self.bags.forward(ids, bounds, Array(), NULL)
        finally:
            set_recording(was_recording)
        return capsule_of(out, False, False)

    def rows(self, index_t table, Handle ids):
        cdef Array wanted = unwrap(ids)[0], out
        with nogil:
            out = self.bags.rows(table, wanted)
        return wrap(out)

    def part(self, index_t table, int part):
        return wrap_or_none(self.bags.part(table, <TablePart>part))

    def contains(self, index_t table, Handle ids):
        cdef Array wanted = unwrap(ids)[0], out
        with nogil:
            out = self.bags.contains(table, wanted)
        return wrap(out)

    def stats(self, index_t table):
        cdef TableStats own
        with nogil:
            own = self.bags.stats(table)
        return {"rows": own.rows, "bytes": own.bytes, "admitted": own.admitted,
                "rejected": own.rejected, "evicted": own.evicted}

    def loans(self, index_t table):
        return self.bags.loans(table)

    def note_write(self, index_t table):
        self.bags.note_write(table)

    def map_rows(self, index_t table, given):
        cdef MappedRows rows
        rows.ids = unwrap_or_none(given.get("ids"))
        rows.weights = unwrap_or_none(given.get("weights"))
        rows.usage = unwrap_or_none(given.get("usage"))
        rows.buckets = unwrap_or_none(given.get("buckets"))
        rows.index = unwrap_or_none(given.get("index"))
        self.bags.map_rows(table, rows)

    def quantized(self, int quantization, str name):
        cdef string own = name.encode()
        cdef Bags result = Bags.__new__(Bags)
        with nogil:
            result.bags = self.bags.quantized(<Quantization>quantization, own)
        return result

    @property
    def learning_rate(self):
        return self.bags.learning_rate()

    @learning_rate.setter
    def learning_rate(self, double rate):
        self.bags.set_learning_rate(rate)

    def restore(self, uint64_t seed, index_t steps, tables):
        cdef vector[TableState] states
        for own in tables:
            states.push_back(to_table_state(own))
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

    def ids(self, index_t table):
        cdef Array ids
        cdef CppContents* contents = self.held()
        with nogil:
            ids = contents.ids(table)
        return wrap_or_none(ids)

    def waiting(self, index_t table):
        cdef Array pairs
        cdef CppContents* contents = self.held()
        with nogil:
            pairs = contents.waiting(table)
        return wrap_or_none(pairs)

    def totals(self, index_t table):
        return wrap_or_none(self.held().totals(table))

    def position(self):
        cdef string name
        cdef CppContents* contents = self.held()
        with nogil:
            name = contents.position()
        return name.decode()

    def promised(self):
        cdef string name
        cdef CppContents* contents = self.held()
        with nogil:
            name = contents.promised()
        return name.decode()

    def changes(self):
        cdef string follows
        cdef vector[TableEdit] edits
        cdef CppContents* contents = self.held()
        with nogil:
            edits = contents.changes(follows)
        return follows.decode(), [
            {
                "ids": wrap_or_none(edits[t].written.ids),
                "removed": wrap_or_none(edits[t].removed),
                "waiting": wrap_or_none(edits[t].written.waiting),
                "totals": wrap_or_none(edits[t].written.totals),
                "drops_other_rows": edits[t].drops_other_rows,
                "drops_other_waiting": edits[t].drops_other_waiting,
            }
            for t in range(edits.size())
        ]

    def mark_saved(self, str position):
        cdef string name = position.encode()
        cdef CppContents* contents = self.held()
        with nogil:
            contents.mark_saved(name)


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
    """Changes to several bags. From a plan to the end of the `with` block, lookups wait."""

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

    def plan_edits(self, Bags bags not None, tables, link=None):
        cdef vector[TableEdit] edits
        cdef TableEdit edit
        cdef DeltaLink names
        cdef const DeltaLink* given = NULL
        cdef Change change
        for own in tables:
            edit.written = to_table_state(own)
            edit.removed = unwrap_or_none(own.get("removed"))
            edit.drops_other_rows = own.get("drops_other_rows", False)
            edit.drops_other_waiting = own.get("drops_other_waiting", False)
            edits.push_back(edit)
        if link is not None:
            names.follows, names.position = link[0].encode(), link[1].encode()
            names.steps = link[2]
            given = &names
        with nogil:
            change = bags.bags.plan_edits(edits, given)
        self.changes.push_back(change)

    def apply(self):
        cdef size_t i
        with nogil:
            for i in range(self.changes.size()):
                self.changes[i].run()
            self.changes.clear()
