"""Saving a training run, and resuming it. docs/training.md gives the files."""

import contextlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from widend._errors import MXValueError, file_errors
from widend.base import MXNetError
from widend.gluon.contrib.estimator._events import BatchEnd, EpochEnd, TrainBegin, is_due
from widend.gluon.contrib.estimator.utils import _comparison, _monitored, _worst
from widend.optimizer._atomic import run_steps

_VERSION = 1
_SUFFIXES = (".json", ".states", ".params")  # A checkpoint is whole once it has the last.


class Position(NamedTuple):
    """How much training is done."""

    batches: int = 0
    epochs: int = 0
    in_epoch: int = 0


class CheckpointHandler(TrainBegin, BatchEnd, EpochEnd):
    """Saves the network's parameters and the trainer's states, and a hybridized network's symbol.

    Parameters
    ----------
    model_dir
        The folder for the files.
    model_prefix
        The start of their names, as in `model-epoch2batch9.params`.
    monitor
        The metric that `save_best` goes by.
    verbose
        If above 0, each checkpoint is logged.
    save_best
        Whether the best checkpoint is also kept as `model-best.params`.
    mode
        'min' or 'max', for the better direction. 'auto' goes by the metric's name and class.
    epoch_period
        The epochs between two checkpoints, or None.
    batch_period
        The batches between two checkpoints, or None.
    max_checkpoints
        How many of this run's checkpoints are kept.
    resume_from_checkpoint
        Whether `fit` continues from the folder's last checkpoint, up to its `epochs` or `batches`.
    """

    def __init__(
        self,
        model_dir: str | os.PathLike[str],
        model_prefix: str = "model",
        monitor: Any = None,
        verbose: int = 0,
        save_best: bool = False,
        mode: str = "auto",
        epoch_period: int | None = 1,
        batch_period: int | None = None,
        max_checkpoints: int = 5,
        resume_from_checkpoint: bool = False,
    ) -> None:
        if save_best:
            self.monitor_op = _comparison("CheckpointHandler", monitor, mode)
            self.best = _worst(self.monitor_op)
        self.model_dir, self.model_prefix, self.verbose = model_dir, model_prefix, verbose
        self.monitor, self.save_best, self.max_checkpoints = monitor, save_best, max_checkpoints
        self.epoch_period, self.batch_period = epoch_period, batch_period
        self.resume_from_checkpoint = resume_from_checkpoint
        self.saved_checkpoints: list[str] = []
        self.current_batch = self.current_epoch = self._in_epoch = 0
        self._has_symbol = False
        with file_errors("CheckpointHandler", os.fspath(model_dir)):
            os.makedirs(model_dir, exist_ok=True)

    def _path(self, name: str, suffix: str) -> Path:
        return Path(self.model_dir, name + suffix)

    def _notes(self, name: str) -> dict[str, Any]:
        """MXNet's checkpoints have none."""
        if not (path := self._path(name, ".json")).exists():
            return {}
        with contextlib.suppress(ValueError, KeyError, TypeError):
            notes: dict[str, Any] = json.loads(path.read_bytes())
            if notes["version"] == _VERSION and min(notes[key] for key in Position._fields) >= 0:
                return notes
        raise MXValueError(f"CheckpointHandler: {path} is damaged, or needs a later widend")

    def _position(self, name: str, epoch: int, batch: int) -> Position:
        if notes := self._notes(name):
            return Position(*(notes[key] for key in Position._fields))
        # Within an epoch, a name has the last batch's index, and after one the count of batches.
        return Position(batch + is_due(batch + 1, self.batch_period), epoch + 1)

    def _resume(self, estimator: Any) -> None:
        pattern = re.compile(rf"({re.escape(self.model_prefix)}-epoch(\d+)batch(\d+))\.params")
        found = [
            (self._position(match[1], int(match[2]), int(match[3])), match[1])
            for match in map(pattern.fullmatch, os.listdir(self.model_dir))
            if match and self._path(match[1], ".states").exists()
        ]
        if not found:
            estimator.logger.info(f"{self.model_dir} has no checkpoint to resume from")
            return
        done, name = max(found)
        if done.in_epoch and done.in_epoch >= estimator._epoch_batches:
            done = Position(done.batches, done.epochs + 1)
        epochs, batches = estimator.max_epoch, estimator.max_batch
        if (epochs - done.epochs if epochs else batches - done.batches) <= 0:
            raise MXValueError(
                f"CheckpointHandler: {name} has done {done.epochs} epochs and {done.batches} "
                "batches already; ask `fit` for more, or do not resume"
            )
        estimator.net.load_parameters(str(self._path(name, ".params")))
        estimator.trainer.load_states(self._path(name, ".states"))
        estimator.max_epoch = epochs and epochs - done.epochs
        estimator.max_batch = batches and batches - done.batches
        estimator._resumed, self._in_epoch = done, done.in_epoch
        if self.save_best:
            self.best = self._notes(f"{self.model_prefix}-best").get("value", self.best)
        estimator.logger.info(f"Resumed from {name}")

    def _write(self, estimator: Any, name: str, notes: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory(prefix=".widend-", dir=self.model_dir) as folder:
            new = {suffix: Path(folder, f"new{suffix}") for suffix in _SUFFIXES}
            estimator.net.save_parameters(str(new[".params"]))
            estimator.trainer.save_states(new[".states"])
            with new[".json"].open("w") as file:
                json.dump({"version": _VERSION, **notes}, file)
                file.flush()
                os.fsync(file.fileno())
            run_steps(os.replace, [(new[own], self._path(name, own)) for own in _SUFFIXES])
        if self.verbose > 0:
            estimator.logger.info(f"Saved {self._path(name, '.params')}")

    def _save_symbol(self, estimator: Any) -> None:
        self._has_symbol = True
        try:
            if graph := getattr(estimator.net, "_cached_graph", ()):
                graph[1].save(self._path(self.model_prefix, "-symbol.json"))
        except MXNetError as error:
            estimator.logger.warning(f"The checkpoints have no symbol: {error}")

    def _save(self, estimator: Any, epoch: int, batch: int) -> None:
        before = estimator._resumed
        name = f"{self.model_prefix}-epoch{before.epochs + epoch}batch{before.batches + batch}"
        batches = before.batches + self.current_batch
        notes = Position(batches, before.epochs + epoch + (not self._in_epoch), self._in_epoch)
        if not self._has_symbol:
            self._save_symbol(estimator)
        if self.save_best and self.monitor_op(value := _monitored(self.monitor), self.best):
            self._write(estimator, f"{self.model_prefix}-best", notes._asdict() | {"value": value})
            self.best = value
        self._write(estimator, name, notes._asdict())
        kept = self.saved_checkpoints = [*(x for x in self.saved_checkpoints if x != name), name]
        while len(kept) > max(self.max_checkpoints, 1):
            for suffix in reversed(_SUFFIXES):
                self._path(kept[0], suffix).unlink(missing_ok=True)
            del kept[0]

    def train_begin(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch = self.current_epoch = self._in_epoch = 0
        if self.save_best:
            self.best = _worst(self.monitor_op)
        if self.resume_from_checkpoint:
            self._resume(estimator)

    def batch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_batch += 1
        self._in_epoch += 1
        if is_due(estimator._resumed.batches + self.current_batch, self.batch_period):
            self._save(estimator, self.current_epoch, self.current_batch - 1)

    def epoch_end(self, estimator: Any, *args: Any, **kwargs: Any) -> None:
        self.current_epoch += 1
        self._in_epoch *= estimator._is_cut_short
        if is_due(estimator._resumed.epochs + self.current_epoch, self.epoch_period):
            self._save(estimator, self.current_epoch - 1, self.current_batch)
        self._in_epoch = 0
