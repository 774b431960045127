"""Serve a batch: gather its members' arguments into one list, and give each its own result."""

from __future__ import annotations

import contextlib
import inspect
import typing
from collections.abc import Callable
from typing import Any

from .._codec import loaded
from . import _native, failures
from .annotations import convert_argument
from .checks import check_for
from .converters import item_converter
from .failures import Unsendable, WrongArguments, signature_mismatch
from .hints import namespace_of, resolve, signature_of

Function = Callable[..., Any]


class _Batch:
    """Its members that fit. No result goes out before `answer`, since an `around` may yet fail."""

    def __init__(self, request: int, convert: Callable[[Any], Any]) -> None:
        everyone = _native.members(request)
        self._size = len(everyone)
        self._members: list[int] = []
        self.arguments: list[Any] = []
        for member in filter(None, everyone):
            self._admit(member, convert)
        # Each is a function of the extension's and what to give it. These stand if an `around`
        # swallows the handler's exception.
        self._outcomes: list[tuple[Function, Any]] = [(_native.answer, None)] * len(self._members)

    def _admit(self, member: int, convert: Callable[[Any], Any]) -> None:
        try:
            (argument,), _ = _native.arguments(member)
            self.arguments.append(convert(argument))
        except WrongArguments as error:
            _native.raised(member, error)
        except Exception as error:
            failures.undecodable(member, error)
        else:
            self._members.append(member)

    def settle(self, results: Any) -> None:
        if isinstance(results, loaded("numpy", "ndarray")) and results.ndim > 0:
            results = list(results)
        wanted = f"a batch of {len(self._members)} needs a list of as many results"
        if not isinstance(results, (list, tuple)):
            raise Unsendable(f"{wanted}, but the handler returned {type(results).__name__}")
        if len(results) != len(self._members):
            raise Unsendable(f"{wanted}, but the handler returned {len(results)}")
        self._outcomes = list(map(_outcome, self._members, results))

    def answer(self) -> list[None]:
        """Returns the batch's own result, which only has a place for each member."""
        for member, (give, outcome) in zip(self._members, self._outcomes):
            give(member, outcome)
        return [None] * self._size


def _outcome(member: int, result: Any) -> tuple[Function, Any]:
    if isinstance(result, BaseException):
        return _native.raised, result
    try:
        return _native.answer, _native.encode_result(member, result)
    except Exception as error:
        return _native.unencodable, error


def serving(function: Function, is_async: bool, wrap: Callable[[Function], Function]) -> Function:
    """What takes a batch's handle. `wrap` adds the `around`s."""
    convert = _member_converter(function)

    def run(batch: _Batch) -> None:
        batch.settle(function(batch.arguments))

    async def run_async(batch: _Batch) -> None:
        results = function(batch.arguments)
        batch.settle(await results if inspect.isawaitable(results) else results)

    wrapped = wrap(run_async if is_async else run)

    def serve(request: int) -> list[None]:
        batch = _Batch(request, convert)
        if batch.arguments:
            wrapped(batch)
        return batch.answer()

    async def serve_async(request: int) -> list[None]:
        batch = _Batch(request, convert)
        if batch.arguments:
            await wrapped(batch)
        return batch.answer()

    return serve_async if is_async else serve


def find_problem(function: Function) -> str | None:
    """Why it cannot take a list, if it cannot."""
    if why := signature_mismatch(signature_of(function, follow_wrapped=False), ([],), {}):
        return f"it must take one list, but then {why}"
    name, hint = _parameter(function)
    kind = typing.get_origin(hint) or hint
    with contextlib.suppress(TypeError):  # it is no class, or one that cannot be asked
        if kind is not Any and not issubclass(list, kind):
            return f'it would be given a list, but "{name}" is annotated as {kind.__name__}'
    return None


def _parameter(function: Function) -> tuple[str, Any]:
    """The name and type of the one that gets the list."""
    signature = signature_of(function, follow_wrapped=True, evaluated=True)
    if signature is None or signature_mismatch(signature, ([],), {}):  # a decorator adds some
        return "", Any
    name, parameter = next(iter(signature.parameters.items()))
    if parameter.annotation is parameter.empty:
        return name, Any
    return name, resolve(parameter.annotation, namespace_of(function))


def _member_converter(function: Function) -> Callable[[Any], Any]:
    """Unlike a lone call's, the argument is checked too: it could fail the other callers."""
    _, hint = _parameter(function)
    if not typing.get_args(hint):
        return lambda value: value
    item, namespace = typing.get_args(hint)[0], namespace_of(function)
    check, convert = check_for(item, namespace), item_converter(item, namespace)

    def fit(value: Any) -> Any:
        if why := check(value):
            raise TypeError(why)
        return convert(value)

    return lambda value: convert_argument(None, fit, value)
