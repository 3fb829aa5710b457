"""Optimizers that have no operator of their own."""

import math
from typing import Any

from widend import _arguments, autograd, nd
from widend._errors import MXValueError, error_prefix
from widend._registry import OPS
from widend.nd import NDArray
from widend.optimizer._base import BuiltIn, register
from widend.optimizer._sgd import SGD
from widend.optimizer._states import upcast, zeros_for

_WARMUPS = {"linear": 1, "power2": 2, "sqrt": 0.5}


def _norm(array: NDArray) -> float:
    return float(nd.norm(upcast(array)).asscalar())


class _Composed(BuiltIn):
    def _advance(self, arrays: list[Any], t: int, options: dict[str, Any]) -> list[Any]:
        """The new weight and states, from the weight, the scaled gradient and the states."""
        raise NotImplementedError

    def _scaled(self, grad: NDArray, options: dict[str, Any]) -> NDArray:
        grad = grad * options["rescale_grad"]
        limit = options["clip_gradient"]
        return nd.clip(grad, -limit, limit) if limit and limit > 0 else grad

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        weight, grad, *states = arrays
        with autograd.pause():
            gradient = self._scaled(upcast(grad), options)
            results = self._advance([upcast(weight), gradient, *states], t, options)
            # Nothing changes before all is computed, and the weight is read until the last.
            for target, result in reversed(list(zip([weight, *states], results, strict=True))):
                if result is not target:
                    result.astype(target.dtype, copy=False).copyto(target)


