"""The Estimator and its event handlers."""

import os
import re
import shutil

import numpy as np
import pytest

import widend as mx
from support.helpers import refused, same
from widend import gluon, nd
from widend.gluon.contrib import estimator as est

X = np.sin(np.arange(18, dtype="f4")).reshape(9, 2)
Y = (X[:, 0] > 0).astype("f4")


def loader(size=4, count=9):
    return gluon.data.DataLoader(gluon.data.ArrayDataset(X[:count], Y[:count]), size)


def make(ctx=None, rate=0.1, **settings):
    net = gluon.nn.Dense(2)
    net.initialize(mx.init.Constant(0.1), ctx)
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": rate})
    return est.Estimator(net, gluon.loss.SoftmaxCELoss(), trainer=trainer, **settings)


def weights(made):
    return made.net.weight.list_data()[-1].asnumpy()


def test_it_learns_alike_on_two_devices_with_a_short_last_batch(capsys):
    one, two = make(), make([mx.cpu(0), mx.cpu(1)])
    for made in (one, two):
        logging = est.LoggingHandler(2, made.train_metrics)
        made.fit(loader(), loader(), epochs=5, event_handlers=logging)
    same(weights(two), weights(one), 1e-5)
    assert two.val_metrics[0].get() == ("validation accuracy", 1)
    assert re.search(r"\[Epoch 4]\[Batch 2]\[Samples 9] .* training acc", capsys.readouterr().out)


def test_metrics_do_not_depend_on_the_batches():
    shared = [mx.metric.F1(), mx.metric.Loss()]
    made, values = make(train_metrics=shared, val_metrics=shared), []
    made.fit(loader(), batches=2)
    for size in (2, 9):
        made.evaluate(loader(size))
        values.append(dict(own.get() for own in made.val_metrics))
    assert values[0] == pytest.approx(values[1])
    assert ([*values[0]], shared[1].num_inst) == (["validation f1", "validation loss"], 8)


def test_events_come_in_order_and_a_handler_can_stop():
    class Spy(est.TrainBegin, est.EpochBegin, est.BatchBegin, est.BatchEnd, est.TrainEnd):
        pass

    seen, events = [], ["train_begin", "epoch_begin", "batch_begin", "batch_end", "train_end"]
    for event in events:
        setattr(Spy, event, lambda self, made, event=event, **_: seen.append(event))
    make().fit(loader(), epochs=9, event_handlers=[Spy(), est.StoppingHandler(max_batch=1)])
    assert seen == events


@pytest.mark.parametrize(
    "settings, epochs",
    [({}, 6), ({"mode": "max"}, 2), ({"min_delta": 9, "patience": 2}, 3), ({"baseline": 0}, 1)],
)
def test_early_stopping_wants_a_loss_to_fall(settings, epochs):
    made = make()
    stopping = est.EarlyStoppingHandler(made.train_metrics[1], **settings)
    made.fit(loader(), epochs=6, event_handlers=[stopping])
    assert stopping.current_epoch == epochs


@pytest.mark.parametrize(
    "first, periods, name",
    [
        ({"epochs": 2}, {}, "epoch1batch6"),
        ({"batches": 4}, {}, "epoch1batch4"),
        ({"batches": 5}, {"epoch_period": None, "batch_period": 2}, "epoch1batch3"),
        ({"batches": 4}, {"epoch_period": None, "batch_period": 3}, "epoch0batch2"),
    ],
)
@pytest.mark.parametrize("limit", [{"epochs": 3}, {"batches": 9}])
def test_resuming_equals_one_run(first, periods, name, limit, tmp_path):
    def fit(**length):
        saving = est.CheckpointHandler(
            tmp_path, max_checkpoints=1, resume_from_checkpoint=True, **periods
        )
        (made := make()).fit(loader(), event_handlers=[saving], **length)
        return weights(made)

    fit(**first)
    files = [f"model-{name}.{suffix}" for suffix in ("json", "params", "states")]
    assert sorted(os.listdir(tmp_path)) == [*files, "model-symbol.json"]
    shutil.copy(tmp_path / files[1], tmp_path / "model-epoch7batch70.params")  # Half of one.
    (whole := make()).fit(loader(), **limit)
    same(fit(**limit), weights(whole))
    with refused(ValueError, "already"):
        fit(epochs=2)


def test_the_best_checkpoint_survives_resuming_and_a_failed_save(tmp_path, monkeypatch):
    def fit(made, epochs, data):
        saving = est.CheckpointHandler(
            tmp_path, monitor=made.train_metrics[1], save_best=True, resume_from_checkpoint=True
        )
        made.fit(data, epochs=epochs, event_handlers=[saving])

    fit(best := make(), 3, loader())
    fit(make(), 4, gluon.data.DataLoader(gluon.data.ArrayDataset(X, 1 - Y), 9))
    before = sorted(os.listdir(tmp_path))
    monkeypatch.setattr(gluon.Trainer, "save_states", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(make(), 9, loader())
    same(nd.load(tmp_path / "model-best.params")["weight"], weights(best))
    assert sorted(os.listdir(tmp_path)) == before


def test_defaults():
    with pytest.warns(UserWarning, match="no `trainer`"):
        made = est.Estimator(gluon.nn.Dense(1, in_units=2), gluon.loss.L2Loss(), initializer="ones")
    same(weights(made), [[1, 1]])
    assert [own.name for own in made.train_metrics] == ["training l2loss"]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: make().fit(loader()), "either `epochs` or `batches`"),
        (lambda: make().fit(loader(), epochs=1, batches=1), "either `epochs` or `batches`"),
        (lambda: make().fit([X], epochs=1), "must be a DataLoader"),
        (lambda: make().fit(loader(count=0), batches=1), "no batches"),
        (lambda: make().fit(loader(), None, 1, [print]), "EventHandler"),
        (lambda: make().fit(loader(), None, 1, est.LoggingHandler(1, mx.metric.MAE())), "updates"),
        (lambda: make(train_metrics="acc"), "EvalMetric"),
        (lambda: make(context=[mx.gpu(99)]), "GPUs"),
        (lambda: est.EarlyStoppingHandler("acc"), "`monitor`"),
    ],
)
def test_refusals(call, message):
    with refused(ValueError, message):
        call()


def test_resuming_from_an_epochs_last_batch_begins_the_next(tmp_path):
    class Ends(est.EpochEnd):
        count = 0

        def epoch_end(self, *_, **__):
            self.count += 1

    for epochs in (1, 2):
        periods = {"epoch_period": None, "batch_period": len(loader())}
        saving = est.CheckpointHandler(tmp_path, resume_from_checkpoint=True, **periods)
        make().fit(loader(), epochs=epochs, event_handlers=[saving, ends := Ends()])
        assert ends.count == 1
