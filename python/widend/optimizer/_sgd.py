"""Gradient descent with momentum."""

from typing import Any

from widend._registry import OPS
from widend.nd import NDArray
from widend.optimizer._base import BuiltIn, register
from widend.optimizer._states import zeros_for


class _WithMomentum(BuiltIn):
    momentum: float

    def create_state(self, index: Any, weight: NDArray) -> NDArray | None:
        return zeros_for(weight) if self.momentum else None


@register
class SGD(_WithMomentum):
    """Stochastic gradient descent, with optional momentum.

    A step is `nd.sgd_update` or `nd.sgd_mom_update`. Other keywords are those of `Optimizer`.

    Parameters
    ----------
    momentum
        The decay of the running sum of past steps. With 0 there is no state.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _master_comes_first = False

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        if len(arrays) == 2:
            OPS["sgd_update"](*arrays, **options)
        else:
            OPS["sgd_mom_update"](*arrays, **options, **self._settings("momentum"))


@register
class NAG(_WithMomentum):
    """Gradient descent with Nesterov's momentum.

    A step is `nd.nag_mom_update`. Other keywords are those of `Optimizer`.

    Parameters
    ----------
    momentum
        The decay of the running sum of past steps. With 0 there is no state.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _master_comes_first = False

    def __init__(self, momentum: float = 0.0, *, lazy_update: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    def _is_lazy(self) -> bool:
        return self.lazy_update or not self.momentum

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        if len(arrays) == 2:
            OPS["sgd_update"](*arrays, **{**options, "lazy_update": True})
        else:
            OPS["nag_mom_update"](*arrays, **options, **self._settings("momentum"))


@register
class Signum(_WithMomentum):
    """Gradient descent that steps by the sign of the momentum, or of the gradient without one.

    A step is `nd.signum_update` or `nd.signsgd_update`. Other keywords are those of `Optimizer`.

    Parameters
    ----------
    learning_rate
        The learning rate.
    momentum
        The decay of the gradient's running mean. With 0 there is no state.
    wd_lh
        A weight decay that is applied to the weight directly, apart from the gradient.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    def __init__(
        self,
        learning_rate: float = 0.01,
        momentum: float = 0.9,
        wd_lh: float = 0.0,
        *,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh, self.lazy_update = momentum, wd_lh, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        if len(arrays) == 2:
            options["wd"] += self.wd_lh  # Without a momentum, the two decays act alike.
            OPS["signsgd_update"](*arrays, **options)
        else:
            OPS["signum_update"](*arrays, **options, **self._settings("momentum", "wd_lh"))
