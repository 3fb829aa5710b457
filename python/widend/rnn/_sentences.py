"""Sentences as ids, in batches of similar length."""

import bisect
import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from widend import nd
from widend._errors import MXValueError, warn
from widend.io import DataBatch, DataDesc, DataIter
from widend.io._base import at_least


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Returns the sentences as lists of ids, and the vocabulary.

    Parameters
    ----------
    sentences
        Lists of words.
    vocab
        The id of each word. By default words are numbered as they come.
    invalid_label
        The id of padding, which no new word gets.
    invalid_key
        The word that stands for padding in a new vocabulary.
    start_label
        The lowest id for a new word.
    unknown_token
        The word that replaces those that `vocab` lacks, and is added to it if need be. Without it
        they are refused.
    """
    known = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *known.values()}
    free = (label for label in itertools.count(start_label) if label not in taken)

    def label_of(word: Any) -> int:
        if vocab is not None and word not in known:
            if unknown_token is None:
                raise MXValueError(
                    f"encode_sentences: `vocab` lacks {word!r}, and there is no `unknown_token`"
                )
            word = unknown_token
        if word not in known:
            known[word] = next(free)
        return known[word]

    return [[*map(label_of, sentence)] for sentence in sentences], known


def _exact_dtype(tables: Sequence[Any], dtype: Any) -> Any:
    """`dtype`, or a wider one if it is a float that would round an id."""
    wanted = np.dtype(dtype)
    for own in (wanted,) if wanted.kind in "iub" else (wanted, np.float32, np.float64, np.int64):
        with np.errstate(all="ignore"):
            if all(
                t.dtype.kind == "f" or (t.astype(own).astype(t.dtype) == t).all() for t in tables
            ):
                return np.dtype(own)
    raise MXValueError(f"BucketSentenceIter: `dtype` {wanted} cannot hold these ids")


class BucketSentenceIter(DataIter):
    """Shuffled batches of padded sentences for a language model: each word's label is the next.

    An epoch has only whole batches. What is left of a bucket changes with each epoch.

    Parameters
    ----------
    sentences
        Lists of ids. Those longer than every bucket are left out, with a warning.
    batch_size
        The number of sentences in a batch.
    buckets
        The lengths to pad to. By default they are those that at least a batch of sentences has.
    invalid_label
        The id of padding.
    data_name
        The input's name.
    label_name
        The label's name.
    dtype
        The batches' dtype. A float that would round an id is widened.
    layout
        'NT', or 'TN' for time first.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        op = "BucketSentenceIter"
        super().__init__(at_least(1, batch_size, op, "batch_size"))
        if layout[:2] not in ("NT", "TN"):
            raise MXValueError(f"{op}: `layout` must be 'NT' or 'TN', not {layout!r}")
        if buckets is None or not len(buckets):
            counts = collections.Counter(map(len, sentences))
            buckets = [length for length, n in counts.items() if length and n >= batch_size]
        lengths = sorted({at_least(1, length, op, "buckets") for length in buckets})
        rows = collections.defaultdict(list)
        for sentence in sentences:
            if (number := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
                padding = [invalid_label] * (lengths[number] - len(sentence))
                rows[lengths[number]].append([*sentence, *padding])
        if not rows:
            raise MXValueError(f"{op}: none of {len(sentences)} sentences fits `buckets` {lengths}")
        if lost := len(sentences) - sum(map(len, rows.values())):
            warn(f"{op}: left out {lost} sentences of more than {lengths[-1]} words", UserWarning)

        self.buckets = sorted(rows)
        tables = [np.array(rows[length]) for length in self.buckets]
        self.dtype = _exact_dtype([*tables, np.array(invalid_label)], dtype).type
        self.data = [table.astype(self.dtype) for table in tables]
        self.data_name, self.label_name, self.invalid_label = data_name, label_name, invalid_label
        self.layout, self.major_axis = layout, layout.index("N")
        self.default_bucket_key = self.buckets[-1]
        self.provide_data = self._described(data_name, self.default_bucket_key)
        self.provide_label = self._described(label_name, self.default_bucket_key)
        self.idx = [
            (bucket, start)
            for bucket, table in enumerate(self.data)
            for start in range(0, len(table) - batch_size + 1, batch_size)
        ]
        self.reset()

    def _described(self, name: str, length: int) -> list[DataDesc]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [DataDesc(name, shape, self.dtype, self.layout)]

    def reset(self) -> None:
        self.curr_idx = 0
        self.idx = [self.idx[i] for i in np.random.permutation(len(self.idx))]
        for table in self.data:
            np.random.shuffle(table)

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words, length = self.data[bucket][start : start + self.batch_size], self.buckets[bucket]
        following = np.full_like(words, self.invalid_label)
        following[:, :-1] = words[:, 1:]
        data, label = (
            [nd.array(own.T if self.major_axis else own, dtype=self.dtype)]
            for own in (words, following)
        )
        return DataBatch(
            data,
            label,
            pad=0,
            bucket_key=length,
            provide_data=self._described(self.data_name, length),
            provide_label=self._described(self.label_name, length),
        )
