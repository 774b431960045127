"""See the code's calls of a library's function, while it loads. An audit hook would see some of
them, but it cannot be removed, and would slow every id() and open() of the handlers."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any


class _Spy:
    """Passes for the function, since a module that the code imports may keep it for good."""

    def __init__(self, function: Any, note: Callable[..., object]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.note: Callable[..., object] | None = note

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if (note := self.note) is not None:
            with contextlib.suppress(TypeError, ValueError, OSError):  # for the function to raise
                note(*args, **keywords)
        return self.function(*args, **keywords)

    def __get__(self, instance: object, owner: object = None) -> Any:
        binds = instance is not None and inspect.isfunction(self.function)
        return MethodType(self, instance) if binds else self

    def __eq__(self, other: object) -> bool:  # as for `os.stat in os.supports_dir_fd`
        return bool(self.function == other)

    def __hash__(self) -> int:
        return hash(self.function)

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self.function]),)


@contextlib.contextmanager
def spy(owner: object, name: str, note: Callable[..., object]) -> Iterator[None]:
    """Within the block, `note` gets the arguments of each call first."""
    stand_in = _Spy(getattr(owner, name), note)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        stand_in.note = None
        if vars(owner).get(name) is stand_in:  # a library may have wrapped it in turn
            setattr(owner, name, stand_in.function)
