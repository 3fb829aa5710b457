"""Combining the gradients of a model that every rank has a copy of."""

import itertools
from collections.abc import Iterable

from widend import _arguments, autograd, nd
from widend._errors import MXTypeError, MXValueError, error_prefix
from widend.dist._mesh import Mesh, checked_mesh
from widend.dist._transport import empty, view
from widend.nd import NDArray

_NAME = "all_reduce_gradients"


def _gradients(parameters: NDArray | Iterable[NDArray]) -> list[NDArray]:
    with error_prefix(f"{_NAME}: `parameters`:"):
        listed = [parameters] if isinstance(parameters, NDArray) else list(parameters)
    found = {}
    for position, array in enumerate(listed):
        if not isinstance(array, NDArray):
            raise MXTypeError(
                f"{_NAME}: parameters[{position}] must be an NDArray, not {type(array).__name__}"
            )
        gradient = array.grad
        if gradient is None or gradient.stype != "default":
            raise MXValueError(
                f"{_NAME}: parameters[{position}] has no dense gradient; call attach_grad()"
            )
        found[id(array)] = gradient
    return list(found.values())


def all_reduce_gradients(
    parameters: NDArray | Iterable[NDArray], mesh: Mesh, average: bool = False
) -> None:
    """Replaces each parameter's dense gradient by its sum over the ranks, the same on all.

    Call it between `backward` and the optimizer's update.

    Parameters
    ----------
    parameters
        Ordinary arrays with `attach_grad`, in the same order on all ranks.
    mesh
        The ranks. Its shape does not matter.
    average
        Whether to divide by the number of ranks. Sharded bags sum their gradients.
    """
    transport = checked_mesh(mesh, _NAME)._transport
    results: list[tuple[NDArray, NDArray]] = []
    with transport.collective(_NAME), autograd.pause():
        gradients = _gradients(parameters)
        with error_prefix(f"{_NAME}: `average`"):
            divisor = mesh.size if _arguments.flag(average) else 1
        transport.agree(
            f"{_NAME} of {[(g.shape, g.dtype.__name__) for g in gradients]} / {divisor}"
        )
        # Those of one dtype travel together. A 16-bit sum could overflow before its division.
        for dtype in dict.fromkeys(g.dtype for g in gradients):
            group = [g for g in gradients if g.dtype == dtype]
            wide = "float32" if dtype.__name__ in ("float16", "bfloat16") else dtype
            joined = empty([sum(g.size for g in group)], nd.zeros(0, group[0].context, wide))
            starts = [0, *itertools.accumulate(g.size for g in group)]
            for gradient, start in zip(group, starts, strict=False):
                view(joined, gradient.shape, start)[...] = gradient
            total = transport.all_reduce(_NAME, range(mesh.size), joined, "sum")
            total = (total if divisor == 1 else total / divisor).astype(dtype, copy=False)
            results += [(g, view(total, g.shape, at)) for g, at in zip(group, starts, strict=False)]
    with autograd.pause():
        for gradient, result in results:
            result.copyto(gradient)
