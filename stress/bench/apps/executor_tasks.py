"""The importable tasks of the suite `executor`."""

from typing import Any


def increment(number: int) -> int:
    return number + 1


def read(array: Any) -> tuple[Any, float]:
    return array, float(array.sum())


def write(array: Any) -> tuple[Any, float]:
    array += 1
    return array, float(array.sum())
