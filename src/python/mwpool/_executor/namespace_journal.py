"""Remember what __main__'s names were bound to at each `submit`, until its task is pickled.

That may be much later, when the script has gone on to use a name for something else.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator
from typing import Any

from ._native import rebound
from .namespace_skeletons import ABSENT

_serials = itertools.count(1)


class Journal:
    """One thread at a time writes it, and another reads. It lasts while tasks refer to it."""

    def __init__(self, names: dict[str, Any]) -> None:
        self.serial = next(_serials)
        self._latest = names.copy()
        self.names = self._latest.copy()  # as of the entry that was read last
        self._entries: deque[tuple[int, dict[str, Any]]] = deque()
        self._written = 0

    def write(self, names: dict[str, Any]) -> int:
        """Gives the place to read up to."""
        latest = self._latest
        if changes := rebound(names, latest):
            self._add(changes)
            latest.update(changes)
        if len(latest) != len(names) and (gone := latest.keys() - names.copy().keys()):
            self._add(dict.fromkeys(gone, ABSENT))
            self._latest = {name: latest[name] for name in latest if name not in gone}
        return self._written

    def _add(self, changes: dict[str, Any]) -> None:
        self._written += 1
        self._entries.append((self._written, changes))

    def read(self, place: int, used: dict[str, Any]) -> bool:
        """Whether a name has come or gone meanwhile, or one that is `used` has changed."""
        matters = False
        while self._entries and self._entries[0][0] <= place:
            for name, value in self._entries.popleft()[1].items():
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
