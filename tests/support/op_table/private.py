"""Large cases for the private operators, through the calls that users make, where there are any."""

import sys

import numpy as np

from support.op_table.rows import Op, ids
from support.op_table.sizes import (
    MARKS,
    NARROW,
    WIDE,
    Long,
    Program,
    Rows,
    edges,
    marked,
    numbered,
    with_gradient,
)


def floor_divide(nd, n, same):
    same((numbered(nd, n) // 2)[edges(n)], [mark // 2 for mark in MARKS])


def copyto(nd, n, same):
    for got in with_gradient(nd, lambda x: x.copyto(x.context), numbered(nd, n)):
        same(got[edges(n)], MARKS)


def zeros(nd, n, same):
    x = numbered(nd, n)
    same(x[[*edges(n), 999]], [*MARKS, 0])
    same(nd.zeros(n, dtype="uint8", out=x)[edges(n)], [0] * 6)
    # Our own pages are cleared by giving them back. NumPy's must be written.
    values = np.zeros(n, "uint8")
    values[edges(n)] = MARKS
    for written in (numbered(nd, n), nd.from_numpy(values).as_in_context(x.context)):
        same(nd.full(n, 0, dtype="uint8", out=written)[edges(n)], [0] * 6)


def from_numpy_and_back(nd, n, same):
    values = np.zeros(n, "uint8")
    values[edges(n)] = MARKS
    x = nd.array(values, dtype="uint8")
    same(x[edges(n)], MARKS)
    assert x.asnumpy()[edges(n)].tolist() == MARKS


def full(nd, n, same):
    same(nd.full(n, 7, dtype="uint8")[edges(n)], [7] * 6)


def arange(nd, n, same):
    repeat = n // 251 + 1
    same(nd.arange(251, repeat=repeat, dtype="uint8")[edges(n)], [i // repeat for i in edges(n)])


def unique_zipfian(nd, n, same):
    draw = sys.modules["widend._registry"].OPS["_sample_unique_zipfian"]
    samples, tries = draw(range_max=3, shape=(n, 1))
    same(tries[edges(n)], [1] * 6)
    assert set(samples[-999:].asnumpy().ravel()) == {0, 1, 2}


def nonzero(nd, n, same):
    same(numbered(nd, n)[marked(nd, n, edges(n), 1, "bool")], MARKS)


def coordinates_as_keys(nd, n, same):
    rows, columns = (ids(*part) for part in zip(*(divmod(i, 2) for i in edges(n)), strict=True))
    y, dx = with_gradient(nd, lambda x: x.reshape(-1, 2)[rows, columns], numbered(nd, n))
    same(y, MARKS)
    same(dx[edges(n)], MARKS)
    same(numbered(nd, n)[None][[0], edges(n)], MARKS)
    same(numbered(nd, n)[numbered(nd, n) > 0], MARKS)


def element(nd, n, same):
    x, (first, *_, last) = numbered(nd, n), edges(n)
    x[first], x[last] = x[last], x[first]
    x[last][:] += 1
    same(x[edges(n)], [MARKS[-1], *MARKS[1:-1], MARKS[0] + 1])
    _, dx = with_gradient(nd, lambda x: x[last], numbered(nd, n))
    same(dx[edges(n)], [0] * 5 + MARKS[-1:])


def count_nonzero(nd, n, same):
    same(Private("_count_nonzero").plain(nd)(numbered(nd, n)), [len(MARKS)])


def checksum(nd, n, same):
    function, x = Private("_checksum").plain(nd), numbered(nd, n)
    sums = [int(function(x))]
    for position in edges(n):
        x[position] = 9
        sums.append(int(function(x)))
    assert len(set(sums)) == len(sums)


def lazy_step(name, dtype="float32", **settings):
    def check(nd, n, same):
        def trained(rows, count):
            weight = marked(nd, (count, 1), rows, MARKS, dtype)
            grad = nd.sparse.row_sparse_array((weight[rows], ids(*rows)), shape=weight.shape)
            optimizer.get_updater(optimizer.create(name, **settings))(0, grad, weight)
            return weight[rows].asnumpy()

        optimizer = sys.modules[nd.__name__.partition(".")[0]].optimizer
        wanted = trained(list(range(6)), 6)
        same(trained(edges(n), n), wanted)
        assert (wanted[:, 0] < MARKS).all()

    return Program(check, 0, 48, "lazy")


def view(function):
    def check(nd, n, same):
        for got in with_gradient(nd, function, numbered(nd, n).reshape(1, n)):
            same(got.reshape(-1)[edges(n)], MARKS)

    return Program(check, 4, 12)


def getitem(nd, n, same):
    y, dx = with_gradient(nd, lambda x: x[::-1], numbered(nd, n))
    same(y[[n - 1 - position for position in edges(n)]], MARKS)
    same(dx[edges(n)], MARKS)


def assignment(key):
    def check(nd, n, same):
        def assigned(values):
            x = nd.zeros(n, dtype="uint8")
            x[key(n)] = values
            return x

        x = assigned(nd.array(MARKS, dtype="uint8") if key is edges else numbered(nd, n))
        same(x[edges(n) if key is edges else [n - 1 - position for position in edges(n)]], MARKS)

    return Program(check, 4, 8)


def index(nd, n, same):
    """Its positions take 8 bytes each, and are not lazy."""
    same(nd.arange(10, 17, dtype="uint8")[numbered(nd, n)][edges(n)], [10 + mark for mark in MARKS])


def sparse(make):
    """`make` gets the values and their positions, in descending order, and gives n elements."""

    def check(nd, n, same):
        x = make(nd, np.array(MARKS[::-1], "uint8"), ids(*edges(n)[::-1]), n)
        same(x.indices, edges(n))
        same(x.data.reshape(-1), MARKS)
        assert x.asscipy().indices.tolist() == edges(n) if x.stype == "csr" else x.shape == (n, 1)

    return Program(check)


def rows(nd, values, positions, n):
    return nd.sparse.row_sparse_array((values[:, None], positions), (n, 1), dtype="uint8")


def compressed(nd, values, positions, n):
    return nd.sparse.csr_matrix((values, positions, [0, 6]), (1, n), dtype="uint8")


def coordinates(nd, values, positions, n):
    return nd.sparse.csr_matrix((values, (positions * 0, positions)), (1, n), dtype="uint8")


def digamma(x):
    from scipy import special

    return special.digamma(x)


class Private(Op):
    def __init__(self, name, *large, reference=None, differentiable=False, **options):
        super().__init__(name, reference, [], large=large, differentiable=differentiable, **options)

    def plain(self, nd):
        return sys.modules[nd.__name__.partition(".")[0]]._registry.OPS[self.name]


def to_csr(nd, n, same):
    x = Private("_to_csr").plain(nd)(numbered(nd, n).reshape(1, n))
    same(x.indices, edges(n))
    same(Private("_to_dense").plain(nd)(x)[0, edges(n)], MARKS)


OPS = [
    Private("_floor_divide", Program(floor_divide, 4, 8)),
    Private("_copyto", Program(copyto, 8, 16), differentiable=True),
    Private("_zeros", Program(zeros, 8, 12)),
    Private("_array", Program(from_numpy_and_back, 8)),
    Private("_full", Program(full, 4)),
    Private("_arange", Program(arange, 4)),
    Private("_nonzero", Program(nonzero, 0, 8)),
    Private("_count_nonzero", Program(count_nonzero, 0, 8)),
    Private("_checksum", Program(checksum, 0, 8)),
    Private("_element", Program(element, 0, 12), differentiable=True),
    Private("_getitem_rows", Program(coordinates_as_keys, 4, 16), differentiable=True),
    Private("_adadelta_update", lazy_step("adadelta", lazy_update=True)),
    Private("_adamax_update", lazy_step("adamax", lazy_update=True)),
    Private("_sync_master", lazy_step("sgd", "float16", learning_rate=0.5)),
    *(
        Private(name, view(function), differentiable=True)
        for name, function in [
            ("_reshape", lambda x: x.reshape(-1, 1)),
            ("_flatten_view", lambda x: x.flatten(inplace=True)),
            ("_expand_dims_view", lambda x: x.expand_dims(0, inplace=True)),
            ("_squeeze_view", lambda x: x.squeeze(inplace=True)),
        ]
    ),
    Private("_getitem", Program(getitem, 16, 20), differentiable=True),
    Private("_setitem", assignment(lambda n: slice(None, None, -1))),
    Private("_setitem_rows", assignment(edges)),
    Private("_index", Program(index, 64, 68)),
    Private("_row_sparse_array", sparse(rows)),
    *(Private(name, sparse(compressed)) for name in ("_csr_matrix", "_sparse_part", "_snapshot")),
    Private("_coo_matrix", sparse(coordinates)),
    *(Private(name, Program(to_csr, 4, 12)) for name in ("_to_csr", "_to_dense")),
    Private("_sample_unique_zipfian", Program(unique_zipfian, 64)),
    Private(
        "_square_sum",
        Long((WIDE, 1), axis=1, gib=32),
        reference=lambda x, axis: (x * x).sum(axis),
        differentiable=True,
    ),
    Private("_digamma", Long((WIDE,)), reference=digamma, positive=True),
    Private(
        "_triangle",
        Rows((2, 16, 16)),
        Long((NARROW, 1, 1), backward=False),
        reference=np.tril,
        differentiable=True,
    ),
]
