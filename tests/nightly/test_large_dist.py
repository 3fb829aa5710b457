"""Exchanges between ranks, of more elements than MPI's 32-bit counts hold."""

from support.helpers import ROOT
from support.large import needs
from support.launching import run_on_ranks

_PRELUDE = f"""
        sys.path.insert(0, {str(ROOT / "tests")!r})
        from support.large import PERIOD, assert_periodic, fill
        mesh = mx.dist.Mesh(2)
        def on_the_first_rank(shape):
            x = mx.dist.zeros(shape, mesh, [0] + [-1] * (len(shape) - 1), "uint8")
            if mesh.rank == 0:
                fill(x.local, PERIOD)
            return x
"""


@needs(14)
def test_one_rank_sends_another_more_than_2_to_the_32_elements():
    code = """
        n = 2**32 + 1000
        whole = on_the_first_rank((1, n)).gather()
        assert mesh._transport.bytes_sent == (n if mesh.rank == 0 else 0)
        assert_periodic(whole, PERIOD)
    """
    run_on_ranks(2, _PRELUDE + code, timeout=1800)


@needs(14)
def test_a_strided_message_of_more_than_2_to_the_31_elements():
    code = """
        half = 251 * (2**30 // 251 + 1)
        x = on_the_first_rank((1, 2, 2 * half)).reshard([-1, -1, 0])
        assert x.local.shape == (1, 2, half)
        assert_periodic(x.local, PERIOD)
    """
    run_on_ranks(2, _PRELUDE + code, timeout=1800)


@needs(10)
def test_pencil_transposes_of_more_than_2_to_the_32_elements():
    code = """
        shape = n0, n1, n2 = 1601, 1657, 1621
        assert n0 * n1 * n2 > 2**32
        def plane(i, j, k):
            return ((i * n1 + j) * n2 + k) % 251
        columns = np.arange(n2)
        x = mx.dist.zeros(shape, mx.dist.Mesh((2, 1)), [0, 1, -1], "uint8")
        fill(x.local, np.roll(PERIOD, -plane(x.local_slices[0].start, 0, 0)))
        for kind in ("x_y", "y_z"):
            x = mx.dist.transpose_pencil(x, kind)
        assert x.shape == (n1, n2, n0) and mesh._transport.bytes_sent > 2**30
        first = plane(np.arange(n0), 0, columns[:, None]).astype("int16")
        for j, got in zip(range(n1)[x.local_slices[0]], np.asarray(x.local), strict=True):
            assert ((first + j * n2 % 251) % 251 == got).all(), j
    """
    run_on_ranks(2, _PRELUDE + code, timeout=1800)
