"""The names of blocks and of their parameters, which files depend on."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from widend.gluon._parameter_dict import ParameterDict
from widend.name import NameManager, Prefix


class _Parent(threading.local):
    block: Any = None


_parent = _Parent()


@contextlib.contextmanager
def scope_of(block: Any) -> Iterator[None]:
    """A block whose prefix was given as '' leaves its children to the scope around it."""
    if block._empty_prefix:
        yield
        return
    outer, _parent.block = _parent.block, block
    try:
        with Prefix(block.prefix):
            yield
    finally:
        _parent.block = outer


def prefix_and_params(
    prefix: str | None, shared: ParameterDict | None, hint: str
) -> tuple[str, ParameterDict]:
    parent = _parent.block
    if prefix is None:
        names = NameManager.current if parent is None else parent._child_names
        prefix = names.get(None, hint) + "_"
    if shared is not None:
        params = ParameterDict(shared.prefix, shared)
    elif parent is None:
        params = ParameterDict(prefix)
    else:
        params = ParameterDict(parent.params.prefix + prefix, parent.params._shared)
    return (prefix if parent is None else parent.prefix + prefix), params
