"""Counting the tokens of a text."""

import re
from collections import Counter

from widend import _errors

__all__ = ["count_tokens_from_str"]


def _pattern(delimiter: str) -> str:
    if delimiter == "\n":
        return "\r?\n"
    return re.escape(delimiter) if len(delimiter) == 1 else delimiter


def count_tokens_from_str(
    source_str: str,
    token_delim: str = " ",
    seq_delim: str = "\n",
    to_lower: bool = False,
    counter_to_update: Counter[str] | None = None,
) -> Counter[str]:
    """Counts the tokens of `source_str`, in lower case if `to_lower`, and returns the counter.

    `token_delim` and `seq_delim` each separate tokens, and are one character or a regular
    expression. The counts are added to `counter_to_update`, by default a new counter.
    """
    op = "count_tokens_from_str"
    if not isinstance(source_str, str):
        raise _errors.MXTypeError(
            f"{op}: `source_str` must be a string, not {type(source_str).__name__}"
        )
    try:
        delimiter = re.compile(f"{_pattern(token_delim)}|{_pattern(seq_delim)}")
    except re.error as error:
        raise _errors.MXValueError(
            f"{op}: `token_delim` {token_delim!r} or `seq_delim` {seq_delim!r} is no regular "
            f"expression: {error}"
        ) from None
    parts = delimiter.split(source_str.removeprefix("\ufeff"))
    tokens = filter(None, parts[:: delimiter.groups + 1])
    counter = Counter[str]() if counter_to_update is None else counter_to_update
    counter.update(map(str.lower, tokens) if to_lower else tokens)
    return counter
