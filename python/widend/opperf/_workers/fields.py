"""Transforms and pencil transposes of a cube, on ranks or on jaxDecomp's CPU devices."""

import importlib
import os
import time
from typing import Any

import numpy as np

from .inputs import sample_positions

# `pencil_transposes` goes from X to Y, and on to Z.
OPS = ("pfft3d", "pencil_transposes")


def _field(case: dict[str, Any], block: tuple[slice, ...]) -> Any:
    """Part of a cube whose spectrum is about as large everywhere."""
    side = case["side"]
    period = np.random.RandomState(0).normal(size=(2, 1_000_003)).astype("float32")
    x, y, z = (np.arange(side)[own] for own in block)
    planes = np.empty((len(x), len(y), len(z)), case["dtype"])
    for plane, i in zip(planes, x, strict=True):
        plane.real, plane.imag = period[:, ((i * side + y[:, None]) * side + z) % period.shape[1]]
    return planes


class Widend:
    def __init__(self, case: dict[str, Any]) -> None:
        self.mx = mx = importlib.import_module("widend")
        self.version, mesh = mx.__version__, mx.dist.Mesh(case["grid"])
        self.x = mx.dist.zeros(
            [case["side"]] * 3, mesh, [0, 1, -1], case["dtype"], mx.Context(case["ctx"])
        )
        self.x.local[:] = _field(case, self.x.local_slices)

    def pfft3d(self) -> Any:
        return self.mx.dist.pfft3d(self.x)

    def pencil_transposes(self) -> Any:
        transpose = self.mx.dist.transpose_pencil
        return transpose(transpose(self.x, "x_y"), "y_z")

    def wait(self, result: Any) -> None:
        self.mx.nd.waitall()

    def values(self, result: Any, points: Any) -> Any:
        return result[points[0][:4]].asnumpy()[np.arange(len(points[0])) % 4, points[1], points[2]]


class Jaxdecomp:
    def __init__(self, case: dict[str, Any]) -> None:
        if case["ctx"] != "cpu":
            raise ValueError("jaxDecomp is compared only on the CPU")
        os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={case['ranks']}"
        os.environ["JAX_PLATFORMS"] = "cpu"
        jax, peer = (importlib.import_module(name) for name in ("jax", "jaxdecomp"))
        jax.config.update("jax_enable_x64", case["dtype"] == "complex128")
        self.version = peer.__version__
        mesh = jax.sharding.Mesh(np.reshape(jax.devices(), case["grid"]), ("x", "y"))
        layout = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x", "y"))
        x = jax.device_put(_field(case, (slice(None),) * 3), layout)
        transform = jax.jit(peer.fft.pfft3d)
        transposes = jax.jit(lambda field: peer.transposeYtoZ(peer.transposeXtoY(field)))
        self.pfft3d, self.pencil_transposes = lambda: transform(x), lambda: transposes(x)

    def wait(self, result: Any) -> None:
        result.block_until_ready()

    def values(self, result: Any, points: Any) -> Any:
        return np.asarray(result)[points[0][np.arange(len(points[0])) % 4], points[1], points[2]]


LIBRARIES: dict[str, Any] = {"widend": Widend, "jaxdecomp": Jaxdecomp}


def start(name: str, case: dict[str, Any]) -> Any:
    return LIBRARIES[name](case)


def repeat(library: Any, case: dict[str, Any], repetition: int) -> dict[str, Any]:
    side = case["side"]
    begun = time.perf_counter()
    result = getattr(library, case["op"])()
    library.wait(result)
    seconds = time.perf_counter() - begun
    values = library.values(result, np.unravel_index(sample_positions(side**3), [side] * 3))
    values = values / (side**1.5 if case["op"] == "pfft3d" else 1)
    return {"seconds": seconds, "sample": [values.real.tolist(), values.imag.tolist()]}
