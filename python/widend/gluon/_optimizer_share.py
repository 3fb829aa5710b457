"""Letting several Trainers use one Optimizer, which knows parameters only by their numbers."""

import weakref
from typing import Any

from widend.gluon._parameter import Parameter
from widend.optimizer import Optimizer

_users: "weakref.WeakKeyDictionary[Optimizer, OptimizerShare]" = weakref.WeakKeyDictionary()


class OptimizerShare:
    """A Trainer's parameters and step counts, which wait here while another has the optimizer."""

    def __init__(self, rule: Optimizer, parameters: list[Parameter]) -> None:
        own = dict(enumerate(parameters))
        is_for_others = rule in _users and rule.param_dict != own
        counts = {0: {}} if is_for_others else rule._all_index_update_counts
        self._waiting: tuple[Any, Any] | None = own, counts
        self.take(rule)

    def take(self, rule: Optimizer) -> None:
        if self._waiting is not None:
            if other := _users.get(rule):
                other._waiting = rule.param_dict, rule._all_index_update_counts
            rule.param_dict, rule._all_index_update_counts = self._waiting
            rule._index_update_count = rule._all_index_update_counts.setdefault(0, {})
        self._waiting, _users[rule] = None, self
