"""Adding a gradient whose rows are sorted already."""

import pytest

from support.helpers import linux_only, run_python


@linux_only
@pytest.mark.cpu_only
def test_a_row_sparse_gradient_is_added_without_the_memory_of_a_sort():
    """A sort takes 32 bytes for each row, and numbering the rows 8."""
    run_python("""
        n = 2**22
        x = nd.ones((2 * n, 1))
        x.attach_grad(grad_req="add")
        x.grad[:] = 1
        rows = nd.arange(0, 2 * n, 2, dtype="int64")
        dy = nd.sparse.row_sparse_array((nd.ones((n, 1)), rows), shape=x.shape)
        with autograd.record():
            y = x.tostype("row_sparse")
        mx.cpu().empty_cache()
        used = peak_during(lambda: y.backward(dy))
        assert used < 20 * n, used / n
        assert (x.grad.asnumpy().reshape(n, 2) == [2, 1]).all()
    """)
