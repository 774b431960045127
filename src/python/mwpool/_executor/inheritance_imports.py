"""Amend modules as a worker imports them, so that one which never does pays nothing."""

from __future__ import annotations

import _thread
import contextlib
import functools
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .namespace import Namespace
from .terms import Terms

if TYPE_CHECKING:
    from .inheritance_restore import Restorer, Survey

Amendment = Callable[[ModuleType], None]


class _Thread(_thread._local):
    pending: Survey | None = None  # while it imports


class Amender:
    """A finder for sys.meta_path, which finds by way of the others."""

    def __init__(self, terms: Terms, namespace: Namespace) -> None:
        self._terms = terms
        self._namespace = namespace
        self._amendments: dict[str, list[Amendment]] = {}
        self._thread = _Thread()
        self._started = time.time()
        self._lists: list[list[object]] = []
        for name, calls in terms.library_settings.items():
            self.add(name, functools.partial(_make_calls, calls))
        for name in terms.restored_modules:
            self.add(name, functools.partial(self._restore, name))

    def add(self, name: str, amendment: Amendment) -> None:
        self._amendments.setdefault(name, []).append(amendment)

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        if self._terms.own_modules:
            atexit: Any = __import__("atexit")
            atexit.register = functools.partial(self._register, atexit.register)
        with self.importing():
            for name in sorted(self._amendments.keys() & sys.modules.keys()):
                self._amend(name)

    def _register(self, register: Any, hook: Any, /, *args: Any, **keywords: Any) -> Any:
        """A module that has seen the owner's values as it was imported may have made its exit hook
        of them, to remove the owner's files. That is not run, as it would not be after a fork."""
        if self._thread.pending is not None:
            is_own = sys._getframe(1).f_globals.get("__name__") in self._terms.own_modules
            if is_own and not self._restorer.changes.are_numbers:
                return hook
        return register(hook, *args, **keywords)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self._amendments:
            return None
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        specs = (each.find_spec(name, path, target) for each in others)
        spec: Any = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader, functools.partial(self._execute, name))
        return spec

    def _execute(self, name: str, loader: Any, module: ModuleType) -> None:
        with self.importing() if name in self._terms.restored_modules else contextlib.nullcontext():
            # The owner's lists already hold whatever a module adds to them as it is imported.
            sizes = [(each, len(each)) for each in self._lists]
            self._run(name, loader, module)
            for each, size in sizes:
                del each[size:]
            self._amend(name)

    def _run(self, name: str, loader: Any, module: ModuleType) -> None:
        """The owner did import it, but before its state came about: a registry that already holds
        the module's entries may refuse them."""
        if name not in self._terms.own_modules:
            loader.exec_module(module)
            return
        changes = self._restorer.changes
        with changes.undone(changes.scratch):
            try:
                loader.exec_module(module)
            except Exception as error:
                if isinstance(error, OSError) or not (registries := changes.behind(error)):
                    raise
                with changes.undone(registries):
                    loader.exec_module(module)

    def _amend(self, name: str) -> None:
        if name in sys.modules:
            for amendment in self._amendments.pop(name, ()):
                amendment(sys.modules[name])

    @functools.cached_property
    def _restorer(self) -> Restorer:
        from .inheritance_restore import Restorer

        restorer = Restorer(self._namespace, self._terms, self._started)
        self._lists = restorer.lists
        return restorer

    def _restore(self, name: str, module: ModuleType) -> None:
        assert self._thread.pending is not None
        self._thread.pending.update(self._restorer.begin(name))

    @contextlib.contextmanager
    def importing(self) -> Iterator[None]:
        """The modules that are imported within the outermost are restored at its end."""
        thread = self._thread
        if thread.pending is not None:
            yield
            return
        thread.pending = {}
        try:
            yield
        finally:
            try:
                while survey := thread.pending:  # what it loads may import more
                    thread.pending = {}
                    self._restorer.finish(survey)
            finally:
                thread.pending = None


class _Loader:
    """Leaves no trace in the module that it loads."""

    def __init__(self, loader: Any, execute: Callable[[Any, ModuleType], None]) -> None:
        self._loader = loader
        self._execute = execute

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._execute(self._loader, module)


def _make_calls(calls: bytes, module: ModuleType) -> None:
    for function, *args in pickle.loads(calls):
        function(*args)
