"""Valid calls drawn at random, for widend and MXNet to make alike.

Each starts from a row of the table, and changes its extents, values and parameters. As a script,
under MXNet's interpreter, this makes the calls in one file and saves their results in another.
"""

import os
import pickle
import random
import signal
import sys

import numpy as np

from support.op_table import OPS
from support.op_table.rows import Sample, listed

ROWS = [
    op
    for op in OPS
    if not op.random and not op.training and op.mxnet_dtypes and any(s.mxnet for s in op.samples)
]


def _changed(rng, value, kind, choices):
    """`kind` is a widend::ParamKind."""
    if kind == 0:
        return rng.random() < 0.5
    if kind == 1:
        return rng.randint(-3, 4)
    if kind in (2, 3):
        return rng.choice([0.25, 0.5, 1, 2, 0.75])
    if kind in (4, 5):
        length = (
            len(value) if isinstance(value, tuple) and rng.random() < 0.8 else rng.randint(1, 3)
        )
        return tuple(rng.randint(-2, 4) for _ in range(length))
    return rng.choice(choices) if kind == 8 else value


def drawn(number, registry):
    """A row's place, its inputs and its parameters. widend may yet refuse it."""
    rng, op = random.Random(number), ROWS[number % len(ROWS)]
    sample = rng.choice([s for s in op.samples if s.mxnet])
    dtypes = [
        d for d in op.mxnet_dtypes if d in op.dtypes and (sample.mxnet is True or d in sample.mxnet)
    ]
    dtype = rng.choice(dtypes or ["float32"])
    # Equal extents stay equal, in shapes and in parameters, so that most calls stay valid.
    shapes = [x for x in sample.inputs if type(x) is tuple]
    extents = {
        n: rng.choice([n, n, rng.randint(1, 9)]) if n < 100 else rng.randint(1, 70)
        for shape in shapes
        for n in shape
        if n not in op.fixed_extents
    }

    def stretched(value):
        if type(value) is tuple:
            return tuple(map(stretched, value))
        return extents.get(value, value) if type(value) is int else value

    params = {k: stretched(v) if rng.random() < 0.5 else v for k, v in sample.params.items()}
    declared = registry.get(op.name)
    types = list(zip(declared._params(), declared._param_types(), strict=True)) if declared else []
    for (name, *_, keyword_only), (kind, _, choices) in rng.sample(
        types, min(len(types), rng.randint(0, 2))
    ):
        if (
            not keyword_only
            and (value := _changed(rng, params.get(name), kind, choices)) is not None
        ):
            params[name] = value
    inputs = op.draw(
        Sample(*map(stretched, sample.inputs)), dtype, number, "div" in op.name and "int" in dtype
    )
    return number % len(ROWS), as_lists(inputs), params


def results(nd, call):
    place, inputs, params = call
    op, arrays = ROWS[place], [nd.array(x, dtype=x.dtype) for x in from_lists(inputs)]
    out = {"out": [arrays[i] for i in op.weights]} if op.weights else {}
    return [y.asnumpy() for y in listed(op.function(nd)(*arrays, **params, **out))]


def answer(source, target):
    """None stands for a call that MXNet refused, or died of."""
    os.environ.update(MXNET_ENGINE_TYPE="NaiveEngine", OMP_NUM_THREADS="1")
    import mxnet

    with open(source, "rb") as file:
        calls = pickle.load(file)
    done = 0
    with open(target, "wb") as answers:
        while done < len(calls):
            reader, writer = os.pipe()
            if os.fork() == 0:
                with open(writer, "wb") as pipe:
                    # A call may damage MXNet's heap, so a process makes only a few.
                    for call in calls[done : done + 200]:
                        signal.alarm(20)
                        try:
                            pickle.dump(results(mxnet.nd, call), pipe, 4)
                        except Exception:
                            os._exit(1)
                        pipe.flush()
                os._exit(0)
            os.close(writer)
            with open(reader, "rb") as pipe:
                while pipe.peek(1):
                    pickle.dump(as_lists(pickle.load(pipe)), answers)
                    done += 1
            if os.wait()[1] and done < len(calls):
                pickle.dump(None, answers)
                done += 1


def as_lists(arrays):
    """NumPy 1 cannot read the pickles of NumPy 2."""
    return [(x.dtype.name, x.shape, x.tobytes()) for x in arrays]


def from_lists(lists):
    return [np.frombuffer(data, dtype).reshape(shape) for dtype, shape, data in lists]


if __name__ == "__main__":
    answer(*sys.argv[1:])
