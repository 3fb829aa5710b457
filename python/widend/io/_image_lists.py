"""Lists of images, whose lines have an id, labels and a file's name, between tabs."""

from widend._errors import MXValueError
from widend._formats.records import table_rows


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        whole, _, fraction = text.partition(".")  # Ids are often written as 7.000000.
        return int(whole) if whole.isdigit() and not fraction.strip("0") else float(text)


def read_image_list(op: str, path: str) -> dict[int, tuple[list[int | float], str]]:
    entries: dict[int, tuple[list[int | float], str]] = {}
    for where, fields in table_rows(op, path):
        try:
            first, label, *labels, name = fields
            key, entry = int(first), ([_number(text) for text in (label, *labels)], name)
        except ValueError:
            raise MXValueError(
                f"{where} must have an integer id, numbers as labels and a file's name, with tabs "
                f"between them, but has {str(fields)[:80]}"
            ) from None
        if key in entries:
            raise MXValueError(f"{where} has the id {key} of an earlier line")
        entries[key] = entry
    return entries
