"""Bring what a task needs of its owner's __main__ to the worker's."""

from __future__ import annotations

import sys
import types

from . import pickling
from .depot import Depot, Shelved
from .parcel import Draft


class Shipper:
    """The owner's side, for one thread at a time."""

    def __init__(self, depot: Depot) -> None:
        self._depot = depot

    def refresh(self) -> None:
        """Whatever has been checked so far may have changed since."""

    def draft(self, value: object) -> tuple[Draft, Shelved | None]:
        return pickling.draft(value), None


class Namespace:
    """The worker's side."""

    def __init__(self) -> None:
        sys.modules["__main__"] = types.ModuleType("__main__")

    def receive(self, key: int) -> None:
        """Before a task is unpickled, unless the task before it had the same shipment."""

    def draft(self, value: object) -> Draft:
        return pickling.draft(value)
