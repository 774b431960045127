"""Declare a pool's methods and resources, and what wraps every request."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from ._codec import Hook
from ._limits import BATCH_MAX, batch_wait_us, count, milliseconds
from ._resource import Resource, close_all

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


@dataclass(frozen=True)
class Method:
    """A function and how to serve it. A limit of 0 is left to the pool's settings."""

    name: str
    function: Callable[..., Any]
    idempotent: bool = False
    max_in_flight: int = 0
    timeout_ms: int = 0
    stall_timeout_ms: int = 0
    kill_on_cancel_ms: int = 0
    batch: int = 0
    batch_wait_us: int = 0


class App:
    """The code that a pool serves. `encode` and `decode` extend the table of types."""

    def __init__(self, *, encode: Hook | None = None, decode: Hook | None = None) -> None:
        self._encode = encode
        self._decode = decode
        self._methods: dict[str, Method] = {}
        self._resources: list[Resource[Any]] = []
        self._arounds: list[Callable[[], Any]] = []

    @overload
    def method(self, name: F, /) -> F: ...

    @overload
    def method(
        self,
        name: str | None = None,
        *,
        timeout: float | None = None,
        idempotent: bool = False,
        stall_timeout: float | None = None,
        kill_on_cancel: float | None = None,
        max_in_flight: int | None = None,
        batch: int | None = None,
        batch_wait: float | None = None,
    ) -> Callable[[F], F]: ...

    def method(
        self,
        name: Any = None,
        *,
        timeout: float | None = None,
        idempotent: bool = False,
        stall_timeout: float | None = None,
        kill_on_cancel: float | None = None,
        max_in_flight: int | None = None,
        batch: int | None = None,
        batch_wait: float | None = None,
    ) -> Any:
        """Serve a function as `name`, or as MODULE.FUNCTION, and return it unchanged.

        A generator streams its items. With a `batch`, the function takes a list of up to so many
        callers' arguments, and returns a list of their results.

        Times are in seconds. The pool's settings override what is declared here.
        """
        if callable(name):
            return self.method()(name)
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a method's name is a string, not {name!r}")

        def declare(function: F) -> F:
            method = Method(
                f"{function.__module__}.{function.__name__}" if name is None else name,
                function,
                idempotent,
                count("max_in_flight", max_in_flight),
                milliseconds("timeout", timeout),
                milliseconds("stall_timeout", stall_timeout),
                milliseconds("kill_on_cancel", kill_on_cancel),
                count("batch", batch, BATCH_MAX),
                batch_wait_us(batch_wait),
            )
            if self._methods.setdefault(method.name, method) is not method:
                raise ValueError(f'the method "{method.name}" is declared twice')
            return function

        return declare

    @overload
    def resource(
        self, function: Callable[[], Iterator[T] | AsyncIterator[T] | Awaitable[T]], /
    ) -> Resource[T]: ...

    @overload
    def resource(self, function: Callable[[], T], /) -> Resource[T]: ...

    @overload
    def resource(self, *, shared: bool = False) -> Callable[[Callable[[], Any]], Resource[Any]]: ...

    def resource(self, function: Any = None, *, shared: bool = False) -> Any:
        """Declare something to open and close. Call what this returns to get the open value.

        The function yields the value and then closes it, or just returns it. Each worker opens its
        own; a `shared` one is opened once, before the fork.
        """

        def declare(opener: Callable[[], Any]) -> Resource[Any]:
            self._resources.append(Resource(opener, shared))
            return self._resources[-1]

        return declare if function is None else declare(function)

    def around(self, function: F) -> F:
        """Wrap every request in a generator that yields once. The first declared is outermost.

        The handler's exception is raised at the `yield`, as in contextlib.contextmanager.
        """
        if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
            raise TypeError(f"{function!r} must yield once, where the request is to run")
        self._arounds.append(function)
        return function

    def close(self) -> None:
        """Close the resources that were opened outside a pool, as by a unit test."""
        close_all(self._resources)
