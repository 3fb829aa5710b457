"""A further sampler, and datasets of text."""

from widend.gluon.contrib.data import sampler, text
from widend.gluon.contrib.data.sampler import IntervalSampler
from widend.gluon.contrib.data.text import WikiText2, WikiText103

__all__ = ["IntervalSampler", "WikiText2", "WikiText103", "sampler", "text"]
