"""Make each request's contextvars.Context from the one that the boot left."""

from __future__ import annotations

import contextlib
import sys
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

from . import current


@dataclass
class _Base:
    """The boot's context with a set of Django's cache clients, and the last request to use it."""

    context: Context
    request: int


class Contexts:
    """The extension makes one when the boot is over, and reads its public attributes."""

    caches_module = "django.core.cache"

    def __init__(self) -> None:
        self._boot = copy_context()
        self._mutable = [each for each in self._boot if _changes_in_place(each, self._boot[each])]
        self._bases: list[_Base] = []
        self.run = Context.run
        self.new_empty = None if self._boot else Context
        self.copy_boot = None if self._mutable else self._boot.copy

    def begin(self, request: int) -> Context:
        caches = getattr(sys.modules.get(self.caches_module), "caches", None)
        if caches is None or not sys.modules["django.conf"].settings.configured:
            return self._copy(self._boot)
        return self._copy(self._lend(request, caches))

    def _copy(self, original: Context) -> Context:
        context = original.copy()
        for variable in self._mutable:
            context.run(variable.set, original[variable].copy())
        return context

    def _lend(self, request: int, caches: Any) -> Context:
        """Django keeps its cache clients in the context, so each request would connect anew.
        They are not all safe to share, so requests that overlap get different ones. Its database
        connections need none of this: they belong to the thread that runs the query."""
        for base in self._bases:
            if base.request not in current.tasks:
                base.request = request
                return base.context
        context = self._copy(self._boot)
        for alias in caches:
            with contextlib.suppress(Exception):  # a request that uses it meets the error again
                context.run(caches.__getitem__, alias)  # a client connects at its first use
        self._bases.append(_Base(context, request))
        return context


def _changes_in_place(variable: ContextVar[Any], value: object) -> bool:
    """Whether its library changes this value where others would set a new one."""
    if variable.name == "asgiref.local":  # before asgiref 3.9; Django's language is in one
        return isinstance(value, dict)
    decimal = sys.modules.get("decimal")
    return isinstance(value, getattr(decimal, "Context", ()))
