"""Train a recommender in Gluon on a file of ratings, export it, and check the exported model.

    python examples/gluon_recommender.py [ratings.csv] [--epochs 10] [--output recommender]

Each row has a user, an item and a rating, as MovieLens's files do; further columns are ignored.
Commas, tabs, semicolons, bars, spaces or `::` separate them. A header may give another order.
Ids are kept as text, so they may be of any size. Without a file, it makes one up.

It writes OUTPUT-symbol.json and OUTPUT-0000.params, and OUTPUT-ids.json with the id of each row
of the two tables.
"""

import argparse
import csv
import json
import math
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import widend as mx

SEPARATORS = ("::", "\t", ";", "|", ",", " ")
COLUMNS = ("user|customer", "item|movie|product|book|isbn", "rating|score|stars")
WIDTH, BATCH, PENALTY = 16, 256, 0.02


class Ratings(NamedTuple):
    ids: dict[str, list[str]]
    users: Any  # Positions in `ids`.
    items: Any
    values: Any


def number(cell: str) -> float:
    """NaN if it is none. A comma may stand for the point."""
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def rows_of(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The cells of each line that has any, with its number."""
    raw = path.read_bytes()
    text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    sample = text[: 2**16].splitlines()
    # The one that makes three columns of the most lines. Of equals, the first wins.
    separator = max(SEPARATORS, key=lambda own: sum(line.count(own) > 1 for line in sample))
    if separator == "::":
        text, separator = text.replace("::", "\t"), "\t"
    reader = csv.reader(text.splitlines(), delimiter=separator, skipinitialspace=True, strict=True)
    for cells in reader:
        if any(cells := [cell.strip() for cell in cells]):
            yield reader.line_num, cells


def named_columns(cells: list[str]) -> list[int] | None:
    """The positions of the user, the item and the rating, if this is a header that names them."""
    found = [
        [i for i, cell in enumerate(cells) if re.fullmatch(rf"({name})s?[-_ ]?(id)?", cell.lower())]
        for name in COLUMNS
    ]
    return [own[0] for own in found] if all(found) else None


def read_ratings(path: Path) -> Ratings:
    rows = list(rows_of(path))
    # What stands above a header is a title.
    headers = [(i, named_columns(cells)) for i, (_, cells) in enumerate(rows[:20])]
    first, order = next(((i + 1, own) for i, own in headers if own), (0, [0, 1, 2]))
    if rows and not first and not any(math.isfinite(number(cell)) for cell in rows[0][1]):
        first = 1  # A header with other names.
    users: dict[str, int] = {}
    items: dict[str, int] = {}
    table = []
    for line, cells in rows[first:]:
        width = max(len(rows[max(first - 1, 0)][1]), 3)
        if len(cells) <= max(order) or any(cells[width:]):
            raise ValueError(f"line {line}: expected {width} fields, found {len(cells)}")
        user, item, rating = (cells[column] for column in order)
        for own in (user, item):
            if not own or re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", own):
                raise ValueError(f"line {line}: the id {own!r} is empty, or has been rounded")
        if not abs(number(rating)) < 1e6:
            raise ValueError(f"line {line}: {rating!r} is not a rating")
        positions = users.setdefault(user, len(users)), items.setdefault(item, len(items))
        table.append((*positions, number(rating)))
    if len(table) < 2:
        raise ValueError(f"it has {len(table)} ratings, and training needs at least 2")
    columns = map(np.array, zip(*table, strict=True), ("int64", "int64", "float32"))
    return Ratings({"users": [*users], "items": [*items]}, *columns)


def make_up(path: Path) -> Path:
    """Each user and each item has two hidden traits."""
    rng = np.random.RandomState(0)
    tastes, traits = rng.normal(size=(100, 2)), rng.normal(size=(60, 2))
    with path.open("w") as file:
        print("userId,movieId,rating", file=file)
        for user, item in np.argwhere(rng.rand(100, 60) < 0.5).tolist():
            rating = np.clip(3 + tastes[user] @ traits[item], 1, 5)
            print(f"{2**64 + user},{item},{rating:.1f}", file=file)
    return path


class Recommender(mx.gluon.HybridBlock):
    """A rating is the mean, plus the user's and the item's biases and their vectors' product."""

    def __init__(self, users: int, items: int, mean: float) -> None:
        super().__init__()
        self.mean = mean
        with self.name_scope():  # Each row ends with its bias.
            self.users = mx.gluon.nn.Embedding(users, WIDTH + 1, sparse_grad=True)
            self.items = mx.gluon.nn.Embedding(items, WIDTH + 1, sparse_grad=True)

    def hybrid_forward(self, F: Any, users: Any, items: Any) -> Any:
        user, item = self.users(users), self.items(items)
        product = F.slice_axis(user * item, axis=1, begin=0, end=WIDTH)
        biases = F.slice_axis(user + item, axis=1, begin=WIDTH, end=None)
        return F.sum(F.concat(product, biases, dim=1), axis=1) + self.mean


def predict(net: Any, users: Any, items: Any) -> Any:
    return net(mx.nd.array(users, dtype="int64"), mx.nd.array(items, dtype="int64")).asnumpy()


def train(ratings: Ratings, epochs: int) -> Recommender:
    """A tenth of the ratings is held out."""
    order = np.random.permutation(len(ratings.values))
    held, kept = np.split(order, [math.ceil(len(order) / 10)])
    mean = float(ratings.values[kept].mean())
    net = Recommender(len(ratings.ids["users"]), len(ratings.ids["items"]), mean)
    net.initialize(mx.init.Normal(0.1))
    net.hybridize()
    settings = {"learning_rate": 0.3, "wd": PENALTY / BATCH}
    trainer = mx.gluon.Trainer(net.collect_params(), "adagrad", settings)
    loss = mx.gluon.loss.L2Loss()
    dataset = mx.gluon.data.ArrayDataset(*(column[kept] for column in ratings[1:]))
    guessing = np.sqrt(np.mean((ratings.values[held] - mean) ** 2))
    print(f"The mean rating gives an RMSE of {guessing:.3f}.")
    for epoch in range(1, epochs + 1):
        for users, items, values in mx.gluon.data.DataLoader(dataset, BATCH, shuffle=True):
            with mx.autograd.record():
                losses = loss(net(users, items), values)
            losses.backward()
            trainer.step(len(values))
        errors = predict(net, ratings.users[held], ratings.items[held]) - ratings.values[held]
        print(f"epoch {epoch:2}: held-out RMSE {np.sqrt(np.mean(errors**2)):.3f}")
    return net


def export(net: Recommender, ratings: Ratings, prefix: str) -> None:
    net.export(prefix)
    Path(f"{prefix}-ids.json").write_text(json.dumps({"version": 1, **ratings.ids}))
    imported = mx.gluon.SymbolBlock.imports(
        f"{prefix}-symbol.json", ["data0", "data1"], f"{prefix}-0000.params"
    )
    items = np.arange(len(ratings.ids["items"]))
    scores = predict(imported, 0 * items, items)
    if not np.allclose(scores, predict(net, 0 * items, items), atol=1e-5):
        sys.exit("The exported model gives other ratings than the trained one.")
    print(f"{prefix}-symbol.json gives the same ratings as the trained model.")
    new = np.setdiff1d(items, ratings.items[ratings.users == 0])
    best = [ratings.ids["items"][item] for item in new[np.argsort(-scores[new])[:5]]]
    print(f"For user {ratings.ids['users'][0]}: {', '.join(best) or 'nothing new'}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("ratings", nargs="?", type=Path, help="the file of ratings")
    parser.add_argument("--epochs", type=int, default=10, help="passes over it (default: 10)")
    parser.add_argument("--output", default="recommender", help="the start of the files' names")
    options = parser.parse_args()
    if options.epochs < 1 or not Path(f"{options.output}-").parent.is_dir():
        parser.error("--epochs must be at least 1, and the folder of --output must exist")
    try:
        with tempfile.TemporaryDirectory() as folder:
            ratings = read_ratings(options.ratings or make_up(Path(folder, "ratings.csv")))
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{options.ratings}: {error}")
    users, items = map(len, ratings.ids.values())
    print(f"{len(ratings.values)} ratings by {users} users of {items} items")
    np.random.seed(0)
    mx.random.seed(0)
    export(train(ratings, options.epochs), ratings, options.output)


if __name__ == "__main__":
    main()
