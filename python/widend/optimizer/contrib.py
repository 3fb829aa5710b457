"""Optimizers that MXNet kept under `mx.optimizer.contrib`."""

import typing as _typing

from widend import _registry
from widend import nd as _nd
from widend._errors import MXValueError as _MXValueError
from widend.optimizer import _base, _states

__all__ = ["GroupAdaGrad"]


@_base.register
class GroupAdaGrad(_base.BuiltIn):
    """AdaGrad with one sum of squared gradients for each row of a matrix.

    A step is `nd.contrib.group_adagrad_update`. Other keywords are those of `Optimizer`, but there
    is no weight decay.

    Parameters
    ----------
    eps
        A small number that keeps the step's denominator above zero.
    """

    lazy_update = True

    def __init__(self, eps: float = 1e-5, **kwargs: _typing.Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: _typing.Any, weight: _nd.NDArray) -> _nd.NDArray:
        return _states.zeros_for(weight, (len(weight), 1))

    def _step(self, arrays: list[_typing.Any], t: int, options: dict[str, _typing.Any]) -> None:
        if wd := options.pop("wd"):
            raise _MXValueError(f"GroupAdaGrad: has no weight decay, but `wd` is {wd}")
        del options["lazy_update"]
        options["epsilon"] = self.float_stable_eps
        _registry.OPS["contrib.group_adagrad_update"](*arrays, **options)
