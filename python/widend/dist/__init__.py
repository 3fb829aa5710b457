"""Arrays and embedding tables that are spread over the ranks of a job, from mpiexec or torchrun.

Every rank makes the same calls in the same order. docs/distributed.md is the manual.
"""

from widend.dist import _dispatch
from widend.dist._array import ShardedArray
from widend.dist._bags import PartitionStats, PreprocessedInput, ShardedEmbeddingBags
from widend.dist._calls import GatherWarning
from widend.dist._creation import from_local, normal, shard, uniform, zeros
from widend.dist._fourier import pfft3d, pfftfreq3d, pifft3d, pirfft3d, prfft3d
from widend.dist._gradients import all_reduce_gradients
from widend.dist._halos import halo_exchange, halo_pad, halo_unpad
from widend.dist._mesh import Mesh
from widend.dist._pencils import transpose_pencil
from widend.dist._rules import infer_backward, infer_forward
from widend.dist._spec import Spec

__all__ = [
    "GatherWarning",
    "Mesh",
    "PartitionStats",
    "PreprocessedInput",
    "ShardedArray",
    "ShardedEmbeddingBags",
    "Spec",
    "all_reduce_gradients",
    "from_local",
    "halo_exchange",
    "halo_pad",
    "halo_unpad",
    "infer_backward",
    "infer_forward",
    "normal",
    "pfft3d",
    "pfftfreq3d",
    "pifft3d",
    "pirfft3d",
    "prfft3d",
    "shard",
    "transpose_pencil",
    "uniform",
    "zeros",
]

_dispatch.register()
