"""Measuring the memory of a call of widend's."""

import importlib
import json
from collections.abc import Callable
from typing import Any


def peak_bytes(work: Callable[[], Any], category: str) -> tuple[int, Any]:
    """The most that one of widend's calls in that category of the profiler held in new arrays."""
    with importlib.import_module("widend.profiler").Profile() as profile:
        result = work()
    seen = json.loads(profile.dumps(format="json"))["Time"].get(category, {})
    return round(1000 * max((own["Peak"] for own in seen.values()), default=0)), result
