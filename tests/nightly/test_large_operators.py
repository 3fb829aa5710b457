"""The large case of each row of the operator table."""

import pytest

from support.large import needs
from support.op_table import OPS
from support.table_checks import check_large


@pytest.mark.each_device
@pytest.mark.parametrize("op", OPS, ids=str)
def test_past_2_32_elements(op):
    check_large(op, 2**32, lambda gib: needs(gib, on_gpu=3 * gib))
