"""Print the build, instruction set, threads and memory."""

import argparse
import os
import platform

import numpy as np
import psutil

import widend
from widend._native import _runtime


def _gpus() -> str:
    try:
        devices = [widend.gpu(n)._key for n in range(max(1, widend.context.num_gpus()))]
        return "; ".join(
            f"{_runtime.device_name(device)}, {_runtime.memory_info(device)[1] / 2**30:.0f} GiB"
            for device in devices
        )
    except widend.MXNetError as error:
        return f"none ({error})"


def facts() -> dict[str, str]:
    compiler = f"{_runtime.compiler_version()}, {platform.machine()}"
    total, available = psutil.virtual_memory().total, _runtime.available_memory()
    limit, _, _, spill_dir = _runtime.storage_use()
    return {
        "widend": f"{widend.__version__} in {os.path.dirname(widend.__file__)}",
        "build": f"{_runtime.gpu_build() or 'CPU only'}; 64-bit indices; {compiler}",
        "python": f"{platform.python_version()}, NumPy {np.__version__}",
        "instruction set": (
            f"{_runtime.current_isa()} (this CPU can run: {', '.join(_runtime.supported_isas())})"
        ),
        "threads": str(_runtime.thread_count()),
        "memory": f"{available / 2**30:.1f} GiB available of {total / 2**30:.1f} GiB",
        "memory limit": f"{limit / 2**30:.1f} GiB",
        "spill folder": spill_dir or "none",
        "gpus": _gpus(),
    }


def run(_: argparse.Namespace) -> None:
    for name, fact in facts().items():
        print(f"{name:<16} {fact}")
