"""A profile in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from widend._errors import file_errors
from widend._formats.atomic_files import atomic_write
from widend.profiler._records import Records

_SCOPES = {"global": "g", "process": "p"}


def _events(records: Records, origin: int) -> Iterator[dict[str, Any]]:
    """Each device is shown as a process, with a track for each thread that used it."""
    processes, threads = {"cpu": 1}, dict[tuple[int, int], int]()

    def at(time: int, device: str, thread: int | None = None) -> dict[str, Any]:
        process = processes.setdefault("cpu" if "cpu" in device else device, len(processes) + 1)
        location = {"ts": (time - origin) / 1000, "pid": process}
        if thread is not None:  # Thread numbers must differ from those of processes.
            location["tid"] = threads.setdefault((process, thread), 1001 + len(threads))
        return location

    for call in records.calls:
        details = {"inputs": call.inputs, "outputs": call.outputs, "failed": call.failed}
        details |= {"allocated bytes": call.allocated, "peak bytes": call.peak, "node": call.node}
        shared = {"ph": "X", "name": call.name, "args": {k: v for k, v in details.items() if v}}
        location = at(call.start, call.device, call.thread)
        yield {**shared, **location, "cat": call.category, "dur": call.length / 1000}
        if "cpu" not in call.device:
            location = at(call.host_start, "cpu", call.thread)
            yield {**shared, **location, "cat": "launch", "dur": call.host_length / 1000}

    for sample in records.samples:
        location = at(sample.time, sample.device)
        yield {"ph": "C", "name": sample.name, **location, "args": {"bytes": sample.size}}

    for number, annotation in enumerate(records.annotations):
        shared = {
            "name": annotation.name,
            "cat": annotation.domain,
            **at(annotation.time, "cpu", annotation.thread),
        }
        if annotation.kind == "counter":
            yield {**shared, "ph": "C", "args": {annotation.domain: annotation.value}}
        elif annotation.kind == "marker":
            yield {**shared, "ph": "i", "s": _SCOPES.get(str(annotation.value), "t")}
        else:  # Spans may overlap without nesting, which only asynchronous events may.
            yield {**shared, "ph": "b", "id2": {"local": hex(number)}}
            yield {
                **shared,
                "ph": "e",
                "id2": {"local": hex(number)},
                **at(annotation.time + int(annotation.value), "cpu"),
            }

    for device, process in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": device}}
    for (process, thread), number in threads.items():
        label = {"name": records.thread_names.get(thread, "Thread")}
        yield {"ph": "M", "name": "thread_name", "pid": process, "tid": number, "args": label}


def write_trace(path: str, records: Records, origin: int) -> None:
    with file_errors("profiler.dump", path), atomic_write(path, 0) as file:
        file.write(b'{"displayTimeUnit": "ns", "traceEvents": [')
        for number, event in enumerate(_events(records, origin)):
            file.write(f"{',' if number else ''}\n{json.dumps(event)}".encode())
        file.write(b"\n]}\n")
