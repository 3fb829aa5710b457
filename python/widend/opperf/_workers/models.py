"""An exported model, whole and by layer, in widend or MXNet."""

import collections
import functools
import importlib
import json
import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np

LIBRARIES = ("mxnet",)
OUTSIDE = "(outside layers)"
_SAMPLES = 4096
# What MXNet's profiler lists among operators, but is its engine's work.
_BOOKKEEPING = (
    "DeleteVariable",
    "DeleteOperator",
    "SetupExec",
    "WaitForVar",
    "Copy",
    "Sync",
    "Resource",
)


def drawn(draws: Any, name: str, spec: dict[str, Any]) -> Any:
    """Values that keep a deep network's activations near 1."""
    shape = spec["shape"]
    if spec["ids"]:
        return draws.randint(0, spec["ids"], shape, dtype=np.int64)
    if name.endswith(("gamma", "var")):
        return np.ones(shape)
    if spec["role"] == "input":
        return draws.uniform(0, 1, shape)
    return draws.normal(0, math.prod(shape[1:]) ** -0.5 if shape[1:] else 0.05, shape)


class Model:
    def __init__(self, name: str, case: dict[str, Any]) -> None:
        os.environ.setdefault("MXNET_SUBGRAPH_VERBOSE", "0")  # Or it logs a line for each layer.
        self.mx = mx = importlib.import_module(name)
        self.version, self.ctx = mx.__version__, mx.Context(case["ctx"])
        self.trains, self.case = case["phase"] == "backward", case
        self.symbol = mx.sym.load_json(case["graph"])
        saved = mx.nd.load(case["params"]) if case["params"] else {}
        saved = {k[4:] if k[:4] in ("arg:", "aux:") else k: own for k, own in dict(saved).items()}
        draws = np.random.RandomState(0)
        self.arrays = {
            key: saved[key].as_in_context(self.ctx)
            if key in saved
            else mx.nd.array(drawn(draws, key, spec), self.ctx, spec["dtype"])
            for key, spec in case["variables"].items()
        }
        self.trained = {key for key, spec in case["variables"].items() if spec["trained"]}
        self.executor = self.bound(self.symbol, self.arrays, self.trained if self.trains else set())
        flat = [y.asnumpy().astype("f8").reshape(-1) for y in self.executor.forward()]
        self.sample = np.concatenate([y[:: y.size // _SAMPLES + 1] for y in flat]).tolist()
        self.passes = self.passes_of(self.executor)

    def bound(self, symbol: Any, arrays: dict[str, Any], trained: set[str]) -> Any:
        args = {name: arrays[name] for name in symbol.list_arguments()}
        grads = {name: self.mx.nd.zeros_like(own) for name, own in args.items() if name in trained}
        requests = {name: "write" if name in grads else "null" for name in args}
        states = {name: arrays[name].copy() for name in symbol.list_auxiliary_states()}
        return symbol.bind(self.ctx, args, grads or None, requests, states)

    def passes_of(self, executor: Any) -> tuple[Callable[[], Any], Callable[[], Any]]:
        """What prepares a run, and the run that is timed."""
        if not self.trains:
            return lambda: None, executor.forward
        heads = [self.mx.nd.ones_like(y) for y in executor.forward(is_train=True)]
        return functools.partial(executor.forward, True), functools.partial(
            executor.backward, heads
        )

    def finish(self, work: Callable[[], Any]) -> None:
        work()
        self.mx.nd.waitall()

    def seconds(self) -> float:
        self.finish(self.passes[0])
        begun = time.perf_counter()
        self.finish(self.passes[1])
        return time.perf_counter() - begun


class Widend(Model):
    def layers(self) -> dict[str, list[float]]:
        """The seconds and the peak bytes of each layer, within one run of the whole model."""
        self.finish(self.passes[0])
        with self.mx.profiler.Profile() as profile:
            self.finish(self.passes[1])
        found: dict[str, list[float]] = collections.defaultdict(lambda: [0.0, 0])
        for call in self.mx.profiler._records.merge_calls(profile._snapshot().calls):
            if call.category == "operator":
                own = found[self.case["owners"].get(call.node, OUTSIDE)]
                own[:] = own[0] + call.length / 1e9, max(own[1], call.peak)
        return found


class MXNet(Model):
    """Its profiler names operators but not nodes, so each layer is profiled alone."""

    @functools.cached_property
    def alone(self) -> dict[str, Any]:
        """The passes of each layer, on the values that the model gives it."""
        os.environ.update(MXNET_EXEC_BULK_EXEC_INFERENCE="0", MXNET_EXEC_BULK_EXEC_TRAIN="0")
        self.mx.profiler.set_config(
            profile_memory=False, profile_api=False, aggregate_stats=True, filename=os.devnull
        )
        graph = json.loads(self.symbol.tojson())
        nodes = graph["nodes"]

        def symbol_of(own: list[Any], heads: list[Any]) -> Any:
            variables = [i for i, node in enumerate(own) if node["op"] == "null"]
            text = {"nodes": own, "arg_nodes": variables, "heads": heads, "attrs": graph["attrs"]}
            return self.mx.sym.load_json(json.dumps(text))

        entries = (*graph["heads"], *(entry for node in nodes for entry in node["inputs"]))
        used = sorted({(i, k) for i, k, *_ in entries if nodes[i]["op"] != "null"})
        results = self.bound(
            symbol_of(nodes, [[*e, 0] for e in used]), self.arrays, set()
        ).forward()
        values, outputs = dict(zip(used, results, strict=True)), collections.defaultdict(list)
        for number, index in used:
            outputs[number].append(index)
        trained, passes = set(), {}
        for number, node in enumerate(nodes):
            if node["op"] == "null":
                values[number, 0] = self.arrays[node["name"]]
                trained |= {number} if node["name"] in self.trained else set()
                continue
            inputs = {f"input{n}": tuple(entry[:2]) for n, entry in enumerate(node["inputs"])}
            wanted = {name for name, entry in inputs.items() if self.trains and entry[0] in trained}
            trained |= {number} if wanted else set()
            if inputs and (wanted or not self.trains):
                own = [{"op": "null", "name": name, "inputs": []} for name in inputs]
                own.append(node | {"inputs": [[n, 0, 0] for n in range(len(inputs))]})
                symbol = symbol_of(own, [[len(inputs), index, 0] for index in outputs[number]])
                arrays = {name: values[entry] for name, entry in inputs.items()}
                passes[node["name"]] = self.passes_of(self.bound(symbol, arrays, wanted))
        return passes

    def layers(self) -> dict[str, list[float]]:
        profiler, found = self.mx.profiler, {}
        for name, (prepare, run) in self.alone.items():
            self.finish(prepare)
            profiler.set_state("run")
            self.finish(run)
            profiler.set_state("stop")
            times = json.loads(profiler.dumps(reset=True, format="json"))["Time"].get(
                "operator", {}
            )
            ms = sum(own["Total"] for op, own in times.items() if not op.startswith(_BOOKKEEPING))
            found[name] = [ms / 1000, 0]
        return found


def start(name: str, case: dict[str, Any]) -> Model:
    return (Widend if name == "widend" else MXNet)(name, case)


def repeat(library: Widend | MXNet, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    """The runs by layer come after those of the whole model, which no profiler then slows."""
    if repetition < 0:
        return {"layers": library.layers()}
    return {"seconds": library.seconds(), "sample": library.sample}