@register
class SGLD(_Composed):
    """Langevin dynamics: half a step of SGD, plus noise whose variance is the learning rate.

    Its keywords are those of `Optimizer`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _advance(self, arrays: list[Any], t: int, options: dict[str, Any]) -> list[Any]:
        (weight, grad), lr = arrays, options["lr"]
        noise = nd.random.normal(0, math.sqrt(lr), weight.shape, weight.dtype, weight.context)
        return [weight - lr / 2 * (grad + options["wd"] * weight) + noise]


@register
class DCASGD(_Composed):
    """SGD with `momentum` that corrects stale gradients, by `lamda` times a guess of their change.

    Other keywords are those of `Optimizer`.
    """

    _state_count = 2

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Any, weight: NDArray) -> Any:
        return zeros_for(weight), upcast(weight).detach().copy()

    def _advance(self, arrays: list[Any], t: int, options: dict[str, Any]) -> list[Any]:
        weight, grad, velocity, previous = arrays
        if t == self.begin_num_update + 1:
            previous = weight  # A master weight was still empty when the state was made.
        correction = self.lamda * grad * grad * (weight - previous)
        step = options["lr"] * (grad + options["wd"] * weight + correction)
        velocity = self.momentum * velocity - step
        return [weight + velocity, velocity, weight]


@register
class Nadam(_Composed):
    """Adam with Nesterov's momentum, which rises towards `beta1` at the pace `schedule_decay`.

    `learning_rate`, `beta2` and `epsilon` are `Adam`'s. Other keywords are those of `Optimizer`.
    """

    _state_count = 3

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.schedule_decay = schedule_decay

    def create_state(self, index: Any, weight: NDArray) -> Any:
        """Returns the two moments of `weight`, and the product of its momenta, for any `index`."""
        return zeros_for(weight), zeros_for(weight), nd.ones(1, weight.context, "float64")

    def _scaled(self, grad: NDArray, options: dict[str, Any]) -> NDArray:
        scaled: NDArray = grad * options["rescale_grad"]
        return scaled  # It is clipped together with the decay.

    def _advance(self, arrays: list[Any], t: int, options: dict[str, Any]) -> list[Any]:
        weight, grad, mean, var, momenta = arrays
        grad = super()._scaled(grad + options["wd"] * weight, options | {"rescale_grad": 1})
        now, then = (self.beta1 * (1 - 0.96 ** (s * self.schedule_decay) / 2) for s in (t, t + 1))
        momenta = momenta * now
        product = float(momenta.asscalar())
        mean = self.beta1 * mean + (1 - self.beta1) * grad
        var = self.beta2 * var + (1 - self.beta2) * grad * grad
        ahead = (1 - now) / (1 - product) * grad + then / (1 - product * then) * mean
        scale = nd.sqrt(var / (1 - self.beta2**t)) + self.epsilon
        return [weight - options["lr"] * ahead / scale, mean, var, momenta]


@register
class LARS(BuiltIn):
    """SGD whose rate for each weight is scaled by the weight's norm over its gradient's.

    Weights whose names end in gamma, beta or bias keep the plain rate. Other keywords are those of
    `Optimizer`.

    Parameters
    ----------
    momentum
        The decay of the running sum of past steps.
    lazy_update
        Whether a row_sparse gradient updates only its own rows.
    eta
        The factor of the scaled rate.
    eps
        What is added to the ratio's denominator.
    momentum_correction
        Whether past steps are rescaled when the learning rate changes.
    """

    _state_count = 2

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update, self.eta, self.eps = momentum, lazy_update, eta, eps
        self.momentum_correction = momentum_correction

    def _own_options(self, index: Any) -> dict[str, Any]:
        name = str(self.idx2name.get(index, index))
        return {"is_scaled": not name.endswith(("gamma", "beta", "bias"))}

    def create_state(self, index: Any, weight: NDArray) -> Any:
        """Returns the momentum of `weight` and the rate of its last step, for any `index`."""
        return zeros_for(weight), nd.zeros(1, weight.context, "float64")

    def _step(self, arrays: list[Any], t: int, options: dict[str, Any]) -> None:
        (weight, grad, velocity, last_rate), rate = arrays, options["lr"]
        with autograd.pause():
            if options.pop("is_scaled"):
                size, slope = _norm(weight), _norm(grad) * abs(self.rescale_grad)
                if size and slope:
                    options["lr"] *= self.eta * size / (slope + options["wd"] * size + self.eps)
            last = float(last_rate.asscalar())
            momentum = self.momentum * (rate / last if self.momentum_correction and last else 1)
            OPS["sgd_mom_update"](weight, grad, velocity, momentum=momentum, **options)
            last_rate[:] = rate


@register
class LBSGD(_Composed):
    """SGD for large batches: it steps with the mean of several gradients, at a rate that warms up.

    Other keywords are those of `Optimizer`.

    Parameters
    ----------
    momentum
        The decay of the running sum of past steps.
    multi_precision
        As in `Optimizer`.
    warmup_strategy
        How the rate's factor rises from 1 to `batch_scale`: 'linear', 'power2' or 'sqrt'. With
        'lars' the factor is the weight's norm over the gradient's, within 0.01 and 100.
    warmup_epochs
        How long it rises.
    batch_scale
        The gradients in a step.
    updates_per_epoch
        The gradients in an epoch.
    begin_epoch
        The epochs that count as done.
    num_epochs
        It has no effect.
    """

    _state_count = 2

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(multi_precision=multi_precision, **kwargs)
        with error_prefix("LBSGD: `warmup_strategy`"):
            _arguments.choice(warmup_strategy, [*_WARMUPS, "lars"])
        if batch_scale < 1 or batch_scale % 1:
            raise MXValueError(f"LBSGD: `batch_scale` must be a count above 0, not {batch_scale}")
        self.momentum, self.batch_scale, self.num_epochs = momentum, batch_scale, num_epochs
        self.warmup_strategy, self.warmup_epochs = warmup_strategy, warmup_epochs
        self.updates_per_epoch = updates_per_epoch
        self.init_updates = begin_epoch * updates_per_epoch

    def _scaled(self, grad: NDArray, options: dict[str, Any]) -> NDArray:
        return grad  # The mean is scaled instead.

    def _advance(self, arrays: list[Any], t: int, options: dict[str, Any]) -> list[Any]:
        (weight, grad, velocity, total), wd = arrays, options["wd"]
        count, total = t - self.begin_num_update, total + grad
        if count % self.batch_scale:
            return [weight, velocity, total]
        mean = total / self.batch_scale
        if self.warmup_strategy == "lars":
            square = _norm(weight) ** 2
            factor = math.sqrt(square / (_norm(mean) ** 2 + wd * square + 1e-18))
            factor = min(max(factor, 0.01), 100)
        else:
            done = (self.init_updates + count) / max(self.warmup_epochs * self.updates_per_epoch, 1)
            factor = 1 + (self.batch_scale - 1) * min(done, 1) ** _WARMUPS[self.warmup_strategy]
        step = factor * options["lr"] * (super()._scaled(mean, options) + wd * weight)
        velocity = self.momentum * velocity - step
        return [weight + velocity, velocity, nd.zeros_like(total)]


@register
class ccSGD(SGD):
    """An old name of `SGD`, with its `momentum` and `lazy_update`."""


@register
class Test(_Composed):
    """Adds the rescaled gradient to the weight, and keeps a copy. It serves to try out a store.

    Its keywords are those of `Optimizer`.
    """

    __test__ = False  # For pytest.
    _state_count = 1

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def _advance(self, arrays: list[Any], t: int, options: dict[str, Any]) -> list[Any]:
        return [arrays[0] + arrays[1]] * 2
