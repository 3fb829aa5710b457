"""Parallel branches, pixel shuffles, sparse embeddings and synchronised batch normalisation."""

import math
from typing import TYPE_CHECKING, Any

from widend import context, nd
from widend.gluon.block import HybridBlock
from widend.gluon.contrib.nn._embedding import SparseEmbedding
from widend.gluon.nn import BatchNorm, HybridSequential, Sequential, _normalization, _windows
from widend.gluon.nn.basic_layers import _Container

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "Concurrent",
    "HybridConcurrent",
    "Identity",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "SparseEmbedding",
    "SyncBatchNorm",
]


class _Branches(_Container):
    def __init__(self, axis: int = -1, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self.axis = axis

    def _empty(self) -> "Self":
        empty = super()._empty()
        empty.axis = self.axis
        return empty

    def _joined(self, F: Any, x: Any) -> Any:
        return F.concat(*(block(x) for block in self._children.values()), dim=self.axis)


class Concurrent(_Branches, Sequential):
    """Joins its blocks' outputs for one input along `axis`. `prefix` and `params` are `Block`'s."""

    def forward(self, x: Any) -> Any:
        """Passes `x` to each block."""
        return self._joined(nd, x)


class HybridConcurrent(_Branches, HybridSequential):
    """A `Concurrent`, with its `axis`, `prefix` and `params`, that can run as one graph."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._joined(F, x)


class Identity(HybridBlock):
    """Returns its input. `prefix` and `params` are `Block`'s."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x


class SyncBatchNorm(BatchNorm):
    __doc__ = _normalization.with_parameters(
        "`BatchNorm` on axis 1, for a batch that is split among `num_devices` devices.\n\n"
        "    It trains on one device. On several it refuses to, since each call returns before\n"
        "    the next begins; with `num_devices` 1, each uses its own statistics.",
        _normalization.RUNNING,
    )

    def __init__(
        self,
        in_channels: int = 0,
        num_devices: int | None = None,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        settings = momentum, epsilon, center, scale, use_global_stats
        affine = beta_initializer, gamma_initializer
        running = running_mean_initializer, running_variance_initializer
        super().__init__(1, *settings, *affine, *running, in_channels, **kwargs)
        del self._kwargs["axis"]
        self._kwargs |= {"ndev": num_devices or context.num_gpus() or 1, "key": self.prefix}
        self._is_local = num_devices == 1

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        settings, devices = self._kwargs, self.gamma._ctx_list
        if devices and not self._is_local:
            settings = settings | {"ndev": len(devices)}
        arrays = x, gamma, beta, running_mean, running_var
        return F.contrib.SyncBatchNorm(*arrays, name="fwd", **settings)


class PixelShuffle1D(HybridBlock):
    """Moves channels into space: (N, C * f, W) becomes (N, C, W * f), for the `factor` f."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        (self._factor,) = _windows.per_axis(self, "factor", factor, 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factor})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = F.reshape(x, (0, -4, -1, self._factor, 0))
        return F.reshape(F.transpose(x, (0, 1, 3, 2)), (0, 0, -3))


class _PixelShuffle(HybridBlock):
    _axes: int

    def __init__(self, factor: Any) -> None:
        super().__init__()
        self._factors = _windows.per_axis(self, "factor", factor, self._axes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._factors})"

    def _split_channels(self, F: Any, x: Any) -> Any:
        return F.reshape(x, (0, -4, -1, math.prod(self._factors), *[0] * self._axes))


class PixelShuffle2D(_PixelShuffle):
    """`PixelShuffle1D` for images. `factor` is one integer, or one for each spatial axis."""

    _axes = 2

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = F.reshape(self._split_channels(F, x), (0, 0, -4, *self._factors, 0, 0))
        return F.reshape(F.transpose(x, (0, 1, 4, 2, 5, 3)), (0, 0, -3, -3))


class PixelShuffle3D(_PixelShuffle):
    """`PixelShuffle1D` for volumes. `factor` is one integer, or one for each spatial axis."""

    _axes = 3

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        # One axis at a time, since MXNet cannot transpose more than six in an exported graph.
        x = self._split_channels(F, x)
        for axis, factor in enumerate(self._factors[:2], 2):
            before, rest = (0,) * axis, math.prod(self._factors[axis - 1 :])
            x = F.reshape(F.swapaxes(x, axis, axis + 1), (*before, 0, -4, factor, rest, -2))
            x = F.reshape(x, (*before, -3, -2))
        return F.reshape(F.swapaxes(x, 4, 5), (0, 0, 0, 0, -3))
