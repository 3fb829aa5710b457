"""One library's side of a benchmark, in a process of its own.

The peer's interpreter imports this package by itself, so it needs only NumPy and that peer.
"""
