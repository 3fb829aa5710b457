"""Metrics. tests/parity compares their values with MXNet's."""

import itertools

import numpy as np
import pytest

from support.helpers import refused
from widend import metric, nd, registry

REGRESSION = ("mae", "mse", "rmse", "pearsoncorrelation")
OPTIONS = {
    "compositeevalmetric": {"metrics": ["acc", "f1"]},
    "custommetric": {"feval": lambda label, pred: (label * pred[:, 0]).mean()},
    "perplexity": {"ignore_label": 0},
}
NAMES = sorted(
    {kind.__name__.lower() for kind in registry.get_registry(metric.EvalMetric).values()}
)


def make(name):
    return metric.create(name, **OPTIONS.get(name, {}))


@pytest.mark.parametrize("name", NAMES)
def test_the_batches_do_not_matter(name):
    for seed in range(5):
        random = np.random.default_rng(seed)
        labels, preds = random.integers(2, size=40), random.dirichlet([1, 1], 40)
        preds = preds[:, 0] if name in REGRESSION else preds
        whole, cut, last = make(name), make(name), make(name)
        whole.update([labels], [preds])
        last.update([labels[30:]], [preds[30:]])
        edges = [0, *np.unique(random.integers(1, 30, 6)), 30, 31, 40]
        for start, stop in itertools.pairwise(edges):
            if start == 30:
                cut.reset_local()
            cut.update(*(nd.array(part[start:stop], dtype="float64") for part in (labels, preds)))
        assert cut.get_global()[1] == pytest.approx(whole.get()[1], rel=1e-12)
        assert cut.get()[1] == pytest.approx(last.get()[1], rel=1e-12, nan_ok=True)
        cut.reset()
        assert np.isnan(cut.get_global()[1]).all()


@pytest.mark.parametrize("name", ["acc", "top_k_acc", "f1", "mcc", "pcc", "perplexity", "ce"])
@pytest.mark.parametrize("bad", [[1, 2], [1, -1], [1, 0.5], [1, np.nan], [1, 1, 1]])
def test_bad_labels_are_refused_and_change_nothing(name, bad):
    both, preds = metric.create(["loss", make(name)]), nd.array([[0.2, 0.8]] * 2)
    with refused(ValueError, "label"):
        both.update([nd.ones(2), nd.array(bad)], [preds, preds])
    assert [part.num_inst for part in both.metrics] == [0, 0]


@pytest.mark.parametrize("name", REGRESSION)
@pytest.mark.parametrize("shape", [(3,), (3, 2), (1, 3)])
def test_shapes_do_not_broadcast(name, shape):
    with refused(ValueError, "shape"):
        make(name).update([nd.ones(shape)], [nd.ones((2, 3))])


@pytest.mark.parametrize("name, value", [("acc", 0), ("mae", 1)])
def test_large_integers_stay_exact(name, value):
    own = make(name)
    own.update(*(nd.array([2**53 + n], dtype="int64") for n in (0, 1)))
    assert own.get()[1] == value


def test_macro_averages_the_batches():
    own = metric.create(metric.F1(average="macro").get_config())
    own.update(nd.array([1, 1]), nd.array([1, 1]))
    own.update(nd.array([1]), nd.array([0]))
    assert own.get() == ("f1", 0.5)


def test_a_subclass_picks_its_arrays_by_name():
    class Total(metric.EvalMetric):
        def update(self, labels, preds):
            self.sum_metric += preds[0].sum().asscalar()
            self.num_inst += 1

    own = Total("total", output_names=["b"])
    own.update_dict({}, {"a": nd.ones(1), "b": nd.ones(3)})
    assert own.get_name_value() == own.get_global_name_value() == [("total", 3)]
    with refused(ValueError, "no output 'b'"):
        own.update_dict({}, {"a": nd.ones(1)})
