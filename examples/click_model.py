"""Train a click model on a Criteo-format file, with no vocabulary and no hashing into buckets.

    python examples/click_model.py FILE [--epochs 10] [--plot loss.png]

criteo.py describes FILE. Each category is used as it is, as a key of its field's growing table.

The model is a factorisation machine: a weight and a short vector for each id, and a score made
of the weights and of the dot products between every two vectors in a row. It needs pyarrow, and
the plot matplotlib: pip install ".[examples,plot]".
"""

import argparse
import importlib.util
import os
import sys

import numpy as np
import psutil
from criteo import CATEGORIES, COUNTS, Rows, read_batches
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import Progress

import widend as mx
from widend import autograd, nd

WIDTH = 8

Ids = NDArray[np.int64]


def inputs_of(rows: Rows) -> tuple[nd.NDArray, nd.NDArray, Ids]:
    """Labels, scaled counts and ids."""
    scaled = np.log1p(np.maximum(rows.counts, 0)) / 10
    return nd.array(rows.labels), nd.array(scaled), rows.categories


class ClickModel:
    def __init__(self, rate: float) -> None:
        # A row has the id's weight and then its vector. It is stored when it is first trained.
        self.bags = mx.embedding.EmbeddingBags(
            [(None, 1 + WIDTH)] * CATEGORIES,
            optimizer="rowwise_adagrad",
            learning_rate=rate,
            seed=0,
        )
        self.count_weights, self.bias = nd.zeros(COUNTS), nd.zeros(1)
        for weight in (self.count_weights, self.bias):
            weight.attach_grad()

    def scores(self, counts: nd.NDArray, ids: Ids) -> nd.NDArray:
        # Each bag has one id, and they go field by field. The division tames new rows.
        pooled = self.bags(ids.T.ravel(), np.arange(ids.size + 1)) / 4
        rows = pooled.reshape(len(ids), CATEGORIES, 1 + WIDTH)
        vectors = rows[:, :, 1:]
        pairs = (vectors.sum(axis=1).square() - vectors.square().sum(axis=1)).sum(axis=1) / 2
        return self.bias + nd.dot(counts, self.count_weights) + rows[:, :, 0].sum(axis=1) + pairs

    def train(self, labels: nd.NDArray, counts: nd.NDArray, ids: Ids) -> float:
        """Takes one step, and returns the batch's summed log loss from before it."""
        with autograd.record():
            scores = self.scores(counts, ids)
        # This is the log loss's gradient. The bags update themselves on the way back.
        scores.backward((scores.sigmoid() - labels) / len(labels))
        for weight in (self.count_weights, self.bias):
            nd.sgd_update(weight, weight.grad, lr=self.bags.learning_rate, out=weight)
        return float((scores.relu() - scores * labels + (1 + (-scores.abs()).exp()).log()).sum())


def plot(history: list[tuple[int, float]], path: str) -> None:
    """Draws the loss of each step's (rows, summed loss), averaged into at most 100 points."""
    from matplotlib.figure import Figure

    parts = np.array_split(history, min(100, len(history)))
    rows, losses = np.transpose([part.sum(axis=0) for part in parts])
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="rows trained on", ylabel="log loss", title="Click model")
    axes.plot(rows.cumsum(), losses / rows, marker=".")
    figure.savefig(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--learning-rate", type=float, default=0.05)
    parser.add_argument(
        "--plot", metavar="IMAGE", help="where to draw the loss: .png, .svg or .pdf"
    )
    options = parser.parse_args()
    if options.epochs < 1 or options.batch_size < 1:
        parser.error("--epochs and --batch-size must be at least 1")
    if options.plot is not None:
        if not options.plot.lower().endswith((".png", ".svg", ".pdf")):
            parser.error("--plot must end in .png, .svg or .pdf")
        if not os.path.isdir(os.path.dirname(options.plot) or "."):
            parser.error(f"the folder of {options.plot} does not exist")
        if not importlib.util.find_spec("matplotlib"):
            parser.error('--plot needs matplotlib: pip install ".[plot]"')
    return options


def main() -> None:
    options = parse_options()
    model, history = ClickModel(options.learning_rate), []
    console = Console(stderr=True)
    for epoch in range(1, options.epochs + 1):
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            title = f"epoch {epoch} of {options.epochs}"
            batches = read_batches(options.file, options.batch_size, progress, title)
            steps = [(len(rows.labels), model.train(*inputs_of(rows))) for rows in batches]
        if not steps:
            raise ValueError(f"{options.file} has no rows")
        seen, loss = map(sum, zip(*steps, strict=True))
        print(f"epoch {epoch}: training log loss {loss / seen:.4f} on {seen} rows")
        history += steps
    keys = sum(model.bags.keys(table).size for table in range(CATEGORIES))
    resident = psutil.Process().memory_info().rss / 2**20
    print(f"{keys:,} keys stored; {resident:.0f} MiB resident", file=sys.stderr)
    if options.plot:
        plot(history, options.plot)


if __name__ == "__main__":
    try:
        main()
    except (OSError, EOFError, ValueError, MemoryError) as error:
        sys.exit(f"click_model: {error}")
