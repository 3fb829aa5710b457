"""Train a DLRM in PyTorch on a Criteo-format file, alone or on several ranks.

    python examples/dlrm.py FILE [--plain] [--checkpoint FOLDER]
    torchrun --nproc-per-node 2 examples/dlrm.py FILE [--checkpoint FOLDER]

criteo.py describes FILE. With --plain the tables are PyTorch's own, and the lines that ask `plain`
are all that differs. A run resumes from its checkpoint, on any number of ranks.
It needs pyarrow: pip install ".[examples]".
"""

import argparse
import gc
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from criteo import CATEGORIES, COUNTS, read_batches
from rich.console import Console
from rich.progress import Progress
from torch import nn
from torch.distributed.checkpoint.state_dict import (
    get_optimizer_state_dict,
    set_optimizer_state_dict,
)

import widend.torch

WIDTH = 16


class DLRM(nn.Module):  # type: ignore[misc]
    """Each category and the counts become vectors. Their dot products go into the last layers."""

    def __init__(self, rows: int, rate: float, plain: bool) -> None:
        super().__init__()
        pairs = (CATEGORIES + 1) * CATEGORIES // 2
        self.rows, self.plain = rows, plain
        self.bottom = nn.Sequential(
            nn.Linear(COUNTS, 64), nn.ReLU(), nn.Linear(64, WIDTH), nn.ReLU()
        )
        self.top = nn.Sequential(nn.Linear(WIDTH + pairs, 64), nn.ReLU(), nn.Linear(64, 1))
        shapes = [(rows, WIDTH)] * CATEGORIES
        if plain:  # It starts from the same values, so that the losses can be compared.
            self.tables = nn.ModuleList(
                nn.EmbeddingBag(rows, WIDTH, mode="sum", sparse=True, _weight=start.clone())
                for start in widend.torch.EmbeddingBags(shapes, seed=0).weights
                if start is not None
            )
        else:
            self.tables = widend.torch.ShardedEmbeddingBags(
                shapes, optimizer="adagrad", learning_rate=rate, seed=0
            )

    def forward(self, counts: torch.Tensor, categories: torch.Tensor) -> torch.Tensor:
        ids, dense = categories.T % self.rows, self.bottom(counts)
        if self.plain:
            pooled = torch.cat(
                [table(own[:, None]) for table, own in zip(self.tables, ids, strict=True)], 1
            )
        else:
            pooled = self.tables(ids.flatten(), torch.arange(ids.numel() + 1))
        vectors = torch.cat([dense, pooled], 1).unflatten(1, (-1, WIDTH))
        first, second = torch.tril_indices(CATEGORIES + 1, CATEGORIES + 1, -1)
        products = (vectors @ vectors.mT)[:, first, second]
        return self.top(torch.cat([dense, products], 1))[:, 0]


def batches(path: str, size: int, progress: Progress, title: str) -> Iterator[list[torch.Tensor]]:
    """Labels, scaled counts and categories. The file is streamed, so it may be of any length."""
    for rows in read_batches(path, size, progress, title):
        labels, counts, categories = map(torch.tensor, rows)
        yield [labels, counts.clamp(min=0).log1p() / 10, categories]


def train_epoch(
    model: nn.Module, optimizers: list[Any], epoch: Iterator[list[torch.Tensor]]
) -> torch.Tensor:
    """Returns the summed log loss and the number of rows. Each rank takes a share of each batch."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    totals = torch.zeros(2, dtype=torch.float64)
    for batch in epoch:
        labels, counts, categories = (tensor[rank::ranks] for tensor in batch)
        loss = nn.functional.binary_cross_entropy_with_logits(
            model(counts, categories), labels, reduction="sum"
        )
        (loss * ranks / len(batch[0])).backward()  # Gradients are averaged over the ranks.
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        totals += torch.tensor([loss.item(), len(labels)])
    if ranks > 1:
        dist.all_reduce(totals)
    return totals


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--plain", action="store_true", help="use nn.EmbeddingBag and torch.optim")
    parser.add_argument(
        "--checkpoint", metavar="FOLDER", help="where to save after each epoch, and resume from"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32, help="for all ranks together")
    parser.add_argument(
        "--rows", type=int, default=100_000, help="of each table; ids are taken modulo this"
    )
    parser.add_argument("--learning-rate", type=float, default=0.02)
    options = parser.parse_args()
    if min(options.epochs, options.batch_size, options.rows) < 1:
        parser.error("--epochs, --batch-size and --rows must be at least 1")
    return options


def epochs_saved(folder: str | None) -> int:
    """Each epoch has a folder, so a broken save harms no other. `.metadata` is written last."""
    names = os.listdir(folder) if folder and os.path.isdir(folder) else []
    whole = [
        name for name in names if name.isdecimal() and os.path.exists(f"{folder}/{name}/.metadata")
    ]
    return max(map(int, whole), default=0)


def train(options: argparse.Namespace) -> None:
    is_first = not dist.is_initialized() or dist.get_rank() == 0
    warnings.filterwarnings("ignore", "torch.distributed is disabled")  # A checkpoint, when alone.
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()
    model = DLRM(options.rows, options.learning_rate, options.plain)
    optimizers = [torch.optim.Adagrad(model.parameters(), options.learning_rate, eps=1e-8)]
    if not options.plain:
        optimizers.append(widend.torch.Optimizer(model))
    parallel = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    def state() -> dict[str, Any]:
        return {
            "model": model.state_dict(),
            "optimizer": get_optimizer_state_dict(model, optimizers[0]),
        }

    if done := epochs_saved(options.checkpoint):
        saved = state()
        dcp.load(
            saved, checkpoint_id=f"{options.checkpoint}/{done}", planner=widend.torch.LoadPlanner()
        )
        model.load_state_dict(saved["model"])
        set_optimizer_state_dict(model, optimizers[0], saved["optimizer"])
    console = Console(stderr=True)
    for epoch in range(done + 1, options.epochs + 1):
        with Progress(
            console=console, transient=True, disable=not (is_first and console.is_terminal)
        ) as progress:
            rows = batches(
                options.file, options.batch_size, progress, f"epoch {epoch} of {options.epochs}"
            )
            loss, seen = train_epoch(parallel, optimizers, rows).tolist()
        if not seen:
            raise ValueError(f"{options.file} has no rows")
        if options.checkpoint:
            dcp.save(state(), checkpoint_id=f"{options.checkpoint}/{epoch}")
        if is_first:
            print(
                f"epoch {epoch}: training log loss {loss / seen:.4f} on {seen:.0f} rows", flush=True
            )


def main() -> None:
    options = parse_options()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    train(options)
    if dist.is_initialized():
        # If DistributedDataParallel outlived the group, it would free that while holding the GIL,
        # and could wait for ever for a thread of Gloo's that needs it.
        gc.collect()
        dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except (OSError, EOFError, ValueError, MemoryError) as error:
        sys.exit(f"dlrm: {error}")
