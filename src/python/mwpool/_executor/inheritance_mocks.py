"""Pickle the mocks of unittest, with which a test may have patched what its tasks call.

Each has a class of its own, and to read that class through would make further mocks without end.
"""

from __future__ import annotations

from typing import Any

_RECORDS = ("call_args", "call_args_list", "mock_calls", "await_args", "await_args_list")
_UNSENT = frozenset(["method_calls", *(f"_mock_{name}" for name in _RECORDS)])


def reduce(value: Any) -> Any:
    """It answers as the owner's does. Its calls are recorded only in the worker."""
    kind = type(value)
    state = {name: each for name, each in vars(value).items() if name not in _UNSENT}
    methods = {
        name: each
        for name, each in vars(kind).items()
        if name not in ("__module__", "__doc__") and type(each).__name__ != "MagicProxy"
    }
    return kind.__bases__[-1], (), (state, methods), None, None, _fill


def _fill(value: Any, parts: tuple[dict[str, Any], dict[str, Any]]) -> None:
    vars(value).update(parts[0])
    for name, method in parts[1].items():
        setattr(type(value), name, method)
