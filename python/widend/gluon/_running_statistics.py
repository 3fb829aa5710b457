"""Taking back the updates of a call that failed on arrays, before it is repeated on symbols."""

from collections.abc import Collection
from typing import Any

from widend import autograd
from widend.gluon._parameter import Parameter


class RunningStatistics:
    """The values of a block's untrained vectors, or what will give them their first values."""

    def __init__(self, block: Any) -> None:
        every = block._collect_params_with_prefix().values() if autograd.is_training() else ()
        self._saved: dict[Parameter, Any] = {
            own: own._deferred_init or [x.detach().copy() for x in own._data or ()]
            for own in every
            if own.grad_req == "null" and len(own.shape or ()) <= 1
        }

    def restore(self, names: Collection[str]) -> None:
        for own, saved in self._saved.items():
            if own.name not in names or own._deferred_init or not own._data:
                continue
            if isinstance(saved, tuple):
                own._fill(*saved)
                continue
            with autograd.pause():
                for copy, array in zip(saved, own._data, strict=False):
                    copy.copyto(array)
