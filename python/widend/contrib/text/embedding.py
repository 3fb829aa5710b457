"""Word vectors, from GloVe's and fastText's files or from your own."""

import os
import shutil
import zipfile
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from widend import _arguments, _errors, base, gluon, nd, registry
from widend._arguments import Path
from widend._formats import atomic_files as _atomic_files
from widend.contrib.text import _pretrained, _vector_files
from widend.contrib.text.vocab import Vocabulary
from widend.nd import NDArray

__all__ = [
    "CompositeEmbedding",
    "CustomEmbedding",
    "FastText",
    "GloVe",
    "create",
    "get_pretrained_file_names",
    "register",
]

_PARAMETERS = """
`init_unknown_vec(shape=...)` makes the unknown token's vector, unless the file has one. Given a
`vocabulary`, it has that one's tokens and ids. Other keywords are those of `Vocabulary`.
"""
_PRETRAINED = f"""
`pretrained_file_name` is one of `get_pretrained_file_names`. The file is downloaded once, into
`embedding_root`, by default the folder embeddings of MXNET_HOME.
{_PARAMETERS}"""


def _listed(tokens: Any) -> list[Any]:
    return tokens if isinstance(tokens, list) else [tokens]


class _TokenEmbedding(Vocabulary):
    """A vocabulary with a vector for each token. Keywords are those of `Vocabulary`."""

    pretrained_file_name_sha1: ClassVar[dict[str, str]] = {}
    pretrained_archive_name_sha1: ClassVar[dict[str, str]] = {}
    _idx_to_vec: NDArray
    _vec_len: int

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    @property
    def vec_len(self) -> int:
        """The length of a vector."""
        return self._vec_len

    @property
    def idx_to_vec(self) -> NDArray:
        """The vectors, a row for each id."""
        return self._idx_to_vec

    def _ids(self, ids: list[int]) -> NDArray:
        return nd.array(np.array(ids, np.int64), self._idx_to_vec.context, "int64")

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> NDArray:
        """Returns the vector of one token, or a row for each of a list of `tokens`.

        With `lower_case_backup`, an unknown token is looked up in lower case too.
        """
        wanted = _listed(tokens)
        if lower_case_backup:
            wanted = [own if own in self._token_to_idx else own.lower() for own in wanted]
        rows = nd.take(self._idx_to_vec, self._ids(self.to_indices(wanted)))
        return rows if isinstance(tokens, list) else rows[0]

    def update_token_vectors(self, tokens: Any, new_vectors: NDArray) -> None:
        """Overwrites the vector of one token, or those of a list of `tokens`, by `new_vectors`."""
        op, wanted = "update_token_vectors", _listed(tokens)
        shape = len(wanted), self._vec_len
        given = new_vectors.shape if isinstance(new_vectors, NDArray) else type(new_vectors)
        if given != shape and (1, given) != (shape[0], shape[1:]):
            raise _errors.MXAssertionError(
                f"{op}: `new_vectors` must be an NDArray of shape {shape}, not {given}"
            )
        for token in wanted:
            if token not in self._token_to_idx:
                raise _errors.MXValueError(
                    f"{op}: {token!r} has no id; the vector of all such tokens is that of "
                    f"{self._unknown_token!r}"
                )
        self._idx_to_vec[self._ids(self.to_indices(wanted))] = new_vectors.reshape(shape)

    def _load_embedding(
        self,
        pretrained_file_path: Path,
        elem_delim: str,
        init_unknown_vec: Callable[..., NDArray],
        encoding: str = "utf8",
    ) -> None:
        path = os.path.expanduser(_arguments.checked_path(pretrained_file_path, "embedding: path"))
        if not os.path.isfile(path):
            raise _errors.MXValueError(f"{type(self).__name__}: there is no file {path!r}")
        tokens, vectors = _vector_files.read(path, elem_delim, encoding)
        rows: dict[Any, int] = {}
        repeated = [own for row, own in enumerate(tokens) if rows.setdefault(own, row) != row]
        if repeated:
            _errors.warn(
                f"{path} repeats tokens on {len(repeated)} lines, first {repeated[0]!r}; each "
                "keeps its first vector",
                UserWarning,
            )
        lacking = [i for i, own in enumerate(self._idx_to_token) if own not in rows]
        self._idx_to_token += [own for own in rows if own not in self._token_to_idx]
        self._token_to_idx = {own: i for i, own in enumerate(self._idx_to_token)}
        vectors = vectors[[rows.get(own, 0) for own in self._idx_to_token]]
        self._vec_len = vectors.shape[1]
        if self._unknown_token not in rows:
            vectors[0] = nd.array(init_unknown_vec(shape=self._vec_len)).asnumpy()
        vectors[lacking] = vectors[0]
        self._idx_to_vec = nd.array(vectors)

    def _adopt(self, vocabulary: Vocabulary, embeddings: Sequence["_TokenEmbedding"]) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise _errors.MXAssertionError(
                f"{type(self).__name__}: `vocabulary` must be a Vocabulary, not "
                f"{type(vocabulary).__name__}"
            )
        tokens, reserved = list(vocabulary.idx_to_token), vocabulary.reserved_tokens
        # Id 0 stands for unknown tokens on both sides, however each spells it.
        parts = [own.get_vecs_by_tokens([own.unknown_token, *tokens[1:]]) for own in embeddings]
        self._idx_to_vec = nd.concat(*parts, dim=1)
        self._vec_len = self._idx_to_vec.shape[1]
        self._idx_to_token, self._token_to_idx = tokens, dict(vocabulary.token_to_idx)
        self._unknown_token = vocabulary.unknown_token
        self._reserved_tokens = None if reserved is None else list(reserved)

    def _build_embedding_for_vocabulary(self, vocabulary: Vocabulary | None) -> None:
        if vocabulary is not None:
            self._adopt(vocabulary, [self])

    @classmethod
    def _check_pretrained_file_names(cls, pretrained_file_name: str) -> None:
        if pretrained_file_name not in cls.pretrained_file_name_sha1:
            raise _errors.MXKeyError(
                f"{cls.__name__}: there is no pretrained file {pretrained_file_name!r}; "
                f"get_pretrained_file_names({cls.__name__.lower()!r}) lists them"
            )

    @classmethod
    def _get_download_file_name(cls, pretrained_file_name: str) -> str:
        """The archive whose stem is the longest start of the name, or else the file itself."""
        archives = cls.pretrained_archive_name_sha1
        found = (x for x in archives if pretrained_file_name.startswith(x.removesuffix("zip")))
        return max(found, key=len, default=pretrained_file_name)

    @classmethod
    def _get_pretrained_file_url(cls, pretrained_file_name: str) -> str:
        name = cls._get_download_file_name(pretrained_file_name)
        return f"{gluon.utils._get_repo_url()}gluon/embeddings/{cls.__name__.lower()}/{name}"

    @classmethod
    def _get_pretrained_file(cls, embedding_root: Path | None, pretrained_file_name: str) -> str:
        cls._check_pretrained_file_names(pretrained_file_name)
        root = embedding_root or os.path.join(base.data_dir(), "embeddings")
        folder = os.path.join(os.path.expanduser(os.fsdecode(root)), cls.__name__.lower())
        path = os.path.join(folder, pretrained_file_name)
        sha1 = cls.pretrained_file_name_sha1[pretrained_file_name]
        if os.path.isfile(path) and gluon.utils.check_sha1(path, sha1):
            return path
        name = cls._get_download_file_name(pretrained_file_name)
        download = gluon.utils.download(
            cls._get_pretrained_file_url(pretrained_file_name),
            os.path.join(folder, name),
            sha1_hash=cls.pretrained_archive_name_sha1.get(name, sha1),
        )
        if name != pretrained_file_name:
            with (
                _errors.file_errors(cls.__name__, path),
                zipfile.ZipFile(download) as archive,
                archive.open(pretrained_file_name) as member,
                _atomic_files.atomic_write(
                    path, archive.getinfo(pretrained_file_name).file_size
                ) as file,
            ):
                shutil.copyfileobj(member, file)
        return path


