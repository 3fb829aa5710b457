"""Numbering tokens."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from widend import _arguments
from widend._errors import MXAssertionError, MXValueError, error_prefix

__all__ = ["Vocabulary"]


class Vocabulary:
    """Tokens and their ids. The unknown token is 0, and the reserved ones come next.

    The counted ones follow, the most frequent first, and those of one frequency in sorted order.

    Parameters
    ----------
    counter
        A `collections.Counter` of tokens, which may be any values that can be hashed and sorted.
    most_freq_count
        How many of its tokens are kept at most.
    min_freq
        The least count of a token that is kept.
    unknown_token
        The token that stands for all those that have no id.
    reserved_tokens
        A list of tokens that always get ids, such as that for padding.
    """

    def __init__(
        self,
        counter: Counter[Any] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Sequence[Any] | None = None,
    ) -> None:
        op = type(self).__name__
        if not isinstance(counter, Counter | None):
            raise MXAssertionError(
                f"{op}: `counter` must be a collections.Counter, not {type(counter).__name__}"
            )
        if not min_freq > 0 or (most_freq_count or 0) < 0:
            raise MXAssertionError(
                f"{op}: `min_freq` must be positive and `most_freq_count` not negative, but they "
                f"are {min_freq} and {most_freq_count}"
            )
        special = [unknown_token, *(reserved_tokens or ())]
        if len(taken := set(special)) < len(special) or isinstance(reserved_tokens, str):
            raise MXAssertionError(
                f"{op}: `reserved_tokens` must be a list without repeats and without the unknown "
                f"token {unknown_token!r}, not {reserved_tokens!r}"
            )
        counts = counter or Counter()
        kept = sorted(own for own, n in counts.items() if n >= min_freq and own not in taken)
        kept.sort(key=counts.__getitem__, reverse=True)
        self._unknown_token = unknown_token
        self._reserved_tokens = None if reserved_tokens is None else special[1:]
        self._idx_to_token = special + kept[:most_freq_count]
        self._token_to_idx = {token: index for index, token in enumerate(self._idx_to_token)}

    def __len__(self) -> int:
        return len(self._idx_to_token)

    @property
    def token_to_idx(self) -> dict[Any, int]:
        """The id of each token."""
        return self._token_to_idx

    @property
    def idx_to_token(self) -> list[Any]:
        """The tokens, in the order of their ids."""
        return self._idx_to_token

    @property
    def unknown_token(self) -> Any:
        """The token whose id is 0."""
        return self._unknown_token

    @property
    def reserved_tokens(self) -> list[Any] | None:
        """The reserved tokens, or None."""
        return self._reserved_tokens

    def to_indices(self, tokens: Any) -> Any:
        """Returns the id of one token, or the ids of a list of `tokens`. An unknown one has 0."""
        if isinstance(tokens, list):
            return [self._token_to_idx.get(token, 0) for token in tokens]
        return self._token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """Returns the token of one id, or the tokens of a list of `indices`."""
        with error_prefix("to_tokens: `indices`"):
            ids = [*map(_arguments.integer, indices if isinstance(indices, list) else [indices])]
        for index in ids:
            if not 0 <= index < len(self):
                raise MXValueError(f"to_tokens: the id {index} is not from 0 to {len(self) - 1}")
        tokens = [self._idx_to_token[index] for index in ids]
        return tokens if isinstance(indices, list) else tokens[0]
