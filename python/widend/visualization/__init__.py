"""A symbol's layers as a table or as a picture."""

from widend.visualization._plot import plot_network
from widend.visualization._summary import print_summary

__all__ = ["plot_network", "print_summary"]
