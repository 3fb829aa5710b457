"""Sharded bags beside the unsharded ones that they must match."""

import tempfile

import numpy as np
from mpi4py import MPI

from support.bags import Batch, close, draw_batch, draw_gradient, train
from support.helpers import array
from support.meshes import RANK, RANKS, mesh_of
from widend import autograd
from widend.dist import ShardedEmbeddingBags
from widend.embedding import EmbeddingBags

SHARDINGS = ["row", "column", "table", "auto"]
LIMITS = ("max_ids_per_partition", "max_unique_ids_per_partition", "allow_id_dropping")


def shared_folder(tmp_path):
    """One folder for all ranks."""
    return MPI.COMM_WORLD.bcast(tempfile.mkdtemp(dir=tmp_path))


def own_part(batch, features, rank=RANK):
    """A rank's samples, which ids are theirs, and the samples' numbers. Shares are uneven."""
    samples = (len(batch.offsets) - 1) // features
    mine = np.array_split(np.arange(samples), RANKS)[rank]
    bags = (np.arange(features)[:, None] * samples + mine).ravel()
    places = np.array([i for bag in bags for i in range(*batch.offsets[bag : bag + 2])], "int64")
    offsets = np.append(0, np.diff(batch.offsets)[bags].cumsum())
    return (
        Batch(batch.ids[places], offsets, None if batch.weights is None else batch.weights[places]),
        places,
        mine,
    )


class Pair:
    def __init__(self, tables, sharding, choices=None, **arguments):
        arguments = {"seed": 3, "learning_rate": 0.125, **arguments}
        if arguments.get("optimizer", "sgd") is None:
            del arguments["learning_rate"]
        self.sharded = ShardedEmbeddingBags(tables, mesh_of(), sharding, **arguments)
        self.whole = EmbeddingBags(
            tables, **{k: v for k, v in arguments.items() if k not in LIMITS}
        )
        self.choices = choices or [np.arange(rows) for rows, _ in tables]
        self.features = arguments.get("feature_table_map") or range(len(tables))
        self.pooled = arguments.get("pooling") != "none"
        self.rng = np.random.default_rng(0)

    def draw(self, **options):
        """A whole batch, this rank's part, and the rows of the result that are this rank's."""
        batch = draw_batch(self.rng, [self.choices[t] for t in self.features], **options)
        own, places, samples = own_part(batch, len(self.features))
        return batch, own, samples if self.pooled else places

    def step(self, tolerance=1e-5, **options):
        batch, own, rows = self.draw(**options)
        dy = draw_gradient(self.rng, self.whole(*batch).shape)
        want = train(self.whole, batch, dy)
        prepared = self.sharded.preprocess(*own)
        with autograd.record():
            out = self.sharded(prepared)
        out.backward(array(dy[rows]).astype(out.dtype))
        assert (out.dtype, out.context) == (want.dtype, want.context)
        close(out, want.asnumpy()[rows].astype("f8"), tolerance)
        self.check(tolerance)
        return prepared

    def check(self, tolerance=0, sharded=None):
        for t, ids in enumerate(self.choices):
            close(
                (sharded or self.sharded).rows(t, ids),
                self.whole.rows(t, ids).asnumpy().astype("f8"),
                tolerance,
            )
