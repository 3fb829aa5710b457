"""Noticing that another library may have written to a fixed table, which a delta must then hold."""

import weakref
from typing import Protocol

from widend._native import _bags


class Borrower(Protocol):
    """It has one loan of each fixed table, and counts the writes through those."""

    def outside_writes(self, doubts: bool) -> dict[int, int]: ...


class OutsideWrites:
    """Any other loan, such as a NumPy view, is in doubt: nothing counts its writes."""

    def __init__(self, native: _bags.Bags, tables: int) -> None:
        self._native = native
        self._trusted: weakref.WeakKeyDictionary[Borrower, dict[int, int]] = (
            weakref.WeakKeyDictionary()
        )
        self._borrowed: list[int] = []  # A table for each loan that a borrower has had.
        self._loans_seen = [0] * tables
        self._was_lent = [False] * tables

    def trust(self, borrower: Borrower) -> None:
        self._trusted[borrower] = borrower.outside_writes(False)
        self._borrowed += self._trusted[borrower]
        for table in self._trusted[borrower]:
            self._loans_seen[table] += 1

    def report(self, doubts: bool = True) -> None:
        """Tells the bags of new writes, and with `doubts` of possible ones too."""
        written = set()
        for borrower, before in list(self._trusted.items()):
            self._trusted[borrower] = now = borrower.outside_writes(doubts)
            written |= {table for table in now if now[table] != before[table]}
        # A borrower that is gone has taken its counts with it.
        alive = [table for own in self._trusted.values() for table in own]
        if doubts and len(alive) < len(self._borrowed):
            written, self._borrowed = written | {*self._borrowed}, alive
        for table, seen in enumerate(self._loans_seen if doubts else ()):
            current, self._loans_seen[table] = self._native.loans(table)
            if self._was_lent[table] or self._loans_seen[table] > seen:
                written.add(table)
            self._was_lent[table] = current > len(self._trusted)
        for table in written:
            self._native.note_write(table)
