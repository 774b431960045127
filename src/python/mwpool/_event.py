"""An event, as clients and handlers receive it."""

from dataclasses import dataclass
from typing import Any, ClassVar


@dataclass(frozen=True)
class Event:
    """An event; or, if `missed` is not 0, a gap of that many at this place, with an empty tag."""

    UNKNOWN: ClassVar[int] = -1  # as `missed`: the connection was lost, so nobody counted

    tag: str
    data: Any
    missed: int = 0
