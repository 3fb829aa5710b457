"""Timing operators: `widend opperf`, and the same from Python. See docs/profiling.md."""

from widend.opperf._in_process import run_performance_test

__all__ = ["run_performance_test"]
