"""AdamW on master weights, and on several arrays in one call."""

from collections.abc import Sequence
from typing import Any

from widend._errors import MXTypeError, MXValueError
from widend._registry import OPS
from widend.nd._ndarray import NDArray

_Arrays = Sequence[NDArray]


def _check(call: str, columns: dict[str, Sequence[Any]]) -> None:
    """No array may change before all are known to fit."""
    if len(counts := {len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{len(column)} in `{name}`" for name, column in columns.items())
        raise MXValueError(f"{call}: the lists differ in length: {lengths}")
    for i in range(counts.pop()):
        weight, master = columns["weights"][i], columns.get("weights32", columns["weights"])[i]
        for name, column in columns.items():
            if name in ("lrs", "wds", "etas") or (name == "out" and column[i] is None):
                continue
            if not isinstance(own := column[i], NDArray):
                raise MXTypeError(f"{call}: `{name}` holds a {type(own).__name__}, not an NDArray")
            dtype = (weight if name in ("weights", "grads", "out") else master).dtype
            if (own.shape, own.dtype, own.context) != (weight.shape, dtype, weight.context):
                raise MXValueError(
                    f"{call}: array {i} of `{name}` is {own.dtype.__name__} of shape {own.shape} "
                    f"on {own.context}, not {dtype.__name__} of shape {weight.shape} on "
                    f"{weight.context}"
                )


def _update(call: str, out: Any, options: dict[str, Any], **columns: Sequence[Any]) -> Any:
    outs = [None] * len(columns["weights"]) if out is None else out
    columns["out"] = [outs] if isinstance(outs, NDArray) else outs
    _check(call, columns)
    update, results = OPS["contrib.adamw_update"], []
    for values in zip(*columns.values(), strict=True):
        own = dict(zip(columns, values, strict=True))
        rates = {"lr": own["lrs"], "wd": own["wds"], "eta": own["etas"], **options}
        weight, grad, states = own["weights"], own["grads"], (own["mean"], own["var"])
        if (master := own.get("weights32")) is None:
            results.append(update(weight, grad, *states, out=own["out"], **rates))
        else:
            update(master, grad.astype(master.dtype), *states, out=master, **rates)
            results.append(OPS["cast"](master, dtype=weight.dtype, out=own["out"]))
    if out is not None:
        return out
    return results[0] if len(results) == 1 else results


def multi_adamw_update(
    weights: _Arrays,
    grads: _Arrays,
    mean: _Arrays,
    var: _Arrays,
    rescale_grad: NDArray | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    out: _Arrays | None = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """`adamw_update` of each of `weights`, with its item of `grads`, `mean`, `var` and `out`.

    `lrs`, `wds` and `etas` have a number for each. `rescale_grad` and other keywords hold for all.
    `name` and `size` have no effect.
    """
    arrays = {"weights": weights, "grads": grads, "mean": mean, "var": var}
    options = {"rescale_grad": rescale_grad, **kwargs}
    return _update("multi_adamw_update", out, options, **arrays, lrs=lrs, wds=wds, etas=etas)


def multi_mp_adamw_update(
    weights: _Arrays,
    grads: _Arrays,
    mean: _Arrays,
    var: _Arrays,
    weights32: _Arrays,
    rescale_grad: NDArray | float,
    lrs: Sequence[float],
    wds: Sequence[float],
    etas: Sequence[float],
    out: _Arrays | None = None,
    name: str | None = None,
    size: int = 0,
    **kwargs: Any,
) -> Any:
    """Updates the master copies `weights32`, and returns them in the dtypes of `weights`.

    `grads`, `mean`, `var`, `rescale_grad`, `lrs`, `wds`, `etas`, `out`, `name`, `size` and other
    keywords are `multi_adamw_update`'s.
    """
    arrays = {"weights": weights, "grads": grads, "weights32": weights32, "mean": mean, "var": var}
    options = {"rescale_grad": rescale_grad, **kwargs}
    return _update("multi_mp_adamw_update", out, options, **arrays, lrs=lrs, wds=wds, etas=etas)


def mp_adamw_update(
    weight: NDArray,
    grad: NDArray,
    mean: NDArray,
    var: NDArray,
    weight32: NDArray,
    rescale_grad: NDArray | float,
    lr: float,
    eta: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    clip_gradient: float = -1,
    out: NDArray | None = None,
    name: str | None = None,
) -> Any:
    """Updates the master copy `weight32`, and returns it in the dtype of `weight`.

    `grad`, `mean`, `var`, `rescale_grad`, `lr`, `eta`, `beta1`, `beta2`, `epsilon`, `wd`,
    `clip_gradient`, `out` and `name` are `adamw_update`'s.
    """
    options = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "clip_gradient": clip_gradient}
    arrays = {"weights": [weight], "grads": [grad], "weights32": [weight32]}
    others: dict[str, Any] = {"mean": [mean], "var": [var], "lrs": [lr], "wds": [wd], "etas": [eta]}
    settings = {"rescale_grad": rescale_grad, **options}
    return _update("mp_adamw_update", out, settings, **arrays, **others)
