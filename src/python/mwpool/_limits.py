"""Check the limits that users' code declares, and put them in the runtime's units."""

from __future__ import annotations

import math

_SECONDS_MAX = 365 * 86400
_COUNT_MAX = 2**31 - 1
STATUSES = range(400, 600)


def milliseconds(name: str, seconds: float | None) -> int:
    if seconds is None:
        return 0
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)):
        raise TypeError(f"{name} is a number of seconds, not {seconds!r}")
    if not 0 < seconds <= _SECONDS_MAX:
        raise ValueError(f"{name} must be above 0 seconds and a year at most, not {seconds!r}")
    return math.ceil(seconds * 1000)


def count(name: str, value: int | None) -> int:
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} is a whole number, not {value!r}")
    if not 0 < value <= _COUNT_MAX:
        raise ValueError(f"{name} must be from 1 to {_COUNT_MAX}, not {value!r}")
    return value


def http_status(value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"status is a whole number, not {value!r}")
    if int(value) not in STATUSES:
        raise ValueError(f"status must be from 400 to 599, not {value!r}")
    return int(value)
