"""What a worker binds in the place of a value that could not cross, but that may never be used."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

_OPERATORS = [
    name for name in vars(operator) if name.startswith("__") and name[2:-2] in vars(operator)
]
_PROTOCOLS = "bool call enter exit float format get hash int iter len next repr str and or"

# The error of the last use. It fails the task even if that has caught it, and gone another way.
uses: list[Exception] = []


class StandIn:
    """Any use of it raises an error that says what it stands for."""

    __slots__ = ("make_error",)

    def __init__(self, make_error: Callable[[], Exception]) -> None:
        object.__setattr__(self, "make_error", make_error)

    def __getattribute__(self, name: str) -> NoReturn:
        if name == "__reduce_ex__":  # by an executor within the task, which may do without it too
            raise object.__getattribute__(self, "make_error")()
        _refuse(self)


def _refuse(stand_in: StandIn, *args: Any, **keywords: Any) -> NoReturn:
    uses[:] = [object.__getattribute__(stand_in, "make_error")()]
    raise uses[0]


for _name in (*_OPERATORS, *(f"__{each}__" for each in _PROTOCOLS.split()), "__setattr__"):
    setattr(StandIn, _name, _refuse)
