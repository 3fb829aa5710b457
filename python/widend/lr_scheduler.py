"""Learning rates that depend on the number of steps taken. Call a scheduler with that number.

A call changes nothing, so the steps may be asked for in any order.
"""

import itertools as _itertools
import math as _math

from widend._errors import MXValueError as _MXValueError

__all__ = [
    "CosineScheduler",
    "FactorScheduler",
    "LRScheduler",
    "MultiFactorScheduler",
    "PolyScheduler",
]


class LRScheduler:
    """The base class of learning rate schedulers, which provides the warm-up.

    A subclass defines `__call__`.

    Parameters
    ----------
    base_lr
        The learning rate when the warm-up ends.
    warmup_steps
        The number of steps in the warm-up.
    warmup_begin_lr
        The learning rate at the first step of the warm-up.
    warmup_mode
        'linear' rises from `warmup_begin_lr` to `base_lr`, and 'constant' stays at
        `warmup_begin_lr`.
    """

    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        self._require(warmup_steps >= 0, f"`warmup_steps` must be at least 0, not {warmup_steps}")
        self._require(
            warmup_begin_lr <= base_lr,
            f"`warmup_begin_lr` ({warmup_begin_lr}) is above `base_lr` ({base_lr})",
        )
        self._require(
            warmup_mode in ("linear", "constant"),
            f"`warmup_mode` must be 'linear' or 'constant', not {warmup_mode!r}",
        )
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr = warmup_steps, warmup_begin_lr
        self.warmup_mode = warmup_mode

    def _require(self, holds: bool, message: str) -> None:
        if not holds:
            raise _MXValueError(f"{type(self).__name__}: {message}")

    def get_warmup_lr(self, num_update: int) -> float:
        """Returns the learning rate at step `num_update` of the warm-up."""
        progress = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + progress * (self.warmup_final_lr - self.warmup_begin_lr)

    def _rate(self, num_update: int) -> float:
        """The rate at a step after the warm-up."""
        raise NotImplementedError(f"{type(self).__name__} must define `__call__`")

    def __call__(self, num_update: int) -> float:
        """Returns the learning rate at step `num_update`."""
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        return self._rate(num_update)


class FactorScheduler(LRScheduler):
    """Multiplies the learning rate by a factor at regular intervals.

    Parameters
    ----------
    step
        The number of steps between two decays.
    factor
        What the rate is multiplied by, at most 1.
    stop_factor_lr
        The rate never decays below this.
    base_lr
        The learning rate when the warm-up ends.
    warmup_steps
        The number of steps in the warm-up.
    warmup_begin_lr
        The learning rate at the first step of the warm-up.
    warmup_mode
        'linear' rises from `warmup_begin_lr` to `base_lr`, and 'constant' stays at
        `warmup_begin_lr`.
    """

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self._require(step >= 1, f"`step` must be at least 1, not {step}")
        self._require(factor <= 1, f"`factor` must be at most 1, not {factor}")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr
        self.count = 0  # The steps that `base_lr` allows for; a pickle of version 1 has some.

    def _rate(self, num_update: int) -> float:
        decays = -((self.count - num_update) // self.step) - 1
        return (
            max(self.base_lr * self.factor**decays, self.stop_factor_lr)
            if decays > 0
            else self.base_lr
        )


class MultiFactorScheduler(LRScheduler):
    """Multiplies the learning rate by a factor after each of some chosen steps.

    Parameters
    ----------
    step
        The steps after which the rate decays, in ascending order.
    factor
        What the rate is multiplied by, at most 1.
    base_lr
        The learning rate when the warm-up ends.
    warmup_steps
        The number of steps in the warm-up.
    warmup_begin_lr
        The learning rate at the first step of the warm-up.
    warmup_mode
        'linear' rises from `warmup_begin_lr` to `base_lr`, and 'constant' stays at
        `warmup_begin_lr`.
    """

    def __init__(
        self,
        step: list[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        rises = len(step) > 0 and all(a < b for a, b in _itertools.pairwise([0, *step]))
        self._require(rises, f"`step` must be a rising list of positive numbers, not {step}")
        self._require(factor <= 1, f"`factor` must be at most 1, not {factor}")
        self.step, self.factor = list(step), factor
        self.cur_step_ind = 0  # As FactorScheduler's `count`.

    def _rate(self, num_update: int) -> float:
        passed = sum(num_update > step for step in self.step[self.cur_step_ind :])
        return self.base_lr * self.factor**passed


class _DecayScheduler(LRScheduler):
    def _set_decay(self, max_update: int, final_lr: float) -> None:
        self._require(
            max_update >= max(self.warmup_steps, 1),
            f"`max_update` must be at least 1 and `warmup_steps`, not {max_update}",
        )
        self.base_lr_orig, self.max_update, self.final_lr = self.base_lr, max_update, final_lr
        self.max_steps = max_update - self.warmup_steps

    def _remaining(self, done: float) -> float:
        raise NotImplementedError

    def _rate(self, num_update: int) -> float:
        done = (
            1
            if num_update >= self.max_update
            else (num_update - self.warmup_steps) / self.max_steps
        )
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._remaining(done)


class PolyScheduler(_DecayScheduler):
    """Lowers the learning rate in proportion to a power of the fraction of steps that are left.

    Parameters
    ----------
    max_update
        The step at which the rate reaches `final_lr`. It counts the warm-up too.
    base_lr
        The learning rate when the warm-up ends.
    pwr
        The exponent. With 1, the rate falls along a line.
    final_lr
        The learning rate from step `max_update` on.
    warmup_steps
        The number of steps in the warm-up.
    warmup_begin_lr
        The learning rate at the first step of the warm-up.
    warmup_mode
        'linear' rises from `warmup_begin_lr` to `base_lr`, and 'constant' stays at
        `warmup_begin_lr`.
    """

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self._set_decay(max_update, final_lr)
        self.power = pwr

    def _remaining(self, done: float) -> float:
        return _math.pow(1 - done, self.power)


class CosineScheduler(_DecayScheduler):
    """Lowers the learning rate along half a cosine wave.

    Parameters
    ----------
    max_update
        The step at which the rate reaches `final_lr`. It counts the warm-up too.
    base_lr
        The learning rate when the warm-up ends.
    final_lr
        The learning rate from step `max_update` on.
    warmup_steps
        The number of steps in the warm-up.
    warmup_begin_lr
        The learning rate at the first step of the warm-up.
    warmup_mode
        'linear' rises from `warmup_begin_lr` to `base_lr`, and 'constant' stays at
        `warmup_begin_lr`.
    """

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self._set_decay(max_update, final_lr)

    def _remaining(self, done: float) -> float:
        return (1 + _math.cos(_math.pi * done)) / 2
