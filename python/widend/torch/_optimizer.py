"""The optimizer of all the tables in a model, and clipping their gradients with the dense ones."""

from collections.abc import Callable
from typing import Any

import torch
from torch.distributed.algorithms.join import Joinable, JoinHook

from widend._errors import MXTypeError, MXValueError
from widend.base import MXNetError
from widend.embedding._config import parse_setting
from widend.torch._data_parallel import replicate
from widend.torch._devices import HOST
from widend.torch._gradients import Gradients, norm_of, norm_over_ranks, take_step
from widend.torch._module import TablesModule

_VERSION = 1


def _modules_in(model: Any, op: str) -> list[TablesModule]:
    if not isinstance(model, torch.nn.Module):
        raise MXTypeError(
            f"{op}: `model` must be the torch.nn.Module itself, not {type(model).__name__}"
        )
    modules = [module for module in model.modules() if isinstance(module, TablesModule)]
    for module in modules:
        gradients = module._tables.gradients
        if (
            gradients
            and gradients.update == "backward"
            and (op == "Optimizer" or gradients.is_trained)
        ):
            raise MXValueError(
                f"{op}: the model has bags with update='backward', which backward has already "
                "updated by the time of a step; make them with update='step'"
            )
    return modules


class _ShadowStep(JoinHook):  # type: ignore[misc]
    def __init__(self, optimizer: "Optimizer") -> None:
        self.main_hook = optimizer.step


class Optimizer(torch.optim.Optimizer, Joinable):  # type: ignore[misc]
    """Steps all the bags in a model, each with the optimizer that it was made with.

    `param_groups` has a group for each module, with its `lr`, and its `betas` if it has them. The
    state of the rows, such as Adagrad's sums, is in the model's `state_dict`.

    Parameters
    ----------
    model
        A module that is, or contains, widend's modules with update='step'.
    process_group
        The ranks that have copies of the unsharded tables, if DistributedDataParallel does not wrap
        them. They all make their optimizer together, and get rank 0's tables.
    """

    __module__ = "widend.torch"
    _step_supports_amp_scaling = True  # GradScaler then leaves it to `step` to skip.

    def __init__(self, model: torch.nn.Module, process_group: Any = None) -> None:
        self._modules = [own for own in _modules_in(model, "Optimizer") if own._tables.gradients]
        if not self._modules:
            raise MXValueError("Optimizer: the model has none of widend's bags with an optimizer")
        groups: list[dict[str, Any]] = []
        for module, gradients in zip(self._modules, self._gradients, strict=True):
            config = module.bags._config
            betas = {"betas": config.betas} if "beta1" in config.settings else {}
            groups.append({"params": [gradients.anchor], "lr": module.learning_rate, **betas})
        shared_keys = set.intersection(*map(set, groups)) - {"params"}
        self.param_groups: list[dict[str, Any]]
        super().__init__(groups, {key: groups[0][key] for key in sorted(shared_keys)})
        self._attach()
        if process_group is not None:
            replicate(self._modules, process_group)

    @property
    def _gradients(self) -> list[Gradients]:
        return [own for module in self._modules if (own := module._tables.gradients)]

    def _attach(self) -> None:
        if not hasattr(self, "_join_config"):
            Joinable.__init__(self)
        for group, gradients in zip(self.param_groups, self._gradients, strict=True):
            group["params"] = gradients.listed
            gradients.optimizers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        groups: list[dict[str, Any]] = [group | {"params": []} for group in self.param_groups]
        return {**super().__getstate__(), "param_groups": groups, "_modules": self._modules}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._attach()

    def state_dict(self) -> dict[str, Any]:
        """Returns the groups' settings, such as their learning rates."""
        # PyTorch's helpers for checkpoints want some state for each parameter.
        versions = {number: {"format_version": _VERSION} for number in range(len(self._modules))}
        return {**super().state_dict(), "state": versions}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the groups' settings from `state_dict`."""
        is_foreign = any(
            "maximize" in group for group in state_dict["param_groups"]
        )  # As torch.optim's are.
        if is_foreign or any(
            own.get("format_version") != _VERSION for own in state_dict["state"].values()
        ):
            raise MXValueError(
                "Optimizer: the state is another optimizer's or mixed with it, or a newer "
                "widend wrote "
                "it. Save and load each optimizer's state by itself"
            )
        super().load_state_dict({**state_dict, "state": {}})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Refuses a `param_group` of other parameters, which need an optimizer of their own."""
        if len(self.param_groups) == len(self._modules):
            raise MXValueError(
                "Optimizer: it steps only tables; give other parameters to another optimizer"
            )
        super().add_param_group(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the tables' gradients, whatever `set_to_none` is."""
        for gradients in self._gradients:
            gradients.clear()

    def _check_join(self) -> None:
        for gradients in self._gradients:
            wrapper = (
                gradients.replicas and gradients.replicas.wrapper and gradients.replicas.wrapper()
            )
            if wrapper and wrapper._join_config.enable and not self._join_config.enable:
                raise MXNetError(
                    "Optimizer: a rank that runs out of batches must still step the tables; "
                    "use Join([model, optimizer])"
                )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Applies the sum of the gradients since the last step, and drops them.

        If a row would not stay finite it raises, and nothing changes. `closure` is called first,
        and its loss is returned.
        """
        with torch.enable_grad():
            loss = closure() if closure else None
        self._check_join()
        if hasattr(self, "found_inf"):  # GradScaler is calling.
            if self.found_inf or not all(own.is_finite() for own in self._gradients):
                self.zero_grad()
                return loss
            for gradients in self._gradients:
                gradients.scale(1 if self.grad_scale is None else 1 / float(self.grad_scale))
        betas = {}
        for group, gradients in zip(self.param_groups, self._gradients, strict=True):
            if gradients.whole():
                gradients.tables.bags.learning_rate = float(group["lr"])
            betas[gradients] = [
                parse_setting("beta1", float(beta)) for beta in group.get("betas", (0, 0))
            ]
        take_step(dict(betas))
        return loss

    def join_hook(self, **kwargs: Any) -> JoinHook:
        """Returns the hook with which `Join` steps on a rank without batches."""
        return _ShadowStep(self)

    @property
    def join_device(self) -> torch.device:
        """The device of `Join`'s messages."""
        return self._gradients[0].anchor.device

    @property
    def join_process_group(self) -> Any:
        """The process group of `Join`'s messages."""
        replicas = self._gradients[0].replicas
        wrapper = replicas and replicas.wrapper and replicas.wrapper()
        return wrapper.process_group if wrapper else torch.distributed.group.WORLD


