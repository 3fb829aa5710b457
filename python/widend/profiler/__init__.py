"""Where time and memory go, operator by operator. See docs/profiling.md."""

from widend.profiler._annotations import Counter, Domain, Event, Frame, Marker, Task
from widend.profiler._global import (
    dump,
    dump_profile,
    dumps,
    pause,
    profiler_set_config,
    profiler_set_state,
    resume,
    set_config,
    set_state,
)
from widend.profiler._profile import Profile

__all__ = [
    "Counter",
    "Domain",
    "Event",
    "Frame",
    "Marker",
    "Profile",
    "Task",
    "dump",
    "dump_profile",
    "dumps",
    "pause",
    "profiler_set_config",
    "profiler_set_state",
    "resume",
    "set_config",
    "set_state",
]
