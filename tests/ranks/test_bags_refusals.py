"""ShardedEmbeddingBags: a step that would not stay finite on one rank changes no table on any."""

import numpy as np
import pytest

from support.bags import train
from support.helpers import refused, same
from support.meshes import LAST, RANK
from support.sharded_bags import SHARDINGS, Pair


@pytest.mark.parametrize("sharding", SHARDINGS)
@pytest.mark.parametrize(
    "bad, options",
    [
        (np.nan, {"optimizer": "adam"}),
        (np.inf, {"gradient_clipping": True}),
        (1.5e19, {"optimizer": "rowwise_adagrad"}),  # Only the sum of two squares overflows.
    ],
)
def test_one_ranks_gradient_stops_all(sharding, bad, options):
    pair = Pair([(23, 6), (None, 3)], sharding, [np.arange(23)] * 2, **options)
    before, dy = pair.sharded.rows(0, range(23)).asnumpy(), np.ones((1, 9))
    if LAST:
        dy[0, [0, 5]] = bad
    with refused(ValueError, "would not be finite"):
        train(pair.sharded, [pair.sharded.preprocess([RANK, 7], [0, 1, 2])], dy)
    same(pair.sharded.rows(0, range(23)), before)
    assert pair.sharded.keys(1).size == 0
