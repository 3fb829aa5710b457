"""A profile in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

from widend._errors import file_errors
from widend._formats.atomic_files import replacing
from widend.profiler._records import Records

_SCOPES = {"global": "g", "process": "p"}


def _events(records: Records, origin: int) -> Iterator[dict[str, Any]]:
    """Each device is shown as a process, with a track for each thread that used it."""
    processes, threads = {"cpu": 1}, dict[tuple[int, int], int]()

    def at(time: int, device: str, thread: int | None = None) -> dict[str, Any]:
        process = processes.setdefault("cpu" if "cpu" in device else device, len(processes) + 1)
        place = {"ts": (time - origin) / 1000, "pid": process}
        if thread is not None:  # Thread numbers must differ from those of processes.
            place["tid"] = threads.setdefault((process, thread), 1001 + len(threads))
        return place

    for call in records.calls:
        facts = {"inputs": call.inputs, "outputs": call.outputs, "failed": call.failed}
        facts |= {"allocated bytes": call.allocated, "peak bytes": call.peak}
        shared = {"ph": "X", "name": call.name, "args": {k: v for k, v in facts.items() if v}}
        place = at(call.start, call.device, call.thread)
        yield {**shared, **place, "cat": call.category, "dur": call.length / 1000}
        if "cpu" not in call.device:
            place = at(call.host_start, "cpu", call.thread)
            yield {**shared, **place, "cat": "launch", "dur": call.host_length / 1000}

    for level in records.levels:
        place = at(level.time, level.device)
        yield {"ph": "C", "name": level.name, **place, "args": {"bytes": level.size}}

    for number, note in enumerate(records.notes):
        shared = {"name": note.name, "cat": note.domain, **at(note.time, "cpu", note.thread)}
        if note.kind == "counter":
            yield {**shared, "ph": "C", "args": {note.domain: note.value}}
        elif note.kind == "marker":
            yield {**shared, "ph": "i", "s": _SCOPES.get(str(note.value), "t")}
        else:  # Spans may overlap without nesting, which only asynchronous events may.
            yield {**shared, "ph": "b", "id2": {"local": hex(number)}}
            yield {
                **shared,
                "ph": "e",
                "id2": {"local": hex(number)},
                **at(note.time + int(note.value), "cpu"),
            }

    for device, process in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": device}}
    for (process, thread), number in threads.items():
        label = {"name": records.thread_names.get(thread, "Thread")}
        yield {"ph": "M", "name": "thread_name", "pid": process, "tid": number, "args": label}


def write_trace(path: str, records: Records, origin: int) -> None:
    with file_errors("profiler.dump", path), replacing(path, 0) as file:
        file.write(b'{"displayTimeUnit": "ns", "traceEvents": [')
        for number, event in enumerate(_events(records, origin)):
            file.write(f"{',' if number else ''}\n{json.dumps(event)}".encode())
        file.write(b"\n]}\n")
