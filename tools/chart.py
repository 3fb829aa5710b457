"""Draws the README's chart, docs/speed.svg, from the tables of docs/performance.md."""

import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[1] / "docs"

# Each bar's label, and the start of the first table row that has its ratio.
BARS = {
    "Embedding lookup": "| Lookup | Uniform |",
    "Embedding training step": "| Step | Uniform |",
    "Bags, forward (FBGEMM)": "| Forward | Uniform |",
    "Bags, SGD step (FBGEMM)": "| SGD | Uniform |",
    "Bags, row-wise Adagrad step (FBGEMM)": "| Row-wise Adagrad | Uniform |",
    "General operators, geometric mean": "| Geometric mean |",
    "Convolution, 3 x 3": "| `convolution` |",
    "Hybridized networks (MXNet), geometric mean": "| All twelve |",
}


def ratios() -> dict[str, str]:
    lines = (DOCS / "performance.md").read_text("utf-8").splitlines()
    rows = {label: next(x for x in lines if x.startswith(start)) for label, start in BARS.items()}
    return {label: re.findall(r"[\d.]+x", row)[0] for label, row in rows.items()}


def draw() -> None:
    found = ratios()
    figure = Figure((7, 2.7), layout="constrained")
    axes = figure.subplots()
    lengths = [float(text[:-1]) for text in found.values()]
    colours = ["#2a6fb0" if length >= 1 else "#b0602a" for length in lengths]
    axes.bar_label(axes.barh(list(found), lengths, color=colours), list(found.values()), padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Speedup over the fastest or named peer (2 cores, Zen 5)")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "widend"}):
        figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    draw()
