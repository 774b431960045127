"""Bring an exception from a worker to the owner as its own class, whatever its __init__ takes."""

from __future__ import annotations

import copyreg
import pickle
from collections.abc import Callable
from types import MemberDescriptorType, TracebackType
from typing import Any

from .parcel import Draft

# Its traceback as text, and its pickle. They are apart so that the text arrives in any case.
Report = tuple[str, bytes]

_HEAP_TYPE = 1 << 9


def reduce(error: Any) -> Any:
    """Pickle's own way calls the class with `args`. Many classes take other arguments than they
    pass up, and so fail, or wrap their message a second time."""
    kind = type(error)
    base = _builtin_base(kind)
    if kind.__reduce__ is not base.__reduce__ or kind.__reduce_ex__ is not base.__reduce_ex__:
        return NotImplemented
    if kind is base or kind in copyreg.dispatch_table:
        return NotImplemented
    _, args, *state = error.__reduce__()
    return _rebuild, (kind, args), {**(state[0] if state else {}), **_slots_of(error)} or None


def _builtin_base(kind: type[BaseException]) -> Any:
    """The class whose layout, and so whose __new__, it has."""
    while kind.__flags__ & _HEAP_TYPE and kind.__module__ != "builtins":
        kind = kind.__base__  # type: ignore[assignment]
    return kind


def _slots_of(error: BaseException) -> dict[str, Any]:
    classes = (kind for kind in type(error).__mro__ if "__slots__" in vars(kind))
    members = (member for kind in classes for member in vars(kind).values())
    names = (each.__name__ for each in members if isinstance(each, MemberDescriptorType))
    return {name: getattr(error, name) for name in names if hasattr(error, name)}


def _rebuild(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    base = _builtin_base(kind)
    error: BaseException = base.__new__(kind, *args)
    base.__init__(error, *args)
    return error


class _Salvaged:
    """Pickles as the exception, with text in the place of each part of it that cannot cross."""

    def __init__(self, error: BaseException, dumps: Callable[[object], bytes]) -> None:
        self._error = error
        self._dumps = dumps

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**vars(self._error), **_slots_of(self._error)}
        args = _builtin_base(type(self._error)).__reduce__(self._error)[1]
        return (
            _rebuild,
            (type(self._error), tuple(map(self._salvage, args))),
            {name: self._salvage(value) for name, value in state.items()} or None,
        )

    def _salvage(self, value: object) -> object:
        try:
            self._dumps(value)
        except Exception:
            return repr(value)
        return value


def report(error: BaseException, draft: Callable[[object], Draft]) -> Report:
    """In the worker."""
    import traceback

    def dumps(value: object) -> bytes:
        return pickle.dumps(draft(value).flatten())

    text = "".join(traceback.format_exception(type(error), error, _frames_of(error)))
    for candidate in (error, _Salvaged(error, dumps)):
        try:
            return text, dumps(candidate)
        except BaseException as refusal:
            why = f"the task raised {type(error).__name__}, which cannot be pickled: {refusal!r}"
    return text, dumps(pickle.PicklingError(why))


def _frames_of(error: BaseException) -> TracebackType | None:
    """Less the frames of ours that lead to users' code."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return frames or error.__traceback__


def revive(report: Report) -> BaseException:
    """In the owner. The cause is the standard executor's own class, which debuggers know."""
    from concurrent.futures.process import _RemoteTraceback

    text, packed = report
    error: BaseException
    try:
        data, buffers = pickle.loads(packed)
        error = pickle.loads(data, buffers=buffers)
        if not isinstance(error, BaseException):
            raise TypeError(f"it became a {type(error).__name__}")
    except BaseException as refusal:
        error = pickle.UnpicklingError(f"the task's exception cannot be unpickled: {refusal!r}")
    cause = _RemoteTraceback(f'\n"""\n{text}"""')  # type: ignore[arg-type]
    BaseException.__setattr__(error, "__cause__", cause)  # its own class may be frozen
    return error
