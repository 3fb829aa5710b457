"""Parameters on their way to and from files. A load checks everything before it changes any."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from widend import _parameter_files
from widend._arguments import Path
from widend._errors import MXAssertionError, MXValueError
from widend.gluon._parameter import Contexts, Parameter, context_list
from widend.nd import NDArray


class Options(NamedTuple):
    ctx: Contexts
    allow_missing: bool
    ignore_extra: bool
    cast_dtype: bool
    dtype_source: str


def brief(names: Iterable[str], most: int = 6) -> str:
    shown = [*map(repr, names)]
    return ", ".join(shown[:most]) + f" and {len(shown) - most} more" * (len(shown) > most)


def save(path: Path, parameters: Mapping[str, Parameter]) -> None:
    with contextlib.ExitStack() as stack:
        saved = {own: own._saved(stack) for own in dict.fromkeys(parameters.values())}
        _parameter_files.save(path, {key: saved[own] for key, own in parameters.items()})


def by_name(saved: Any, source: object) -> dict[str, NDArray]:
    """Without the marks that an exported model's names have."""
    if saved and not isinstance(saved, Mapping):
        raise MXValueError(f"{source} holds no parameters: its arrays have no names")
    return {re.sub("^(arg|aux):", "", key): array for key, array in dict(saved).items()}


def load(
    parameters: Mapping[str, Parameter],
    arrays: Mapping[str, NDArray],
    source: object,
    options: Options,
    takes: bool,
) -> None:
    """A parameter with several names needs only one of them."""
    found = {parameters[key]: array for key, array in arrays.items() if key in parameters}
    missing = [key for key, own in parameters.items() if own not in found]
    if missing and not options.allow_missing:
        raise MXAssertionError(
            f"{source} lacks {brief(missing)}; it has {brief(arrays) or 'nothing'}. With "
            "allow_missing=True those are left as they are"
        )
    extra = [key for key in arrays if key not in parameters]
    if extra and not options.ignore_extra:
        raise MXAssertionError(
            f"{source} has {brief(extra)}, which the block lacks; it has "
            f"{brief(parameters) or 'nothing'}. With ignore_extra=True those are skipped"
        )
    ctx = None if options.ctx is None else context_list(options.ctx)
    for own, array in found.items():
        own._check_load(array, ctx, options.cast_dtype, options.dtype_source)
    for own, array in found.items():
        own._load_init(array, ctx, options.cast_dtype, options.dtype_source, takes)
