"""Online learning: a trainer publishes deltas, and a server follows them while it answers.

    python examples/online_learning.py [FOLDER] [--role trainer|server] [--deltas 8]

Without --role it runs the two as separate processes. The events are made up: users and items have
hidden tastes, and the users keep changing, so that the table must admit and evict. The server holds
int8 rows, mapped from the checkpoint. docs/tables.md is the guide.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from widend import autograd, nd
from widend.base import MXNetError
from widend.embedding import EmbeddingBags, Table, hash_keys

WIDTH, BATCH, STEPS_PER_DELTA = 8, 1024, 50
ACTIVE_USERS, NEW_USERS_PER_STEP, ITEMS = 1000, 5, 200
TASTES = np.random.default_rng(0).normal(size=(1009 + ITEMS, 2))


def events(step: int, seed: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The keys of some users followed by those of as many items, and whether each user clicked."""
    rng = np.random.default_rng([step, seed])
    users = NEW_USERS_PER_STEP * step + rng.integers(ACTIVE_USERS, size=BATCH)
    items = rng.integers(ITEMS, size=BATCH)
    names = [f"user-{user}" for user in users] + [f"item-{item}" for item in items]
    return hash_keys(names), (TASTES[users % 1009] * TASTES[1009 + items]).sum(1) > 0


def scores(bags: EmbeddingBags, keys: NDArray[np.int64]) -> nd.NDArray:
    rows = bags(keys, np.arange(len(keys) + 1))
    return (rows[:, :WIDTH] * rows[:, WIDTH:]).sum(axis=1)


def train(folder: Path, deltas: int) -> None:
    users = Table(None, WIDTH, "users", capacity=1500, admit_after=2, unseen="zeros")
    tables = [users, Table(None, WIDTH, "items", ttl=1000)]
    bags = EmbeddingBags(tables, None, "sum", "rowwise_adagrad", 0.5, init=("normal", 0.1), seed=0)
    bags.save(folder / "checkpoint")  # For a trainer to resume from.
    bags.quantize("int8").save(folder / "serving")
    for number in range(deltas):
        for step in range(number * STEPS_PER_DELTA, (number + 1) * STEPS_PER_DELTA):
            keys, clicks = events(step, seed=0)
            with autograd.record():
                found = scores(bags, keys)
            found.backward(found.sigmoid() - nd.array(clicks, dtype="float32"))
        bags.save_delta(folder / f"delta-{number:06}")  # It appears whole, or not at all.
    print(f"trainer: {bags.stats('users')}", flush=True)


def wait_for(path: Path, seconds: float = 60) -> Path:
    deadline = time.monotonic() + seconds
    while not path.exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the trainer has not written {path} in {seconds} s")
        time.sleep(0.01)
    return path


def serve(folder: Path, deltas: int) -> None:
    bags = EmbeddingBags.load(wait_for(folder / "serving"), mmap_mode="r")
    done, answers = threading.Event(), 0

    def answer() -> None:
        nonlocal answers
        while not done.wait(0.001):
            answers += len(scores(bags, events(0, seed=answers)[0]))

    requests = threading.Thread(target=answer)
    requests.start()
    try:
        for number in range(deltas):
            bags.apply_delta(wait_for(folder / f"delta-{number:06}"))
            keys, clicks = events((number + 1) * STEPS_PER_DELTA, seed=1)
            right = np.mean((scores(bags, keys).asnumpy() > 0) == clicks)
            users = bags.stats("users")["rows"]
            print(f"server: delta {number}, {users} users, accuracy {right:.3f}", flush=True)
    finally:
        done.set()
        requests.join()
    print(f"server: {answers} answers meanwhile")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="by default a temporary one")
    parser.add_argument("--role", choices=["trainer", "server"])
    parser.add_argument("--deltas", type=int, default=8)
    options = parser.parse_args()
    if options.role and not options.folder:
        parser.error("--role needs a FOLDER")
    if options.role == "server":
        return serve(options.folder, options.deltas)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(exist_ok=True)
        if any(folder.iterdir()):
            parser.error(f"{folder} is not empty")
        if options.role == "trainer":
            return train(folder, options.deltas)
        command = [sys.executable, __file__, folder, "--role", "server"]
        with subprocess.Popen([*command, "--deltas", str(options.deltas)]) as server:
            try:
                train(folder, options.deltas)
            except BaseException:
                server.kill()
                raise
        sys.exit(server.returncode)


if __name__ == "__main__":
    try:
        main()
    except (OSError, MXNetError) as error:
        sys.exit(f"online_learning: {error}")