@torch.no_grad()  # type: ignore[untyped-decorator]
def clip_grad_norm_(
    model: torch.nn.Module,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> torch.Tensor:
    """Scales a model's gradients, those of its tables too, to a norm of at most `max_norm`.

    It returns the norm that they had. With several ranks, all of them call it.

    Parameters
    ----------
    model
        The model. Its parameters may have sparse gradients too.
    max_norm
        The greatest norm that the gradients may have together.
    norm_type
        The order of the norm, or `inf`.
    error_if_nonfinite
        Whether to raise if the norm is not finite.
    """
    order, modules = float(norm_type), _modules_in(model, "clip_grad_norm_")
    pending = [
        own for module in modules if (own := module._tables.gradients) and own.update == "step"
    ]
    norms = [own.norm(order) for own in pending]
    skipped = {own.listed[0] for own in pending}
    gradients = {p: p.grad for p in model.parameters() if p.grad is not None and p not in skipped}
    values = {p: own.coalesce().values() if own.is_sparse else own for p, own in gradients.items()}
    for module in modules:
        if module._tables.transport and (shards := module._table_parameters().values()):
            own_norm = norm_of([values.pop(p) for p in shards if p in values], order)
            norms.append(norm_over_ranks(module._tables.transport, own_norm, order))
    dense = torch.nn.utils.get_total_norm([own for own in values.values() if own.numel()], order)
    parts = torch.tensor([float(dense), *norms], dtype=torch.float64, device=HOST)
    total = torch.linalg.vector_norm(parts, order)
    if error_if_nonfinite and not total.isfinite():
        raise MXNetError(
            f"clip_grad_norm_: the gradients' norm is {float(total)}, so they cannot be clipped"
        )
    factor = float((float(max_norm) / (total + 1e-6)).clamp(max=1))
    if factor != 1:
        for gradient in gradients.values():
            gradient.mul_(factor)
        for own in pending:
            own.scale(factor)
    return total.to(dense)


clip_grad_norm_.__module__ = "widend.torch"
