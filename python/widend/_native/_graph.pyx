"""Building, inferring and running graphs. A spec is a shape, a dtype's code and a stype's code.

An unknown shape or dtype is None, and an unknown extent is -1.
"""

from libcpp cimport bool as cbool
from libcpp.memory cimport make_shared, shared_ptr
from libcpp.optional cimport optional
from libcpp.string cimport string
from libcpp.vector cimport vector

from widend._native cimport _cpp
from widend._native._cpp cimport Array, Arrays, Context, index_t, raise_error
from widend._native._handle cimport to_context, to_shape, unwrap_all, wrap_all
from widend._native._operator cimport BoundOperator, to_scalar


cdef extern from "widend/graph.h" namespace "widend" nogil:
    cdef cppclass PartialSpec:
        optional[_cpp.Shape] shape
        optional[_cpp.DType] dtype
        _cpp.SType stype
        cbool sparse_gradient
        void fill_shape(const optional[_cpp.Shape]& other)
        void fill_dtype(optional[_cpp.DType] other)

    cdef cppclass PartialSpecs:
        size_t size()
        PartialSpec& operator[](size_t i)

    cdef cppclass SharedCompound "std::shared_ptr<const widend::Compound>":
        pass

    cdef cppclass GraphNode:
        shared_ptr[string] name
        _cpp.SharedOperation operation
        SharedCompound compound
        vector[index_t] inputs
        index_t outputs
        optional[_cpp.Scalar] number
        cbool number_is_first, presumes_one_shape
        shared_ptr[PartialSpec] result
        optional[Context] context

    cdef cppclass CppGraph "widend::Graph":
        index_t add(GraphNode node) except +raise_error
        void set_heads(vector[index_t] heads) except +raise_error
        const vector[GraphNode]& nodes()

    cdef enum class Inferred:
        pass

    cdef cppclass Monitor "widend::Executor::Monitor":
        pass

    cdef cppclass Executor:
        vector[Array] run(Arrays variables, Context context,
                          const Monitor& monitor) except +raise_error

    cdef cppclass Subgraph:
        shared_ptr[Executor] executor
        vector[index_t] sources

    vector[PartialSpec] infer(const CppGraph& graph, vector[PartialSpec] variables,
                              vector[PartialSpec] heads, Inferred what) except +raise_error
    SharedCompound make_foreach(Subgraph body, index_t sequences,
                                vector[index_t] states) except +raise_error
    SharedCompound make_while_loop(Subgraph condition, Subgraph body, vector[index_t] states,
                                   index_t most_turns) except +raise_error
    SharedCompound make_cond(Subgraph condition, Subgraph if_true,
                             Subgraph if_false) except +raise_error


cdef extern from "_graph_glue.h" namespace "widend::glue":
    SharedCompound python_compound(
        object work, cbool (*infer)(void*, PartialSpecs*, PartialSpecs*) except 0 nogil,
        cbool (*run)(void*, const Arrays*, vector[Array]*) except 0 nogil) except +raise_error
    Monitor python_monitor(
        object function, cbool (*call)(void*, index_t, const Arrays*) except 0 nogil
    ) except +raise_error


cdef PartialSpec to_spec(spec) except *:
    cdef PartialSpec result
    shape, dtype, stype = spec
    if shape is not None:
        result.shape = to_shape(shape)
    if dtype is not None:
        result.dtype = <_cpp.DType><int>dtype
    result.stype = <_cpp.SType><int>stype
    return result


cdef tuple from_spec(PartialSpec& spec):
    cdef _cpp.Shape extents
    cdef _cpp.DType code
    shape = dtype = None
    if spec.shape.has_value():
        extents = spec.shape.value()
        shape = tuple([extents[axis] for axis in range(extents.rank())])
    if spec.dtype.has_value():
        code = spec.dtype.value()
        dtype = <int>code
    return shape, dtype, <int>spec.stype


cdef int fill_specs(PartialSpecs* specs, found) except -1:
    cdef PartialSpec own
    for i, spec in zip(range(specs.size()), found):
        own = to_spec(spec)
        specs[0][i].fill_shape(own.shape)
        specs[0][i].fill_dtype(own.dtype)
    return 0


