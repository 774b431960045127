"""Remember what __main__'s names were bound to at each `submit`, until its task is pickled.

That may be much later, when the script has gone on to use a name for something else.
"""

from __future__ import annotations

import itertools
import operator
from collections import deque
from collections.abc import Iterator
from typing import Any

from .namespace_skeletons import ABSENT

_serials = itertools.count(1)


class Journal:
    """One thread at a time writes it, and another reads. It lasts while tasks refer to it."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.serial = next(_serials)
        self._latest = names.copy()
        self._order = list(self._latest)
        self.names = self._latest.copy()  # as of the entry that was read last
        self._entries: deque[tuple[int, list[tuple[str, Any]]]] = deque()
        self._written = 0

    def write(self, names: dict[str, Any]) -> int:
        """Gives the place to read up to."""
        now, before = names.copy(), self._latest
        order = list(now)
        if order == self._order:
            differ = map(operator.is_not, now.values(), before.values())
            changes = list(itertools.compress(now.items(), differ))
        else:
            changes = [(name, ABSENT) for name in before.keys() - now.keys()]
            changes += (pair for pair in now.items() if before.get(pair[0], ABSENT) is not pair[1])
        if changes:
            self._written += 1
            self._entries.append((self._written, changes))
        self._latest, self._order = now, order
        return self._written

    def read(self, place: int, used: dict[str, Any]) -> bool:
        """Whether a name has come or gone meanwhile, or one that is `used` has changed."""
        matters = False
        while self._entries and self._entries[0][0] <= place:
            for name, value in self._entries.popleft()[1]:
                matters = matters or name in used or value is ABSENT or name not in self.names
                if value is ABSENT:
                    self.names.pop(name, None)
                else:
                    self.names[name] = value
        return matters


Moment = tuple[Journal, int]


class View:
    """A module's globals, as the task that is being pickled is to see them."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.names = names

    def get(self, name: str, default: Any) -> Any:
        return self.names.get(name, default)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.names))