def register(embedding_cls: type) -> Any:
    """Lets `create` make the class `embedding_cls`, by its name in lower case. Returns it."""
    return registry.get_register_func(_TokenEmbedding, "embedding")(embedding_cls)


def create(embedding_name: str, **kwargs: Any) -> Any:
    """Makes the embedding `embedding_name`, such as 'glove' or 'fasttext', from the keywords."""
    classes = registry.get_registry(_TokenEmbedding)
    if str(embedding_name).lower() not in classes:
        raise _errors.MXAssertionError(
            f"create: there is no embedding {embedding_name!r}, only {', '.join(classes)}"
        )
    return classes[embedding_name.lower()](**kwargs)


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """Returns the list of the files of `embedding_name`, or a dictionary of each one's list."""
    classes: dict[str, Any] = registry.get_registry(_TokenEmbedding)
    files = {name: list(cls.pretrained_file_name_sha1) for name, cls in classes.items()}
    if embedding_name is None:
        return files
    if str(embedding_name).lower() not in files:
        raise _errors.MXKeyError(
            f"get_pretrained_file_names: there is no embedding {embedding_name!r}, only "
            f"{', '.join(files)}"
        )
    return files[embedding_name.lower()]


class CustomEmbedding(_TokenEmbedding):
    __doc__ = f"""The vectors in the text file `pretrained_file_path`, which has this `encoding`.

Each line has a token and its numbers, separated by `elem_delim`. The first may be a header.
{_PARAMETERS}"""

    def __init__(
        self,
        pretrained_file_path: Path,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: Callable[..., NDArray] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._load_embedding(pretrained_file_path, elem_delim, init_unknown_vec, encoding)
        self._build_embedding_for_vocabulary(vocabulary)


@register
class GloVe(CustomEmbedding):
    __doc__ = f"Pretrained GloVe vectors.\n{_PRETRAINED}"
    pretrained_file_name_sha1 = _pretrained.GLOVE_FILES
    pretrained_archive_name_sha1 = _pretrained.GLOVE_ARCHIVES

    def __init__(
        self,
        pretrained_file_name: str = "glove.840B.300d.txt",
        embedding_root: Path | None = None,
        init_unknown_vec: Callable[..., NDArray] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        path = self._get_pretrained_file(embedding_root, pretrained_file_name)
        super().__init__(path, " ", "utf8", init_unknown_vec, vocabulary, **kwargs)


@register
class FastText(CustomEmbedding):
    __doc__ = f"Pretrained fastText vectors.\n{_PRETRAINED}"
    pretrained_file_name_sha1 = _pretrained.FASTTEXT_FILES
    pretrained_archive_name_sha1 = _pretrained.FASTTEXT_ARCHIVES

    def __init__(
        self,
        pretrained_file_name: str = "wiki.simple.vec",
        embedding_root: Path | None = None,
        init_unknown_vec: Callable[..., NDArray] = nd.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        path = self._get_pretrained_file(embedding_root, pretrained_file_name)
        super().__init__(path, " ", "utf8", init_unknown_vec, vocabulary, **kwargs)


class CompositeEmbedding(_TokenEmbedding):
    """The tokens of `vocabulary`, each with its vectors in all `token_embeddings`, end to end."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        embeddings = _listed(token_embeddings)
        if not embeddings or not all(isinstance(own, _TokenEmbedding) for own in embeddings):
            raise _errors.MXAssertionError(
                "CompositeEmbedding: `token_embeddings` must be an embedding or a list of them, "
                f"not {[type(own).__name__ for own in embeddings]}"
            )
        super().__init__()
        self._adopt(vocabulary, embeddings)
