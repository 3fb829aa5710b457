"""A graph whose arrays pass 2^32 elements, through its file."""

import pytest

from support.helpers import same
from support.large import EDGES, N, needs
from widend import nd, sym

pytestmark = pytest.mark.each_device


@needs(9)
def test_inference_and_results(ctx):
    """The constant's extent is inferred, and the sum takes the product's memory."""
    net = sym.var("x") * sym.full(0, 2, "int8") + 1
    net = sym.load_json(sym.Group([net, net.slice_axis(0, 2**32, 2**32 + 1)]).tojson())
    assert net.infer_shape(x=(N,))[1] == [(N,), (1,)]
    x, positions = nd.zeros(N, dtype="int8"), nd.array(sorted({*EDGES, 2**32}), dtype="int64")
    values = nd.arange(1, len(positions) + 1, dtype="int8")
    x[positions] = values
    whole, part = net.eval(x=x)
    same(whole[positions], values.asnumpy() * 2 + 1)
    same(part, x[2**32].asnumpy() * 2 + 1)
    assert whole.sum().asscalar() == N + 2 * values.sum().asscalar()
