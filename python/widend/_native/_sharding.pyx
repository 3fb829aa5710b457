"""The C++ side of `mx.dist`: sharded bags, and work on the blocks of sharded arrays."""

from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from widend._native cimport _cpp
from widend._native._bags cimport (
    Bags,
    BagsCall,
    BagsConfig,
    Call,
    CppBags,
    Settings,
    TableShape,
    kGrowing,
    to_table_shape,
    unwrap_or_none,
)
from widend._native._cpp cimport Array, Communicator, index_t, raise_error
from widend._native._handle cimport Handle, CommunicatorHandle, to_shape, unwrap, wrap


cdef extern from "_communicator.h" namespace "widend::glue":
    shared_ptr[Communicator] python_communicator(
        index_t rank, index_t count, object transport, object (*wrap)(const Array&)
    ) except +raise_error


cdef extern from "widend/blocks.h" nogil:
    Array cpp_wide_sum "widend::wide_sum"(const Array&, const _cpp.Shape&) except +raise_error
    Array cpp_read_only_alias "widend::read_only_alias"(const Array&) except +raise_error


cdef extern from "widend/sharded_bags.h" namespace "widend" nogil:
    cdef enum class Split:
        pass

    cdef cppclass Placement:
        Split split
        index_t first_rank

    cdef cppclass TableOrigin:
        index_t first_column

    cdef cppclass TableSlice:
        TableShape shape
        TableOrigin origin

    cdef cppclass PartitionLimits:
        index_t ids, unique_ids
        cbool drops

    cdef cppclass PartitionStats:
        Array ids, unique_ids, total_ids, dropped

    cdef cppclass CppBatch "widend::RoutedBatch":
        index_t minibatches()
        PartitionStats stats() except +raise_error

    cdef cppclass CppShardedBags "widend::ShardedBags":
        CppShardedBags()
        CppShardedBags(const BagsConfig& config, const vector[Placement]& placements,
                       PartitionLimits limits, shared_ptr[Communicator] communicator,
                       cbool blank) except +raise_error
        CppBags local()
        CppBatch route(const Array& ids, const Array& offsets, Array weights) except +raise_error
        Array forward(const CppBatch& batch, BagsCall* call) except +raise_error
        Array rows(index_t table, const Array& ids) except +raise_error

    TableSlice cpp_slice_of "widend::slice_of"(TableShape, Placement, index_t rank, index_t ranks)


cdef object wrapped(const Array& array):
    return wrap(array)


def communicator(index_t rank, index_t count, transport):
    cdef CommunicatorHandle handle = CommunicatorHandle()
    handle.communicator = python_communicator(rank, count, transport, wrapped)
    return handle


cdef _cpp.StridedView to_view(box) except *:
    cdef _cpp.StridedView view
    view.offset, view.shape, view.strides = box.offset, to_shape(box.shape), to_shape(box.strides)
    return view


def copy_box(target, source):
    cdef Array to = unwrap(<Handle?>target.array)[0], values = unwrap(<Handle?>source.array)[0]
    cdef _cpp.StridedView written = to_view(target), read = to_view(source)
    read.shape = written.shape
    with nogil:
        _cpp.copy_strided(to, written, values, read)


def prepare_rows(Handle array, Handle rows):
    cdef Array table = unwrap(array)[0], wanted = unwrap(rows)[0]
    with nogil:
        _cpp.prepare_rows(table, wanted)


def wide_sum(Handle array, kept):
    cdef Array data = unwrap(array)[0], sums
    cdef _cpp.Shape shape = to_shape(kept)
    with nogil:
        sums = cpp_wide_sum(data, shape)
    return wrap(sums)


def read_only_alias(Handle array):
    return wrap(cpp_read_only_alias(unwrap(array)[0]))


cdef Placement to_placement(pair) except *:
    cdef Placement placement
    placement.split, placement.first_rank = <Split><int>pair[0], pair[1]
    return placement


def slice_of(table, placement, index_t rank, index_t ranks):
    cdef TableSlice own = cpp_slice_of(to_table_shape(table), to_placement(placement), rank, ranks)
    return (None if own.shape.rows == kGrowing else own.shape.rows, own.shape.width,
            own.origin.first_column)


cdef class RoutedBatch:
    cdef CppBatch batch

    def minibatches(self):
        return self.batch.minibatches()

    def stats(self):
        cdef PartitionStats stats = self.batch.stats()
        return wrap(stats.ids), wrap(stats.unique_ids), wrap(stats.total_ids), wrap(stats.dropped)


cdef class ShardedBags:
    cdef CppShardedBags bags

    def __init__(self, Settings settings not None, placements, tuple limits,
                 CommunicatorHandle others not None, bint blank):
        cdef vector[Placement] placed
        cdef PartitionLimits most
        for pair in placements:
            placed.push_back(to_placement(pair))
        most.ids, most.unique_ids, most.drops = limits
        with nogil:
            self.bags = CppShardedBags(settings.config, placed, most, others.communicator, blank)

    def local(self):
        cdef Bags result = Bags.__new__(Bags)
        result.bags = self.bags.local()
        return result

    def route(self, Handle indices, Handle offsets, Handle weights):
        cdef Array ids = unwrap(indices)[0], bounds = unwrap(offsets)[0]
        cdef Array scales = unwrap_or_none(weights)
        cdef RoutedBatch routed = RoutedBatch()
        with nogil:
            routed.batch = self.bags.route(ids, bounds, scales)
        return routed

    def forward(self, RoutedBatch routed not None, Call call=None):
        cdef Array out
        cdef BagsCall* kept = &call.call if call is not None else <BagsCall*>NULL
        with nogil:
            out = self.bags.forward(routed.batch, kept)
        return wrap(out)

    def rows(self, index_t table, Handle ids):
        cdef Array wanted = unwrap(ids)[0], out
        with nogil:
            out = self.bags.rows(table, wanted)
        return wrap(out)
