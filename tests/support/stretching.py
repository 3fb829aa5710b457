"""Running the cases of op_table/sizes.py, at any size."""

import dataclasses
import itertools
import math

import numpy as np

import widend as mx
from support.helpers import GIB, array, numpy_dtype, same
from support.op_table.rows import Sample, listed, widened
from support.op_table.sizes import FULL, Block, Ids, Long, Program, Repeated, Rows
from support.table_checks import TOLERANCE
from widend import autograd, nd


def scaled(value, blocks):
    if type(value) is tuple:
        return tuple(scaled(entry, blocks) for entry in value)
    return value * blocks if type(value) is Block else value


@dataclasses.dataclass
class Form:
    """An array's shape with one block, and the axis along which it grows, if it does."""

    shape: tuple
    axis: int | None
    itemsize: int

    @classmethod
    def between(cls, two, three):
        """From the array with two blocks, and with three."""
        axes = [axis for axis in range(two.ndim) if two.shape[axis] != three.shape[axis]]
        assert len(axes) <= 1 and all(3 * two.shape[a] == 2 * three.shape[a] for a in axes)
        shape = tuple(n // 2 if axis in axes else n for axis, n in enumerate(two.shape))
        return cls(shape, axes[0] if axes else None, np.dtype(two.dtype).itemsize)

    def stretched(self, blocks):
        return tuple(n * blocks if axis == self.axis else n for axis, n in enumerate(self.shape))

    def positions(self, places):
        extent = self.shape[self.axis]
        return (extent * np.array(places)[:, None] + np.arange(extent)).ravel()

    def read(self, large, places):
        """On the CPU it is NumPy that finds the elements, so our faults cannot cancel out."""
        if self.axis is None:
            return large.asnumpy()
        if large.context == mx.cpu():
            return np.asarray(large).take(self.positions(places), self.axis)
        return large.detach().take(array(self.positions(places)), self.axis).asnumpy()


class Stretched:
    """A Long or Rows case, with over `limit` elements."""

    def __init__(self, op, case, limit):
        self.op, self.case, self.limit = op, case, limit
        self.dtype = case.drawn_as or ("uint8" if "bool" in op.dtypes else "float16")
        self.tolerance = op.slack * TOLERANCE.get(self.dtype, 0)
        self.backward = case.backward and bool(op.differentiable or case.gradient)
        self.variables = [i for i, x in enumerate(case.inputs) if type(x) is tuple]

        def arrays(blocks):
            inputs = self.drawn(blocks)
            return [*inputs, *self.call(list(map(array, inputs)), blocks)]

        with mx.cpu():  # Its needs are asked for before a GPU may be touched.
            forms = list(map(Form.between, arrays(2), arrays(3)))
        self.inputs, self.results = forms[: len(case.inputs)], forms[len(case.inputs) :]
        growing = [form for form in forms if form.axis is not None]
        sizes = [math.prod(f.shape) if isinstance(case, Rows) else f.shape[f.axis] for f in growing]
        self.blocks = limit // max(sizes) + 3

        # The blocks in which an array's offset or its coordinate passes an edge.
        steps = {step for f in growing for step in (f.shape[f.axis], math.prod(f.shape[f.axis :]))}
        at_edges = {
            (edge + side) // step
            for edge, side, step in itertools.product((limit // 2, limit), (-1, 0), steps)
        }
        self.chosen = self.mirrored({0, *at_edges})
        near = {place + side for place in self.chosen for side in (-1, 0, 1)}
        self.places = self.mirrored(near) if case.reach else self.chosen
        self.gaps = sorted({*self.places} - {*self.chosen})
        # Where each position of those blocks stands on the long axis.
        self.long_positions = growing[0].positions(self.places)

    def mirrored(self, places):
        inside = {place for place in places if 0 <= place < self.blocks}
        return sorted(inside | {self.blocks - 1 - place for place in inside})

    def params(self, blocks):
        return {name: scaled(value, blocks) for name, value in self.case.params.items()}

    def call(self, arrays, blocks):
        mx.random.seed(5)
        return listed(self.op.function(nd)(*arrays, **self.params(blocks)))

    def drawn(self, blocks, ids=(1,)):
        def given(x):
            if isinstance(x, Repeated):
                return np.concatenate([np.roll(x.values, k, x.axis) for k in range(blocks)], x.axis)
            return np.resize(ids, x.shape) if isinstance(x, Ids) else scaled(x, blocks)

        inputs = self.op.draw(Sample(*map(given, self.case.inputs)), numpy_dtype(self.dtype))
        if self.case.shaped:
            inputs[0] = self.case.shaped(inputs[0]).astype(inputs[0].dtype)
        return inputs

    def gib(self):
        """What it holds at once on the CPU, and on a GPU."""

        def size(forms):
            return [math.prod(f.stretched(self.blocks)) * f.itemsize / GIB for f in forms]

        inputs, results = sum(size(self.inputs)), sum(size(self.results))
        gradients = size(self.inputs[i] for i in self.variables) if self.backward else [0]
        held = max(results + max(gradients), sum(gradients)) + inputs * (self.case.background != 0)
        held = held if self.case.gib is None else self.case.gib
        return held, held + inputs + (results + sum(gradients)) * self.backward

    def cleared(self, arrays, forms, places, value=0):
        """Copies of small arrays, with `value` in the blocks at some places."""
        copies = [x.copy() for x in arrays]
        for x, form in zip(copies, forms, strict=True):
            if form.axis is not None:
                where = np.isin(self.places, places).repeat(form.shape[form.axis])
                np.moveaxis(x, form.axis, 0)[where] = value
        return copies

    def small_inputs(self):
        n, limit = self.long_positions[-1] + 1, self.limit
        wanted = [n - 1, limit, limit - 1, limit // 2, limit // 2 - 1, 0]
        inputs = self.drawn(len(self.places), np.searchsorted(self.long_positions, wanted))
        return self.cleared(inputs, self.inputs, self.gaps)

    def large_input(self, small, given, form):
        if isinstance(given, Ids):
            return array(self.long_positions[small])
        if form.axis is None:
            return array(small)
        large, before = nd.zeros(form.stretched(self.blocks), dtype=small.dtype), form.axis
        blocks = large.reshape(*form.shape[:before], self.blocks, *form.shape[before:])
        pieces = np.split(small, len(self.places), before)
        if self.case.background is None:
            blocks[:] = array(np.expand_dims(pieces[0], before))
        elif self.case.background:
            blocks[:] = self.case.background
        for place, piece in zip(self.places, pieces, strict=True):
            blocks[(slice(None),) * before + (place,)] = array(piece)
        return large

    def reference(self, inputs):
        params = self.params(len(self.places))
        if self.case.counted:
            return listed(
                self.case.counted(int(self.long_positions[-1]) + 1, *map(widened, inputs))
            )
        return listed(self.op.reference(*map(widened, inputs), **params))

    def small_gradients(self, inputs, results, dys):
        """The unit tests check the small call's gradients against finite differences."""
        if self.case.gradient:
            return [self.case.gradient(*map(widened, (inputs[0], results[0], dys[0])))]
        if self.case.counted:
            return [self.finite_differences(inputs, i, dys) for i in self.variables]
        arrays = list(map(array, inputs))
        variables = [arrays[i] for i in self.variables]
        for variable in variables:
            variable.attach_grad()
        with autograd.record():
            heads = self.call(arrays, len(self.places))
        dys = [array(dy).astype(head.dtype) for dy, head in zip(dys, heads, strict=True)]
        return [x.asnumpy() for x in autograd.grad(heads, variables, dys)]

    def finite_differences(self, inputs, number, dys):
        def loss(place, change):
            moved = list(map(widened, inputs))
            moved[number][place] += change
            return sum(
                np.sum(y * widened(dy)) for y, dy in zip(self.reference(moved), dys, strict=True)
            )

        shape = inputs[number].shape
        slopes = [(loss(place, 1e-4) - loss(place, -1e-4)) / 2e-4 for place in np.ndindex(shape)]
        return np.reshape(slopes, shape)

    def agrees(self, got, want, slack=1):
        want = np.asarray(want)
        assert got.shape == want.shape
        if got.dtype.kind in "iub":
            return np.array_equal(got, want.astype("int64").astype(got.dtype))
        got, want = got.astype("float64"), want.astype("float64")
        tolerance = slack * self.tolerance
        scale = abs(want[np.isfinite(want)]).max(initial=0)
        floor = tolerance * (scale if slack > 1 else min(1, scale))
        return np.allclose(got, want, tolerance, floor, equal_nan=True)

    def check_results(self, inputs, results):
        wanted = self.reference(inputs)
        for number, (got, want) in enumerate(zip(results, wanted, strict=True)):
            if number in self.case.positions:
                want = self.long_positions[want]
                assert got.astype("int64").tolist() == want.tolist()
            assert want.test(got) if self.op.random else self.agrees(got, want), (got, want)

    def reads_its_last_blocks(self):
        """Whether the case could fail: with the background there, the reference gives others."""
        inputs, late = self.small_inputs(), range(self.blocks - 3, self.blocks)
        if self.op.random or self.case.blind or all(form.axis is None for form in self.inputs):
            return True
        cut = self.cleared(inputs, self.inputs, late, self.case.background or 0)
        try:
            with np.errstate(all="ignore"):
                whole = [np.asarray(y, "float64") for y in self.reference(inputs)]
                return not all(map(self.agrees, whole, self.reference(cut)))
        except (ValueError, np.linalg.LinAlgError):  # The background is outside its domain.
            return True

    def check(self):
        small = self.small_inputs()
        large = list(map(self.large_input, small, self.case.inputs, self.inputs))
        variables = [large[i] for i in self.variables] if self.backward else []
        for variable in variables:
            variable.attach_grad()
        with autograd.record() if self.backward else autograd.pause():
            results = self.call(large, self.blocks)
            pairs = list(zip(results, self.results, strict=True))
            heads = [
                y if form.axis is None else y.take(array(form.positions(self.places)), form.axis)
                for y, form in pairs
            ]
        assert all(y.shape == form.stretched(self.blocks) for y, form in pairs)
        got = [form.read(y, self.places) for y, form in pairs]
        self.check_results(small, got)
        if not self.backward:
            return

        del results, pairs  # Their memory is free now, unless a gradient reads them.
        rng = np.random.default_rng(1)
        dys = [rng.integers(1, 8, y.shape).astype(y.dtype) for y in got]
        dys = self.cleared(dys, self.results, self.gaps)
        gradients = autograd.grad(heads, variables, list(map(array, dys)))
        wanted = self.small_gradients(small, got, dys)
        for number, gradient, want in zip(self.variables, gradients, wanted, strict=True):
            own = self.inputs[number].read(gradient, self.places)
            assert self.agrees(own, want, slack=4), (number, own, want)


def cases_of(op):
    return [case for case in op.large if isinstance(case, (Long, Program))]


def gib_of(op, case):
    """What a case holds at once at full size: on the CPU, and on a GPU."""
    if isinstance(case, Program):
        return case.gib, case.gib if case.gpu_gib is None else case.gpu_gib
    return Stretched(op, case, FULL).gib()


def check_large(op, case, limit):
    if isinstance(case, Program):
        mx.random.seed(5)
        case.run(nd, limit + 1000, same)
    else:
        with np.errstate(all="ignore"):
            Stretched(op, case, limit).check()
