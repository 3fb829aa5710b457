"""A hybridized block's graph follows a change of anything that its code can read."""

import collections
import contextlib
import dataclasses
import datetime
import enum
import functools
import itertools
import math
import os
import random
import time
import types

import numpy as np
import pytest

import widend as mx
from support.blocks import block_of, chain, has_graph, one, scaling, settled, value
from widend import gluon, nd

FACTOR = 2
SETTINGS = types.ModuleType("settings")


@dataclasses.dataclass
class Config:
    factor: int

    @property
    def twice(self):
        return 2 * self.factor


class Pair(collections.namedtuple("Pair", "first second")):
    def scaled(self):
        return self.first * FACTOR


class Level(enum.Enum):
    ONE = 1

    def scaled(self):
        return FACTOR


PAIR = Pair(1, 0)


def from_global():
    return FACTOR


@contextlib.contextmanager
def giving_global():
    yield FACTOR


def in_scope(self, F, x):
    with giving_global() as factor:
        return x * factor


def with_attribute(hybrid_forward, held, change):
    block = block_of(hybrid_forward, held=held)
    return block, lambda _: change(block)


def with_global(hybrid_forward):
    return block_of(hybrid_forward), lambda patch: patch.setitem(globals(), "FACTOR", 5)


def with_closure():
    factor = 2

    def change(_):
        nonlocal factor
        factor = 5

    return block_of(lambda self, F, x: x * factor), change


def with_class_attribute(is_shadowed):
    block = block_of(lambda self, F, x: x * self.factor)
    type(block).factor = 2
    return block, lambda _: setattr(block if is_shadowed else type(block), "factor", 5)


def with_method():
    block = block_of(lambda self, F, x: x * 2)
    return block, lambda _: setattr(type(block), "hybrid_forward", lambda self, F, x: x * 5)


def with_module():
    SETTINGS.factor = 2
    return block_of(lambda self, F, x: x * SETTINGS.factor), lambda _: setattr(
        SETTINGS, "factor", 5
    )


def with_dispatch():
    block = block_of(lambda self, F, x: x * getattr(self, "by_" + self.kind)(), kind="global")
    type(block).by_global = lambda self: FACTOR
    return block, lambda patch: patch.setitem(globals(), "FACTOR", 5)


def with_exec():
    space = {"factor": 2}
    exec("def forward(self, F, x): return x * factor", space)
    return block_of(space["forward"]), lambda _: space.update(factor=5)


CHANGES = {
    "an attribute": lambda: with_attribute(
        lambda self, F, x: x * self.held, 2, lambda net: setattr(net, "held", 5)
    ),
    "a new attribute": lambda: with_attribute(
        lambda self, F, x: x * getattr(self, "factor", 2), 0, lambda net: setattr(net, "factor", 5)
    ),
    "a computed name": lambda: with_attribute(
        lambda self, F, x: x * getattr(self, "HELD".lower()), 2, lambda n: setattr(n, "held", 5)
    ),
    "a list": lambda: with_attribute(
        lambda self, F, x: x * sum(self.held), [2], lambda net: net.held.append(3)
    ),
    "a nested dict": lambda: with_attribute(
        lambda self, F, x: x * self.held[0]["a"], ({"a": 2},), lambda n: n.held[0].update(a=5)
    ),
    "a set": lambda: with_attribute(
        lambda self, F, x: x * max(self.held), {2}, lambda net: net.held.add(5)
    ),
    "a UserDict": lambda: with_attribute(
        lambda self, F, x: x * self.held["a"],
        collections.UserDict(a=2),
        lambda net: net.held.update(a=5),
    ),
    "a NumPy array": lambda: with_attribute(
        lambda self, F, x: x * float(np.sum(self.held)), np.full(1, 2), lambda n: n.held.fill(5)
    ),
    "a namespace": lambda: with_attribute(
        lambda self, F, x: x * self.held.a,
        types.SimpleNamespace(a=2),
        lambda net: setattr(net.held, "a", 5),
    ),
    "a property's source": lambda: with_attribute(
        lambda self, F, x: x * self.held.twice / 2,
        Config(2),
        lambda n: setattr(n.held, "factor", 5),
    ),
    "a partial's argument": lambda: with_attribute(
        lambda self, F, x: x * self.held(),
        functools.partial(math.prod, [2]),
        lambda net: net.held.args[0].append(2.5),
    ),
    "a child's attribute": lambda: with_attribute(
        lambda self, F, x: self.held(x), scaling(2), lambda net: setattr(net.held, "factor", 5)
    ),
    "a child": lambda: with_attribute(
        lambda self, F, x: self.held(x), scaling(2), lambda net: setattr(net, "held", scaling(5))
    ),
    "a container's children": lambda: with_attribute(
        lambda self, F, x: self.held(x), chain(scaling(2)), lambda net: net.held.add(scaling(2.5))
    ),
    "a parameter's grad_req": lambda: with_attribute(
        lambda self, F, x, held: x * held * (5 if self.held.grad_req == "null" else 2),
        gluon.Parameter("held", shape=1, init="ones"),
        lambda net: setattr(net.held, "grad_req", "null"),
    ),
    "a parameter": lambda: with_attribute(
        lambda self, F, x, held: x * held,
        gluon.Constant("held", [2]),
        lambda net: net.held.initialize(mx.init.Constant(5), force_reinit=True),
    ),
    "a global": lambda: with_global(lambda self, F, x: x * FACTOR),
    "a helper's global": lambda: with_global(lambda self, F, x: x * from_global()),
    "a decorated helper's global": lambda: with_global(in_scope),
    "the global of a method with a computed name": with_dispatch,
    "a named tuple's method's global": lambda: with_global(lambda self, F, x: x * PAIR.scaled()),
    "an enum's method's global": lambda: with_global(lambda self, F, x: x * Level.ONE.scaled()),
    "a closure": with_closure,
    "a class's attribute": lambda: with_class_attribute(False),
    "a shadowed attribute": lambda: with_class_attribute(True),
    "a method": with_method,
    "a module's attribute": with_module,
    "a global of exec": with_exec,
}


