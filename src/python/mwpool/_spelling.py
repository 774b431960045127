"""The strings that stand for decimals, UUIDs, times and durations. Readers raise ValueError."""

from __future__ import annotations

import re
from datetime import datetime, time, timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from decimal import Decimal
    from uuid import UUID

_DURATION = re.compile(
    r"([-+]?)P(?!$)(?:(\d{1,12})W)?(?:(\d{1,12})D)?"
    r"(?:T(?!$)(?:(\d{1,20})H)?(?:(\d{1,20})M)?(?:(\d{1,20})(?:[.,](\d+))?S)?)?",
    re.ASCII,
)
_FRACTION = re.compile(r"(?<=:\d\d)[.,](\d+)", re.ASCII)


def write_duration(span: timedelta) -> str:
    """In ISO 8601, such as P1DT2H30M or -PT0.5S."""
    microseconds = (span.days * 86400 + span.seconds) * 10**6 + span.microseconds
    seconds, fraction = divmod(abs(microseconds), 10**6)
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    clock = (f"{hours}H" if hours else "") + (f"{minutes}M" if minutes else "")
    if seconds or fraction or not microseconds:
        clock += f"{seconds}.{fraction:06}".rstrip("0").rstrip(".") + "S"
    sign = "-" if microseconds < 0 else ""
    return f"{sign}P{f'{days}D' if days else ''}{'T' if clock else ''}{clock}"


def read_nanoseconds(text: str) -> int:
    """Of a duration."""
    match = _DURATION.fullmatch(text)
    if not match:
        raise ValueError("a duration is spelled like P1DT2H30M4.5S, with no years or months")
    weeks, days, hours, minutes, seconds = (int(part or 0) for part in match.groups()[1:6])
    seconds += 60 * (minutes + 60 * (hours + 24 * (days + 7 * weeks)))
    nanoseconds = seconds * 10**9 + int((match[7] or "")[:9].ljust(9, "0"))
    return -nanoseconds if match[1] == "-" else nanoseconds


def read_duration(text: str) -> timedelta:
    nanoseconds = read_nanoseconds(text)
    microseconds = abs(nanoseconds) // 1000
    try:
        return timedelta(microseconds=-microseconds if nanoseconds < 0 else microseconds)
    except OverflowError:
        raise ValueError("a duration is longer than a timedelta can be") from None


def _six_digits(fraction: str) -> str:
    return fraction[:6].ljust(6, "0")


def _as_python_writes(text: str) -> str:
    """Before Python 3.11, fromisoformat reads only what isoformat writes."""
    text = _FRACTION.sub(lambda match: "." + _six_digits(match[1]), text)
    return text[:-1] + "+00:00" if text.endswith(("Z", "z")) else text


def read_datetime(text: str) -> datetime:
    return datetime.fromisoformat(_as_python_writes(text))


def read_time(text: str) -> time:
    return time.fromisoformat(_as_python_writes(text))


def read_uuid(text: str) -> UUID:
    from uuid import UUID

    return UUID(text)


def read_decimal(text: str) -> Decimal:
    import decimal

    # Under the thread's own context, bad text might quietly become NaN.
    try:
        return decimal.Decimal(text, decimal.Context(traps=[decimal.InvalidOperation]))
    except decimal.InvalidOperation:
        raise ValueError("a decimal is spelled like 12.50") from None
