"""The layout rules, which need no MPI.

data/spmd-cases.jsonl holds the answers of Paddle 3.3.1.
"""

import json

import pytest

from support.helpers import DATA, refused, run_python
from widend.dist import Spec, infer_backward, infer_forward
from widend.dist._placement import placements

LINES = (DATA / "spmd-cases.jsonl").read_text().splitlines()
CASES = [json.loads(line) for line in LINES]


def inferred(case):
    inputs = [Spec(**spec) for spec in case["inputs"]]
    if case["direction"] == "forward":
        return infer_forward(case["op"], inputs, **case["attrs"])
    return infer_backward(case["op"], inputs, [Spec(**s) for s in case["outputs"]], **case["attrs"])


def is_only_paddles_limit(case):
    """A row-split table with padding or a sparse gradient, and nothing else wrong."""
    if (case["op"], case["direction"]) != ("embedding", "forward"):
        return False
    ids, table = (spec["dims_mapping"] for spec in case["inputs"])
    limited = table[0] >= 0 and (case["attrs"]["sparse"] or case["attrs"]["padding_idx"] != -1)
    return limited and not (set(ids) & set(table)) - {-1}


def test_the_recorded_cases_include_the_limit_that_is_lifted():
    assert len(CASES) == 240
    assert {case["expect"] for case in CASES if is_only_paddles_limit(case)} == {"error"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['op']}-{case['direction']}")
def test_recorded_case(case):
    expect = case["expect"]
    if is_only_paddles_limit(case):
        ids, table = (spec["dims_mapping"] for spec in case["inputs"])
        output = {"dims_mapping": ids + table[1:], "partial": table[:1]}
        expect = {"inputs": case["inputs"], "outputs": [output]}
    if expect == "error":
        with refused(ValueError, case["op"]):
            inferred(case)
        return
    inputs, outputs = inferred(case)
    assert [list(s.dims_mapping) for s in inputs] == [s["dims_mapping"] for s in expect["inputs"]]
    got = [{"dims_mapping": list(s.dims_mapping), "partial": list(s.partial)} for s in outputs]
    assert got == expect["outputs"]


def test_they_run_without_mpi():
    run_python("""
        import sys
        sys.modules["mpi4py"] = None
        assert mx.dist.infer_forward("relu", [mx.dist.Spec((4,), [0])])[1][0].dims_mapping == (0,)
        try:
            mx.dist.Mesh(1)
        except mx.MXNetError as error:
            assert "widend[dist]" in str(error)
        else:
            raise AssertionError
    """)


def test_a_conflict_names_the_axes_and_the_mesh_dimension():
    with refused(
        ValueError, "axis 1 of input 0 and axis 0 of input 1 .* dimension 0 .* dimension 1"
    ):
        infer_forward("add", [Spec((4, 6), [-1, 0]), Spec((6,), [1])])
    with refused(ValueError, "axis 1 of input 0 and axis 0 of input 1 .* mesh dimension 1$"):
        infer_forward("embedding", [Spec((4, 6), [-1, 1]), Spec((8, 2), [1, -1])])


def test_outputs_have_their_shapes():
    def shapes(op, *inputs, **attrs):
        specs = [Spec(shape, [-1] * len(shape)) for shape in inputs]
        return [spec.shape for spec in infer_forward(op, specs, **attrs)[1]]

    assert shapes("matmul", (5, 1, 3, 2), (7, 4, 3), trans_x=True, trans_y=True) == [(5, 7, 2, 4)]
    assert shapes("matmul", (3,), (2, 3, 4)) == [(2, 4)]
    assert shapes("add", (2**40, 1), (), (3,)) == [(2**40, 3)]
    assert shapes("sum", (2, 3, 4), axis=[-1, 0], keepdim=True) == [(1, 3, 1)]
    assert shapes("layer_norm", (2, 3, 4), (4,), (4,), begin_norm_axis=2) == [
        (2, 3, 4),
        (2, 3),
        (2, 3),
    ]