@pytest.mark.parametrize("what", CHANGES)
def test_a_graph_follows_a_change_of(what, monkeypatch):
    block, change = CHANGES[what]()
    assert [value(block) for _ in range(3)] == [2] * 3 and has_graph(block)
    change(monkeypatch)
    assert [value(block) for _ in range(3)] == [5] * 3 and has_graph(block)


def counting(self, F, x):
    self.count += 1
    return x * self.count


def appending(self, F, x):
    self.seen.append(x)
    return x * len(self.seen)


def importing(self, F, x):
    import random as drawing

    return x * drawing.random()


@pytest.mark.parametrize(
    "hybrid_forward",
    [
        counting,
        appending,
        importing,
        lambda self, F, x: x * random.random(),
        lambda self, F, x: x * np.random.rand(),
        lambda self, F, x: x * self.generator.random(),
        lambda self, F, x: x * next(self.numbers),
        lambda self, F, x: x * (time.perf_counter_ns() % 2**22),
        lambda self, F, x: x * datetime.datetime.now().microsecond,
        lambda self, F, x: x * getattr(random, "RANDOM".lower())(),
        lambda self, F, x: x * int.from_bytes(os.urandom(3), "big"),
        lambda self, F, x: x * nd.random.uniform().asscalar(),
        lambda self, F, x: x + F.random.uniform(),
    ],
)
def test_code_that_differs_from_call_to_call_goes_on_differing(hybrid_forward):
    own = {"generator": np.random.default_rng(0), "numbers": itertools.count()}
    block = block_of(hybrid_forward, count=0, seen=[], **own)
    assert len({value(block) for _ in range(12)}) == 12
    assert block.count in (0, 12) and len(block.seen) in (0, 12)
    assert all(isinstance(x, nd.NDArray) for x in block.seen)


def test_a_counter_that_is_set_back_still_counts():
    block = block_of(counting, count=0)
    for _ in range(4):
        block.count = 0
        assert (value(block), block.count) == (1, 1)


def test_values_that_the_code_reads_are_current():
    block = block_of(
        lambda self, F, x, weight: x * self.weight.data().asscalar() * weight,
        weight=gluon.Parameter("weight", shape=1, init="ones"),
    )
    settled(block, one())
    block.weight.set_data(nd.array([3]))
    assert value(block) == 9
    block = block_of(lambda self, F, x: x * self.held.asscalar(), held=one())
    settled(block, one())
    block.held[:] = 4
    assert value(block) == 4
