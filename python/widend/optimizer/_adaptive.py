"""Optimizers that give each element a step size of its own."""

import math
from typing import Any

from widend import nd
from widend._registry import OPS
from widend.nd import NDArray
from widend.optimizer._base import BuiltIn, register
from widend.optimizer._states import zeros_for

_BETAS = ("beta1", "beta2", "epsilon")


@register
class Adam(BuiltIn):
    """Divides the gradient's running mean by the root of its square's running mean.

    A step is `nd.adam_update`, with bias correction in the learning rate. Other keywords are those
    of `Optimizer`.

    Parameters
    ----------
    learning_rate
        The learning rate.
    beta1
        The decay of the gradient's running mean.
    beta2
        The decay of the squared gradient's running mean.
    epsilon
        A small number that keeps the step's denominator above zero.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _state_count = 2

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon, self.lazy_update = beta1, beta2, epsilon, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        options["lr"] *= math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        OPS["adam_update"](*arrays, **options, **self._settings(*_BETAS))


@register
class Adamax(BuiltIn):
    """Adam with a decaying maximum of the gradient's magnitude as the denominator.

    Other keywords are those of `Optimizer`.

    Parameters
    ----------
    learning_rate
        The learning rate.
    beta1
        The decay of the gradient's running mean.
    beta2
        The decay of that maximum.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _state_count = 2

    def __init__(
        self,
        learning_rate: float = 0.002,
        beta1: float = 0.9,
        beta2: float = 0.999,
        *,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.lazy_update = beta1, beta2, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        options["lr"] /= 1 - self.beta1**t
        OPS["_adamax_update"](*arrays, **options, **self._settings("beta1", "beta2"))


@register
class FTML(BuiltIn):
    """The "follow the moving leader" optimizer.

    A step is `nd.ftml_update`. Other keywords are those of `Optimizer`.

    Parameters
    ----------
    beta1
        The decay of the gradient's running mean.
    beta2
        The decay of the squared gradient's running mean.
    epsilon
        A small number that keeps the step's denominator above zero.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _state_count = 3

    def __init__(
        self,
        beta1: float = 0.6,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        *,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon, self.lazy_update = beta1, beta2, epsilon, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        options.update(t=t, clip_grad=options.pop("clip_gradient"))
        OPS["ftml_update"](*arrays, **options, **self._settings(*_BETAS))


@register
class LAMB(BuiltIn):
    """Steps in Adam's direction, by a length that is in proportion to the weight's norm.

    A step is `nd.lamb_update_phase1` and `nd.lamb_update_phase2`. Other keywords are those of
    `Optimizer`.

    Parameters
    ----------
    learning_rate
        The learning rate.
    beta1
        The decay of the gradient's running mean.
    beta2
        The decay of the squared gradient's running mean.
    epsilon
        A small number that keeps the step's denominator above zero.
    lower_bound
        If given, the weight's norm counts as at least this.
    upper_bound
        If given, the weight's norm counts as at most this.
    bias_correction
        Whether to correct the running means for having started at zero.
    """

    _state_count = 2

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.lower_bound, self.upper_bound = lower_bound, upper_bound
        self.bias_correction = bias_correction

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        weight, lr = options.pop("out"), options.pop("lr")
        options.update(t=t, **self._settings(*_BETAS, "bias_correction"))
        if weight.stype == "default" and not weight._is_sharded:
            weight._prepare_write()  # Phase 2 must not be refused once the states have changed.
        direction = OPS["lamb_update_phase1"](*arrays, **options)
        r1, r2 = (nd.norm(x, out_dtype="float64") for x in (weight, direction))
        bounds = self.lower_bound or -1, self.upper_bound or -1
        nd.lamb_update_phase2(weight, direction, r1, r2, lr, *bounds, out=weight)


@register
class AdaGrad(BuiltIn):
    """Divides the gradient by the root of the sum of all its past squares.

    A step is `nd.sparse.adagrad_update`, for dense gradients too. Other keywords are those of
    `Optimizer`.

    Parameters
    ----------
    eps
        A small number that keeps the step's denominator above zero.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _state_count = 1

    def __init__(self, eps: float = 1e-7, *, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps, self.lazy_update = eps, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        options["epsilon"] = self.float_stable_eps
        OPS["sparse.adagrad_update"](*arrays, **options)


@register
class AdaDelta(BuiltIn):
    """Scales the gradient by the ratio of past steps to past gradients. It has no learning rate.

    Other keywords are those of `Optimizer`.

    Parameters
    ----------
    rho
        The decay of the running means of the squared gradient and the squared step.
    epsilon
        A small number that keeps the step's denominator above zero.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _state_count = 2

    def __init__(
        self, rho: float = 0.9, epsilon: float = 1e-5, *, lazy_update: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon, self.lazy_update = rho, epsilon, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        del options["lr"]
        OPS["_adadelta_update"](*arrays, **options, **self._settings("rho", "epsilon"))


@register
class RMSProp(BuiltIn):
    """Divides the gradient by the root of its square's running mean.

    A step is `nd.rmsprop_update`, or `nd.rmspropalex_update` if `centered`. Other keywords are
    those of `Optimizer`.

    Parameters
    ----------
    learning_rate
        The learning rate.
    gamma1
        The decay of the running means.
    gamma2
        The momentum, which is used only if `centered`.
    epsilon
        A small number that keeps the step's denominator above zero.
    centered
        Whether to divide by the gradient's standard deviation instead, and add momentum.
    clip_weights
        If given, each element of the weight is clipped to plus or minus this after a step.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        *,
        lazy_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights, self.lazy_update = centered, clip_weights, lazy_update

    def create_state(self, index: Any, weight: NDArray) -> tuple[NDArray, ...]:
        return tuple(zeros_for(weight) for _ in range(3 if self.centered else 1))

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        options.update(self._settings("gamma1", "epsilon"), clip_weights=self.clip_weights or None)
        if self.centered:
            OPS["rmspropalex_update"](*arrays, **options, **self._settings("gamma2"))
        else:
            OPS["rmsprop_update"](*arrays, **options)


@register
class Ftrl(BuiltIn):
    """The "follow the regularised leader" optimizer, whose L1 penalty makes weights sparse.

    A step is `nd.ftrl_update`. Other keywords are those of `Optimizer`.

    Parameters
    ----------
    lamda1
        The strength of the L1 penalty.
    learning_rate
        The learning rate.
    beta
        Added to the root of the summed squared gradients, which damps the first steps.
    lazy_update
        Whether a row_sparse gradient updates only its own rows, in the weight and its state.
    """

    _state_count = 2

    def __init__(
        self,
        lamda1: float = 0.01,
        learning_rate: float = 0.1,
        beta: float = 1,
        *,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.lamda1, self.beta, self.lazy_update = lamda1, beta, lazy_update

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        OPS["ftrl_update"](*arrays, **options, **self._settings("lamda1", "beta"))
