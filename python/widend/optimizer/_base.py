"""What every optimizer shares: rates, decays, step counts, master weights and the registry."""

import inspect
import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from widend import autograd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.base import MXNetError
from widend.lr_scheduler import LRScheduler
from widend.nd import NDArray
from widend.optimizer import _states
from widend.optimizer._atomic import run_steps

_Class = TypeVar("_Class", bound="type[Optimizer]")


class _SchedulerConflictError(MXNetError, UserWarning):
    """MXNet raises a UserWarning here."""


class _DefaultRate(float):
    """A learning rate that the caller did not give, and which so yields to a scheduler's."""


def _mark_default_rate(init: Any) -> None:
    if not inspect.isfunction(init := inspect.unwrap(init)):
        return

    def marked(name: str, value: Any) -> Any:
        is_rate = name == "learning_rate" and type(value) in (int, float)
        return _DefaultRate(value) if is_rate else value

    if defaults := init.__defaults__:
        names = init.__code__.co_varnames[: init.__code__.co_argcount]
        init.__defaults__ = tuple(map(marked, names[-len(defaults) :], defaults))
    if keywords := init.__kwdefaults__:
        init.__kwdefaults__ = {name: marked(name, value) for name, value in keywords.items()}


class Optimizer:
    """The base class of optimizers. A subclass defines `create_state` and `update`.

    A weight is identified by an `index` of your choice. The built-in optimizers train a 16-bit
    weight through a float32 copy, its master weight.

    Parameters
    ----------
    rescale_grad
        What each gradient is multiplied by first, such as 1 / batch size.
    param_idx2name
        The name of each index, which `set_lr_mult` and `set_wd_mult` also accept. As in MXNet, a
        named weight is decayed only if its name ends in "_weight" or "_gamma".
    wd
        The weight decay.
    clip_gradient
        If given, each element of a gradient is clipped to plus or minus this.
    learning_rate
        The learning rate, by default 0.01. If given, it replaces a scheduler's `base_lr`.
    lr_scheduler
        A scheduler that gives the learning rate at each step.
    sym
        A Symbol, whose variables' `lr_mult` and `wd_mult` scale the rate and the decay.
    begin_num_update
        The number of steps that count as already taken.
    multi_precision
        Whether an `update` of your own is also given a float32 copy of a 16-bit weight.
    param_dict
        For some indices, an object whose `lr_mult` and `wd_mult` scale the rate and the decay.
    """

    opt_registry: ClassVar[dict[str, type["Optimizer"]]] = {}
    aggregate_num = 0  # Weights are updated one by one.
    _master_comes_first = True  # In the pair that is a 16-bit weight's state.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _mark_default_rate(vars(cls).get("__init__"))

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: LRScheduler | None = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        if sym is not None and not hasattr(sym, "attr_dict"):
            raise MXTypeError(f"Optimizer: `sym` must be a Symbol, not {type(sym).__name__}")
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr = 0.01 if learning_rate is None else learning_rate
        if isinstance(self.lr, _DefaultRate):
            self.lr, learning_rate = float(self.lr), None
        self.lr_scheduler = lr_scheduler
        if lr_scheduler is not None and learning_rate is not None:
            if getattr(lr_scheduler, "base_lr", learning_rate) != learning_rate:
                message = f"learning_rate={learning_rate} replaces the scheduler's base_lr"
                warnings.warn(message, stacklevel=3)
            lr_scheduler.base_lr = learning_rate
            for name in ("warmup_final_lr", "base_lr_orig"):  # A scheduler's copies of that rate.
                if hasattr(lr_scheduler, name):
                    setattr(lr_scheduler, name, learning_rate)
        self.begin_num_update = self.num_update = begin_num_update
        self.multi_precision = multi_precision
        self.idx2name, self.param_dict = dict(param_idx2name or {}), param_dict or {}
        self._index_update_count: dict[Hashable, int] = {}
        self._all_index_update_counts = {0: self._index_update_count}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: _Class) -> _Class:
        """Registers the class `klass`, so that `create` can make it by name. It is a decorator."""
        name = klass.__name__.lower()
        if name in Optimizer.opt_registry:
            warnings.warn(f"{klass.__name__} replaces another optimizer of that name", stacklevel=2)
        Optimizer.opt_registry[name] = klass
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> "Optimizer":
        """Makes the optimizer called `name`, in upper or lower case, with the given keywords."""
        known = Optimizer.opt_registry
        if str(name).lower() not in known:
            raise MXValueError(
                f"create: there is no optimizer {name!r}, only {', '.join(sorted(known))}"
            )
        return known[name.lower()](**kwargs)

    # ---- Steps ----

    def create_state(self, index: Any, weight: NDArray) -> Any:
        """Returns the initial state that `update` keeps for a weight, such as its momentum.

        Parameters
        ----------
        index
            The key that identifies the weight.
        weight
            The array to train.
        """
        return None

    def update(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Takes one step, which changes `weight` and `state` in place.

        Parameters
        ----------
        index
            The key that identifies the weight.
        weight
            The array to train.
        grad
            The weight's gradient.
        state
            What `create_state` returned for this weight.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `update`")

    def _check_step(self, weight: Any, grad: Any) -> None:
        """What an operator would refuse, for a step that has several and must be all or nothing."""
        if not (isinstance(weight, NDArray) and isinstance(grad, NDArray)):
            raise MXTypeError("update: `weight` and `grad` must be NDArrays")
        if grad.shape != weight.shape:
            raise MXValueError(
                f"update: `weight` has shape {weight.shape} but `grad` has shape {grad.shape}"
            )
        if not weight.writable:
            raise MXValueError("update: `weight` is read-only")
        if autograd.is_recording() and weight.grad is not None:
            raise MXNetError(
                "update: autograd is recording and tracks `weight`; update it afterwards"
            )

    def _each_step(self, index: Any, weight: Any, grad: Any, *more: Any) -> list[Any]:
        """The checked arguments of one step, or of several that are given as lists."""
        steps = [(index, weight, grad, *more)]
        if isinstance(index, (list, tuple)):
            with error_prefix("update: the lists do not match:"):
                steps = list(zip(index, weight, grad, *more, strict=True))
        for step in steps:
            self._check_step(step[1], step[2])
        return steps

    # ---- Master weights ----

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and _states.is_half(weight)

    def _holds_master(self, weight: NDArray, state: Any) -> bool:
        return self._has_master(weight)

    def _pair(self, master: NDArray, state: Any) -> tuple[Any, Any]:
        return (master, state) if self._master_comes_first else (state, master)

    def _with_master(self, weight: NDArray, state: Any) -> Any:
        """A state that may have been saved without the master copy that it is to have."""
        if not self._has_master(weight) or self._holds_master(weight, state):
            return state
        return self._pair(_states.empty_master(weight), _states.map_arrays(_states.upcast, state))

    def create_state_multi_precision(self, index: Any, weight: NDArray) -> Any:
        """Returns `create_state`'s result, paired with a master weight if there is to be one.

        Parameters
        ----------
        index
            The key that identifies the weight.
        weight
            The array to train.
        """
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = (_states.upcast if self.multi_precision else _states.empty_master)(weight)
        return self._pair(master, self.create_state(index, master))

    def update_multi_precision(self, index: Any, weight: NDArray, grad: Any, state: Any) -> None:
        """Takes one step as `update` does, through the master weight if there is one.

        Parameters
        ----------
        index
            The key that identifies the weight.
        weight
            The array to train.
        grad
            The weight's gradient.
        state
            What `create_state_multi_precision` returned for this weight.
        """
        run_steps(self._update_through_master, self._each_step(index, weight, grad, state))

    def _update_through_master(self, index: Any, weight: NDArray, grad: Any, state: Any) -> None:
        if not self._holds_master(weight, state):
            self.update(index, weight, grad, state)
            return
        master, own = state if self._master_comes_first else state[::-1]
        lazy = self._is_lazy() and grad.stype == "row_sparse"
        # This also takes the memory that the weight needs, so the last call cannot be refused.
        _states.sync_master(weight, grad, master, lazy, to_weight=False)
        self.update(index, master, self._gradient_for_master(grad), own)
        _states.sync_master(weight, grad, master, lazy, to_weight=True)

    def _is_lazy(self) -> bool:
        return bool(getattr(self, "lazy_update", False))

    def _gradient_for_master(self, grad: NDArray) -> NDArray:
        return grad.astype("float32", copy=False)

    # ---- Rates and decays ----

    @property
    def learning_rate(self) -> float:
        """The current learning rate, before any weight's own multiplier."""
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        """Sets the learning rate to `lr`. Raises if the optimizer has a scheduler."""
        if self.lr_scheduler is not None:
            raise _SchedulerConflictError(
                "set_learning_rate: the optimizer's lr_scheduler sets the rate"
            )
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Sets learning rate multipliers. `args_lr_mult` maps weights' indices or names to them."""
        self.lr_mult = self._declared("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        """Sets weight decay multipliers. `args_wd_mult` maps weights' indices or names to them."""
        names = self.idx2name.values()
        self.wd_mult: dict[Any, float] = {
            n: 0.0 for n in names if not n.endswith(("_weight", "_gamma"))
        }
        self.wd_mult.update(self._declared("__wd_mult__") | dict(args_wd_mult))

    def _declared(self, key: str) -> dict[Any, float]:
        """The multipliers that the symbol's variables have as attributes."""
        attributes, names = getattr(self, "sym_info", ()) or ({}, [])
        return {n: float(attributes[n][key]) for n in names if key in attributes.get(n, ())}

    # Subclasses that were written for MXNet call the methods from here on.

    def _set_current_context(self, device_id: int) -> None:
        """Each device's copy of a weight counts its own steps."""
        self._index_update_count = self._all_index_update_counts.setdefault(device_id, {})

    def _update_count(self, index: Any) -> None:
        for own in index if isinstance(index, (list, tuple)) else [index]:
            self._index_update_count[own] = step = self._next_step(own)
            self.num_update = max(self.num_update, step)

    def _next_step(self, index: Any) -> int:
        return self._index_update_count.get(index, self.begin_num_update) + 1

    def _factor(self, kind: str, index: Any) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        factors = getattr(self, kind)
        return float(factors.get(index, factors.get(self.idx2name.get(index), 1)))

    def _get_lr(self, index: Any) -> float:
        return self.learning_rate * self._factor("lr_mult", index)

    def _get_wd(self, index: Any) -> float:
        return self.wd * self._factor("wd_mult", index)

    def _get_lrs(self, indices: Sequence[Any]) -> list[float]:
        return [self._get_lr(index) for index in indices]

    def _get_wds(self, indices: Sequence[Any]) -> list[float]:
        return [self._get_wd(index) for index in indices]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "param_dict": {}}


class BuiltIn(Optimizer):
    """An optimizer whose step is an operator. A step that is refused is not counted."""

    _state_count = 0
    lazy_update = False

    def create_state(self, index: Any, weight: NDArray) -> Any:
        states = tuple(_states.zeros_for(weight) for _ in range(self._state_count))
        return states[0] if len(states) == 1 else states or None

    def _step(self, arrays: list[NDArray], t: int, options: dict[str, Any]) -> None:
        """Gets the weight, gradient and states, and the options that all operators take."""
        raise NotImplementedError

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        run_steps(self._step_or_undo, self._each_step(index, weight, grad, state))

    def _step_or_undo(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        counts = self._next_step(index) - 1, self.num_update
        schedule = getattr(self.lr_scheduler, "__dict__", {})
        before = dict(schedule)
        try:
            self._count_and_step(index, weight, grad, state)
        except MXNetError:
            self._index_update_count[index], self.num_update = counts
            schedule.update(before)
            raise

    def _count_and_step(self, index: Any, weight: NDArray, grad: NDArray, state: Any) -> None:
        states = state if isinstance(state, (list, tuple)) else [] if state is None else [state]
        self._update_count(index)
        options = {
            "lr": self._get_lr(index),
            "wd": self._get_wd(index),
            "rescale_grad": self.rescale_grad,
            "clip_gradient": self.clip_gradient or None,
            "lazy_update": self.lazy_update,
            "out": weight,
            **self._own_options(index),
        }
        self._step([weight, grad, *states], self._index_update_count[index], options)

    def _own_options(self, index: Any) -> dict[str, Any]:
        return {}

    def _has_builtin_update(self) -> bool:
        """Whether no subclass has code of its own that gets the weight and the state."""
        kind = type(self)
        return (
            kind.update is BuiltIn.update
            and kind.update_multi_precision is Optimizer.update_multi_precision
        )

    def _check_step(self, weight: Any, grad: Any) -> None:
        super()._check_step(weight, grad)
        if weight.dtype is grad.dtype or not self._has_builtin_update():
            return
        names = weight.dtype.__name__, grad.dtype.__name__
        if "float32" not in names or not (_states.is_half(weight) or _states.is_half(grad)):
            raise MXTypeError(
                f"update: `weight` is {names[0]} but `grad` is {names[1]}; convert one of them "
                "with astype"
            )

    def _has_master(self, weight: NDArray) -> bool:
        return _states.is_half(weight) and (self.multi_precision or self._has_builtin_update())

    def _holds_master(self, weight: NDArray, state: Any) -> bool:
        if not self._has_master(weight):
            return False
        if not self._has_builtin_update():
            return True
        return self._is_pair(state)

    def _is_pair(self, state: Any) -> bool:
        """Whether it is a master copy and a state, as opposed to a state of two arrays."""
        is_pair = isinstance(state, (list, tuple)) and len(state) == 2
        return is_pair and not (self._state_count == 2 and isinstance(state[1], NDArray))

    def _with_master(self, weight: NDArray, state: Any) -> Any:
        if not _states.is_half(weight) and self._has_builtin_update() and self._is_pair(state):
            return state[self._master_comes_first]  # The weight has been cast to float32.
        return super()._with_master(weight, state)

    def _gradient_for_master(self, grad: NDArray) -> NDArray:
        """The operators read a 16-bit gradient as it is."""
        return grad if self._has_builtin_update() else super()._gradient_for_master(grad)

    def _settings(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}


register = Optimizer.register
create = Optimizer.create_optimizer