def test_a_partial_says_what_combines_it_and_only_transpose_passes_it_on():
    (out,) = infer_forward("max", [Spec((4, 6), [0, 1])], axis=[1])[1]
    assert out == Spec((4,), [0], [1], "max")
    terms = Spec((4, 6), [0, -1], [1], "min")
    assert infer_forward("transpose", [terms], perm=[1, 0]) == (
        [terms],
        [Spec((6, 4), [-1, 0], [1], "min")],
    )
    assert infer_forward("log_softmax", [terms]) == ([Spec((4, 6), [0, -1])],) * 2
    ins, outs = infer_backward("transpose", [terms], [Spec((6, 4), [0, -1], [1])], perm=[1, 0])
    assert (ins, outs) == ([Spec((4, 6), [-1, 0])], [Spec((6, 4), [0, -1])])


def test_where_paddle_departs_from_the_rules():
    vector, matrix = Spec((6,), [-1]), Spec((6, 4), [-1, -1])
    assert infer_backward("matmul", [vector, matrix], [Spec((4,), [1])])[0][1].dims_mapping == (
        -1,
        1,
    )
    ins, outs = infer_forward("add", [Spec((1, 4), [0, -1]), Spec((1, 4), [1, 0])])
    assert [s.dims_mapping for s in ins + outs] == [(-1, 0)] * 3
    assert infer_forward("matmul", [Spec((2, 5), [-1, 0]), Spec((5, 2), [-1, -1])])[1][
        0
    ].partial == (0,)


def test_an_operator_without_a_rule_is_replicated():
    split, whole = Spec((4, 6), [0, -1], [1]), Spec((4, 6), [-1, -1])
    assert infer_forward("Convolution", [split], kernel=3) == ([whole], [])
    assert infer_backward("Convolution", [split], [split]) == ([whole], [whole])


@pytest.mark.parametrize(
    "call, kind, message",
    [
        (lambda: Spec((4, 6), [0, 0]), ValueError, "axis 0 and axis 1 along mesh dimension 0"),
        (lambda: Spec((4, 6), [0]), ValueError, "for each axis"),
        (lambda: Spec((4,), [-2]), ValueError, "-2"),
        (lambda: Spec((-4,), [0]), ValueError, "negative"),
        (lambda: Spec((4,), [0], [0]), ValueError, "`partial`"),
        (lambda: Spec((4,), [0], [1], "prod"), ValueError, "`reduction`"),
        (lambda: Spec((4,), [0.5]), TypeError, "integer"),
        (
            lambda: infer_forward("add", [Spec(4, [0]), Spec(2, [0])]),
            ValueError,
            r"\(4,\) .* \(2,\)",
        ),
        (lambda: infer_forward("sum", [Spec(4, [0])], axis=[1]), ValueError, "axis 1 is out"),
        (lambda: infer_forward("sum", [Spec(4, [0])], keepdims=True), TypeError, "keepdims"),
        (lambda: infer_forward("matmul", [Spec(4, [0])]), TypeError, "missing"),
        (lambda: infer_forward("add", [(4,)]), TypeError, "list of Spec"),
        (lambda: infer_backward("relu", [Spec(4, [0])], [Spec(5, [0])]), ValueError, r"\(5,\)"),
    ],
)
def test_bad_input(call, kind, message):
    with refused(kind, message):
        call()


@pytest.mark.parametrize("ranks", [1, 2, 3, 8, 64])
@pytest.mark.parametrize("sharding", ["row", "auto"])
def test_no_rank_holds_much_more_than_its_share(ranks, sharding):
    tables = [(10**7, 64), (3, 10**7), *((1000 * i, 16) for i in range(1, 200))]
    if sharding == "row":
        del tables[1]
    placed = placements(tables, ranks, sharding)
    slices = [
        [p.shard(t, rank, ranks) for t, p in zip(tables, placed, strict=True)]
        for rank in range(ranks)
    ]
    loads = [sum(own.rows * len(own.columns) for own in held) for held in slices]
    assert sum(loads) == sum(rows * width for rows, width in tables)
    assert max(loads) <= 1.051 * sum(loads) / ranks


def test_auto_keeps_tables_whole_where_that_balances():
    assert [tuple(p) for p in placements([(100, 8)] * 4, 2, "auto")] == [
        ("table", r) for r in (0, 1, 0, 1)
    ]
    splits = [p.split for p in placements([(10**6, 8), (50, 8), (None, 8), (1, 10**7)], 2, "auto")]
    assert splits == ["row", "table", "row", "column"]