cdef cbool call_infer(void* work, PartialSpecs* inputs, PartialSpecs* outputs) except 0 with gil:
    found = (<object>work).infer([from_spec(inputs[0][i]) for i in range(inputs.size())])
    fill_specs(inputs, found[0])
    fill_specs(outputs, found[1])
    return True


cdef cbool call_run(void* work, const Arrays* inputs, vector[Array]* results) except 0 with gil:
    results[0] = unwrap_all((<object>work).run(wrap_all(inputs.data(), inputs.size())))
    return True


cdef cbool call_monitor(void* function, index_t node, const Arrays* results) except 0 with gil:
    (<object>function)(node, wrap_all(results.data(), results.size()))
    return True


cdef class Compound:
    cdef SharedCompound compound


cdef Compound compound_of(SharedCompound compound):
    cdef Compound result = Compound()
    result.compound = compound
    return result


cdef class Graph:
    """Nodes are added until `finish`. Each `add_` gives the number of the node's first array."""

    cdef shared_ptr[CppGraph] graph
    cdef shared_ptr[Executor] executor

    def __cinit__(self):
        self.graph = make_shared[CppGraph]()

    def __len__(self):
        return self.graph.get().nodes().size()

    cdef index_t add(self, GraphNode& node, str name, inputs, device) except -1:
        if self.executor:
            raise RuntimeError("the graph is finished")
        node.name = make_shared[string](<string>name.encode(errors="backslashreplace"))
        node.inputs = inputs
        if device is not None:
            node.context = to_context(device)
        return self.graph.get().add(node)

    def add_variable(self, str name):
        cdef GraphNode node
        return self.add(node, name, (), None)

    def add_operator(self, str name, BoundOperator op not None, inputs, device=None, number=None,
                     bint number_is_first=False, bint presumes_one_shape=False, result=None):
        cdef GraphNode node
        node.operation = op.operation
        node.outputs = op.output_count
        if number is not None:
            node.number = to_scalar(number)
        node.number_is_first = number_is_first
        node.presumes_one_shape = presumes_one_shape
        if result is not None:
            node.result = make_shared[PartialSpec](to_spec(result))
        return self.add(node, name, inputs, device)

    def add_compound(self, str name, Compound work not None, inputs, index_t outputs, device=None):
        cdef GraphNode node
        node.compound = work.compound
        node.outputs = outputs
        return self.add(node, name, inputs, device)

    def finish(self, heads, bint static_alloc):
        self.graph.get().set_heads(heads)
        self.executor = make_shared[Executor](self.graph, static_alloc)

    def infer(self, variables, int what, arrays):
        """The spec of each of `arrays`, and whether its gradient is best kept as row_sparse."""
        cdef vector[PartialSpec] known, heads, specs
        for spec in variables:
            known.push_back(to_spec(spec))
        with nogil:
            specs = infer(self.graph.get()[0], known, heads, <Inferred>what)
        return [(from_spec(specs.at(i)), specs.at(i).sparse_gradient) for i in arrays]

    def run(self, variables, tuple device, monitor=None):
        cdef vector[Array] inputs = unwrap_all(variables), heads
        cdef Context context = to_context(device)
        cdef Monitor watch
        if not self.executor:
            raise RuntimeError("the graph is not finished")
        if monitor is not None:
            watch = python_monitor(monitor, call_monitor)
        with nogil:
            heads = self.executor.get().run(Arrays(inputs.data(), inputs.size()), context, watch)
        return wrap_all(heads.data(), heads.size())


cdef Subgraph to_subgraph(tuple pair) except *:
    """From a finished graph, and the node's input for each of its variables."""
    cdef Graph graph = pair[0]
    cdef Subgraph subgraph
    if graph is None or not graph.executor:
        raise RuntimeError("the graph is not finished")
    subgraph.executor = graph.executor
    subgraph.sources = pair[1]
    return subgraph


def foreach(body, index_t sequences, states):
    return compound_of(make_foreach(to_subgraph(body), sequences, states))


def while_loop(condition, body, states, index_t most_turns):
    return compound_of(
        make_while_loop(to_subgraph(condition), to_subgraph(body), states, most_turns))


def cond(condition, if_true, if_false):
    return compound_of(
        make_cond(to_subgraph(condition), to_subgraph(if_true), to_subgraph(if_false)))


def in_python(work):
    """`work.infer(specs)` gives those of the inputs and the results, and `work.run` the results."""
    return compound_of(python_compound(work, call_infer, call_run))
