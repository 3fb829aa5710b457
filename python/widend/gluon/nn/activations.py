"""Activation functions as layers. Their other keywords are `Block`'s."""

from typing import Any

from widend import _errors, initializer
from widend.gluon.block import HybridBlock

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "Swish"]

_FIRST_SLOPE = initializer.Constant(0.25)


class Activation(HybridBlock):
    """Applies `activation`: 'relu', 'sigmoid', 'tanh', 'softrelu' or 'softsign'."""

    def __init__(self, activation: str, **kwargs: Any) -> None:
        self._act_type = activation
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._act_type})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")


def _activation_or_none(activation: str | None) -> Activation | None:
    """The `act` of a layer, which must be made in that layer's scope."""
    if not isinstance(activation, str | None):
        raise _errors.MXTypeError(f"`activation` must be a name such as 'relu', not {activation!r}")
    return None if activation is None else Activation(activation, prefix=activation + "_")


class LeakyReLU(HybridBlock):
    """Multiplies negative values by `alpha`."""

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        if not alpha >= 0:
            raise _errors.MXAssertionError(f"LeakyReLU: `alpha` must be 0 or more, not {alpha}")
        super().__init__(**kwargs)
        self._alpha = alpha

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._alpha})"

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="leaky", slope=self._alpha, name="fwd")


class PReLU(HybridBlock):
    """Multiplies negative values by learned slopes, which start from `alpha_initializer`.

    `in_channels` is the number of slopes: 1, or one for each channel on axis 1.
    """

    def __init__(
        self, alpha_initializer: Any = _FIRST_SLOPE, in_channels: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.alpha = self.params.get("alpha", shape=(in_channels,), init=alpha_initializer)

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        """Applies the slopes `alpha` to `x`, with the operators of `F`."""
        return F.LeakyReLU(x, gamma=alpha, act_type="prelu", name="fwd")


class ELU(HybridBlock):
    """The exponential linear unit: a negative x becomes `alpha` * (exp(x) - 1)."""

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class SELU(HybridBlock):
    """The scaled exponential linear unit. `prefix` and `params` are `Block`'s."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    """The Gaussian error linear unit. `prefix` and `params` are `Block`'s."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class Swish(HybridBlock):
    """Computes x * sigmoid(`beta` * x)."""

    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(x * self._beta, name="fwd")
