"""Layers that standardise their input, and then scale and shift it."""

from typing import Any

from widend import _arguments
from widend._errors import error_prefix
from widend.gluon.block import HybridBlock
from widend.gluon.parameter import Parameter

_AFFINE = """
    epsilon
        What is added to the variance.
    center
        Whether the shift `beta` is trained.
    scale
        Whether the factor `gamma` is trained.
    beta_initializer
        The initializer of `beta`.
    gamma_initializer
        The initializer of `gamma`."""
_CHANNELS = """
    in_channels
        The number of channels. With 0, the first call decides."""
_AXIS = """
    axis
        The axis of the channels."""
_NAMING = """
    prefix
        As in `Block`.
    params
        As in `Block`."""
RUNNING = f"""
    momentum
        The share of the running statistics that each batch leaves in place.
    use_global_stats
        Whether training uses the running statistics too, and leaves them as they are.
    running_mean_initializer
        The initializer of `running_mean`.
    running_variance_initializer
        The initializer of `running_var`.{_AFFINE}{_CHANNELS}"""


def with_parameters(summary: str, *parameters: str) -> str:
    """A docstring, for layers that share their parameters' descriptions."""
    return f"{summary}\n\n    Parameters\n    ----------{''.join(parameters)}\n    "


class _Normalization(HybridBlock):
    _kwargs: dict[str, Any]
    gamma: Parameter

    def _vector(self, name: str, size: int, init: Any, trains: bool, **more: Any) -> Parameter:
        req = "write" if trains else "null"
        return self.params.get(
            name, grad_req=req, shape=(size,), init=init, allow_deferred_init=True, **more
        )

    def _shown(self) -> dict[str, Any]:
        return self._kwargs | {"in_channels": self.gamma.shape[0]}

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self._shown().items())
        return f"{type(self).__name__}({settings})"


class _BatchNorm(_Normalization):
    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self.fuse_relu = isinstance(self, BatchNormReLU)
        if in_channels:
            self.in_channels = in_channels
        for name, init, trains in (
            ("gamma", gamma_initializer, scale),
            ("beta", beta_initializer, center),
            ("running_mean", running_mean_initializer, False),
            ("running_var", running_variance_initializer, False),
        ):
            own = self._vector(name, in_channels, init, trains, differentiable=trains)
            setattr(self, name, own)

    def _shown(self) -> dict[str, Any]:
        return self._kwargs | {"in_channels": self.gamma.shape[0] or None}

    def cast(self, dtype: Any) -> None:
        """Converts its parameters to `dtype`, but to float32 in place of a 16-bit float."""
        with error_prefix("cast: `dtype`"):
            is_half = _arguments.dtype(dtype) in map(_arguments.dtype, ("float16", "bfloat16"))
        super().cast("float32" if is_half else dtype)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        normalise = F.contrib.BatchNormWithReLU if self.fuse_relu else F.BatchNorm
        return normalise(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNorm(_BatchNorm):
    __doc__ = with_parameters(
        "Standardises each channel: over the batch in training, and else by running statistics.",
        _AXIS,
        RUNNING,
    )


class BatchNormReLU(_BatchNorm):
    __doc__ = with_parameters("`BatchNorm`, and then relu.", _AXIS, RUNNING)


class InstanceNorm(_Normalization):
    __doc__ = with_parameters(
        "Standardises each channel of each sample.", _AXIS, _AFFINE, _CHANNELS
    )

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon = axis, epsilon
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        def swapped(x: Any) -> Any:
            return x if self._axis == 1 else F.swapaxes(x, 1, self._axis)

        return swapped(F.InstanceNorm(swapped(x), gamma, beta, eps=self._epsilon, name="fwd"))


class LayerNorm(_Normalization):
    __doc__ = with_parameters(
        "Standardises the channels at each position.", _AXIS, _AFFINE, _CHANNELS, _NAMING
    )

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._kwargs = {"eps": epsilon, "axis": axis, "center": center, "scale": scale}
        self._axis, self._epsilon, self._center, self._scale = axis, epsilon, center, scale
        self.gamma = self._vector("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._vector("beta", in_channels, beta_initializer, center)

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(data, gamma, beta, axis=self._axis, eps=self._epsilon)


class GroupNorm(_Normalization):
    __doc__ = with_parameters(
        "Standardises each of `num_groups` groups of channels, on axis 1, in each sample.\n\n"
        "    Each group has one factor and one shift.",
        _AFFINE,
        _NAMING,
    )

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._kwargs = {"eps": epsilon, "num_groups": num_groups, "center": center, "scale": scale}
        self._num_groups, self._epsilon = num_groups, epsilon
        self._center, self._scale = center, scale
        self.gamma = self._vector("gamma", num_groups, gamma_initializer, scale)
        self.beta = self._vector("beta", num_groups, beta_initializer, center)

    def _shown(self) -> dict[str, Any]:
        return self._kwargs

    def hybrid_forward(self, F: Any, data: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(data, gamma, beta, num_groups=self._num_groups, eps=self._epsilon)
