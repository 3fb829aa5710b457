"""Ways of training that would leave tables wrong, and that PyTorch tells no module about."""

import gc
import sys
import traceback
from collections.abc import Sequence

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import CheckpointFunction

from widend.base import MXNetError
from widend.torch._gradients import Gradients

_USE_STEP = "Use update='step' and widend.torch.Optimizer"


def check_call(gradients: Gradients) -> None:
    """For a lookup that is recorded."""
    is_known = gradients.tables.is_wrapped or gradients.replicas
    if gradients.is_trained and not is_known and DistributedDataParallel._get_active_ddp_module():
        raise MXNetError(
            "these bags were not in the model when DistributedDataParallel was made, so its ranks "
            "would train them apart; wrap the model again"
        )
    if gradients.update == "backward" and torch._C._current_graph_task_id() >= 0:
        codes = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
        if codes.count(CheckpointFunction.backward.__code__) > 1:
            raise MXNetError(
                "within nested reentrant checkpoints, bags with update='backward' would take "
                "several "
                f"steps for one loss. {_USE_STEP}, or use_reentrant=False"
            )


def _is_scaling_losses() -> bool:
    kinds = torch.amp.GradScaler, *torch.amp.GradScaler.__subclasses__()

    def finds_one() -> bool:
        scalers = (own for own in gc.get_referrers(*kinds) if type(own) in kinds)
        return any(getattr(scaler, "_scale", None) is not None for scaler in scalers)

    if not finds_one():
        return False
    gc.collect()  # It may have been garbage.
    return finds_one()


def check_pass(reached: Sequence[Gradients]) -> None:
    """For the tables that a backward pass is about to give gradients."""
    if any(own.update == "step" and not own.optimizers for own in reached):
        raise MXNetError(
            "backward reached embedding bags that no widend.torch.Optimizer holds, so they would "
            "never train. Make one with widend.torch.Optimizer(model), and call its step(); "
            "or make "
            "the bags with update='backward'"
        )
    fused = [own for own in reached if own.update == "backward"]
    if any(own.replicas for own in fused):
        raise MXNetError(
            "under DistributedDataParallel, bags with update='backward' would miss the other "
            "ranks' "
            f"gradients. {_USE_STEP}"
        )
    # Finding a scaler takes a walk over all objects, so only their first update looks for one.
    if not all(own.has_stepped for own in fused) and _is_scaling_losses():
        raise MXNetError(
            "a GradScaler is in use, and bags with update='backward' would apply scaled gradients. "
            + _USE_STEP
        )
