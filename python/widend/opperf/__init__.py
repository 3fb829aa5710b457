"""Benchmarks beside other libraries: `widend opperf`."""
