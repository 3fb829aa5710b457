"""Tables that read well both on a terminal and as Markdown."""

import re
from collections.abc import Iterable, Sequence


def plain(text: str) -> str:
    """Text that stays text, and on its line."""
    return re.sub(r"[\\|`<\[&*]", r"\\\g<0>", re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text))


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], texts: int) -> str:
    """The first `texts` columns are aligned to the left, and the others to the right."""
    cells = [[plain(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * (w - 1) + "-:"[i >= texts] for i, w in enumerate(widths)])

    def padded(i: int, cell: str) -> str:
        return cell.ljust(widths[i]) if i < texts else cell.rjust(widths[i])

    return "\n".join(f"| {' | '.join(map(padded, range(len(row)), row))} |" for row in cells)
