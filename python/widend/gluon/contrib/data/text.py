"""Wikipedia's articles as datasets for language models."""

import collections
import itertools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from widend import _arguments, _errors, nd
from widend._arguments import Path
from widend._vocabulary import Vocabulary
from widend.context import cpu
from widend.gluon.data import _downloads
from widend.gluon.data.dataset import _DownloadedDataset
from widend.io import _base

__all__ = ["WikiText2", "WikiText103"]

_END_OF_LINE = "<eos>"


def _lines(path: str) -> Iterator[list[str]]:
    with open(path, encoding="utf-8") as file:
        yield from filter(None, map(str.split, file))


class _WikiText(_DownloadedDataset):
    _namespace: str
    _archive_file: _downloads.File
    _data_file: ClassVar[dict[str, _downloads.File]]

    def __init__(
        self, root: Path | None = None, segment: str = "train", vocab: Any = None, seq_len: int = 35
    ) -> None:
        with _errors.error_prefix(f"{type(self).__name__}: `segment`"):
            _arguments.choice(segment, list(self._data_file))
        self._segment, self._vocab = segment, vocab
        self._seq_len = _base.at_least(1, seq_len, type(self).__name__, "seq_len")
        super().__init__(_downloads.folder(root, self._namespace), None)

    @property
    def vocabulary(self) -> Any:
        """The `Vocabulary` that numbers the words."""
        return self._vocab

    @property
    def frequencies(self) -> collections.Counter[str]:
        """How often each word occurs in this segment."""
        return self._counter

    def _get_data(self) -> None:
        op, files = type(self).__name__, [self._data_file[self._segment]]
        (path,) = _downloads.extract(op, self._root, self._namespace, self._archive_file, files)
        self._counter = collections.Counter(itertools.chain.from_iterable(_lines(path)))
        if self._vocab is None:
            self._vocab = Vocabulary(self._counter, reserved_tokens=[_END_OF_LINE])
        lines = (self._vocab.to_indices([*words, _END_OF_LINE]) for words in _lines(path))
        ids = np.fromiter(itertools.chain.from_iterable(lines), "int32")
        count = max(len(ids) - 1, 0) // self._seq_len
        self._data, self._label = (
            nd.array(
                ids[start:][: count * self._seq_len].reshape(count, self._seq_len), cpu(), "int32"
            )
            for start in (0, 1)
        )


class WikiText2(_WikiText):
    """Two million words. A sample is `seq_len` words' numbers, and those of the words after them.

    `segment` is 'train', 'validation' or 'test'. `vocab` numbers the words, and by default is made
    from the segment. The folder `root` is by default datasets/wikitext-2 in `MXNET_HOME`.
    """

    _namespace = "wikitext-2"
    _archive_file = ("wikitext-2-v1.zip", "3c914d17d80b1459be871a5039ac23e752a53cbe")
    _data_file: ClassVar = {
        "train": ("wiki.train.tokens", "863f29c46ef9d167fff4940ec821195882fe29d1"),
        "validation": ("wiki.valid.tokens", "0418625c8b4da6e4b5c7a0b9e78d4ae8f7ee5422"),
        "test": ("wiki.test.tokens", "c7b8ce0aa086fb34dab808c5c49224211eb2b172"),
    }


class WikiText103(_WikiText):
    """103 million words, with the `root`, `segment`, `vocab` and `seq_len` of `WikiText2`."""

    _namespace = "wikitext-103"
    _archive_file = ("wikitext-103-v1.zip", "0aec09a7537b58d4bb65362fee27650eeaba625a")
    _data_file: ClassVar = {
        "train": ("wiki.train.tokens", "b7497e2dfe77e72cfef5e3dbc61b7b53712ac211"),
        "validation": ("wiki.valid.tokens", "c326ac59dc587676d58c422eb8a03e119582f92b"),
        "test": ("wiki.test.tokens", "8a5befc548865cec54ed4273cf87dbbad60d1e47"),
    }
