"""Callbacks, and the checkpoint's files."""

import logging
import pathlib
import re
from types import SimpleNamespace

from support.helpers import refused, same
from widend import _model_files, callback, metric, nd


def test_logged_lines(caplog):
    loss, speedometer = metric.Loss(), callback.Speedometer(4, 2)
    with caplog.at_level(logging.INFO):
        for count in (0, 1, 2, 3, 4, 0, 1):
            loss.update(None, nd.array([count]))
            speedometer(param := SimpleNamespace(epoch=1, nbatch=count, eval_metric=loss))
        callback.log_train_metric(1)(param)
        callback.LogValidationMetricsCallback()(param)
        callback.ProgressBar(4, 8)(param)
    assert [re.sub(r"Speed: \S+", "Speed: N", line) for line in caplog.messages] == [
        "Epoch[1] Batch [0-2]\tSpeed: N samples/sec\tloss=1.000000",
        "Epoch[1] Batch [2-4]\tSpeed: N samples/sec\tloss=3.500000",
        "Iter[1] Batch[1] Train-loss=0.500000",
        "Epoch[1] Validation-loss=0.500000",
        "[==------] 25%\r",
    ]


def test_checkpoints(tmp_path):
    symbol, calls = SimpleNamespace(save=lambda path: pathlib.Path(path).touch()), []
    module = SimpleNamespace(save_checkpoint=lambda *arguments: calls.append(arguments))
    for epoch in range(3):
        callback.do_checkpoint(tmp_path / "m", 2)(
            epoch, symbol, {"w": nd.ones(1)}, {"v": nd.ones(2)}
        )
        callback.module_checkpoint(module, "m", 2, True)(epoch)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m-0002.params", "m-symbol.json"]
    assert calls == [("m", 2, True)]
    arguments, states = _model_files.load_params(tmp_path / "m-0002.params")
    same(arguments["w"], [1])
    same(states["v"], [1, 1])
    nd.save(tmp_path / "other", {"w": nd.ones(1)})
    with refused(ValueError, "not a model's checkpoint"):
        _model_files.load_params(tmp_path / "other")
