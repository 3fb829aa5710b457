"""The learning rate schedules that came before `mx.lr_scheduler`."""

from widend import _errors

__all__ = ["FactorScheduler", "LearningRateScheduler"]


class LearningRateScheduler:
    """The base class of schedules, which start from the attribute `base_lr`."""

    def __init__(self) -> None:
        self.base_lr = 0.01

    def __call__(self, iteration: int) -> float:
        """Returns the learning rate of step number `iteration`."""
        raise NotImplementedError(f"{type(self).__name__} must define `__call__`")


class FactorScheduler(LearningRateScheduler):
    """Multiplies the rate by `factor` after every `step` steps."""

    def __init__(self, step: int, factor: float = 0.1) -> None:
        super().__init__()
        if step < 1 or factor >= 1:
            raise _errors.MXValueError(
                f"FactorScheduler: needs `step` >= 1 and `factor` < 1, not {step} and {factor}"
            )
        self.step, self.factor = step, factor

    def __call__(self, iteration: int) -> float:
        return self.base_lr * self.factor ** (iteration // self.step)
