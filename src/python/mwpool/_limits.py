"""Check the limits that users' code declares, and put them in the runtime's units."""

from __future__ import annotations

import math

_SECONDS_MAX = 365 * 86400
_COUNT_MAX = 2**31 - 1
_BATCH_WAIT_MAX = 60
BATCH_MAX = 10000
STATUSES = range(400, 600)


def _expect_seconds(name: str, seconds: object) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, (int, float)):
        raise TypeError(f"{name} is a number of seconds, not {seconds!r}")


def milliseconds(name: str, seconds: float | None) -> int:
    if seconds is None:
        return 0
    _expect_seconds(name, seconds)
    if not 0 < seconds <= _SECONDS_MAX:
        raise ValueError(f"{name} must be above 0 seconds and a year at most, not {seconds!r}")
    return math.ceil(seconds * 1000)


def batch_wait_us(seconds: float | None) -> int:
    if seconds is None:
        return 0
    _expect_seconds("batch_wait", seconds)
    if not 0 <= seconds <= _BATCH_WAIT_MAX:
        raise ValueError(f"batch_wait must be from 0 to {_BATCH_WAIT_MAX} seconds, not {seconds!r}")
    return math.ceil(seconds * 1e6)


def count(name: str, value: int | None, most: int = _COUNT_MAX) -> int:
    if value is None:
        return 0
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} is a whole number, not {value!r}")
    if not 0 < value <= most:
        raise ValueError(f"{name} must be from 1 to {most}, not {value!r}")
    return value


def http_status(value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"status is a whole number, not {value!r}")
    if int(value) not in STATUSES:
        raise ValueError(f"status must be from 400 to 599, not {value!r}")
    return int(value)
