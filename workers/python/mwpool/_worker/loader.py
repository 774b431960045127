"""Import the code that `python` names, and find the App in it."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from types import ModuleType

from .._app import App


class LoadError(Exception):
    """A mistake whose message says all; a traceback would add nothing."""


def load(target: str) -> App:
    """`target` is MODULE[:APP] or /path/FILE.py[:APP]."""
    source, colon, attribute = target.rpartition(":")
    if not colon or not attribute.isidentifier():
        source, attribute = target, ""
    module = _import_file(source) if os.sep in source else _import_module(source)
    app = _named_app(module, attribute) if attribute else _only_app(module)
    if app is None:
        app = _public_functions(module)
        if not app._methods:
            raise LoadError(f"{source} defines no public function and no mwpool.App")
    elif not app._methods:
        raise LoadError(f"the App in {source} has no methods; declare them with @app.method")
    return app


def _import_file(path: str) -> ModuleType:
    if not os.path.isfile(path):
        raise LoadError(f"cannot load {path}: there is no such file")
    folder, filename = os.path.split(path)
    name = os.path.splitext(filename)[0]
    sys.path.insert(0, folder)
    sys.argv[:] = [path]
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)  # a file called types.py must not displace Python's
    # From the source, not from cached bytecode, which could hide an edit.
    exec(loader.source_to_code(loader.get_data(path), path), module.__dict__)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    sys.argv[:] = [name]
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        where = f"in {os.getcwd()} or on the path of {sys.executable}"
        raise LoadError(f"cannot load {name}: there is no module {error.name} {where}") from None


def _named_app(module: ModuleType, attribute: str) -> App:
    if not hasattr(module, attribute):
        raise LoadError(f"{module.__name__} has nothing called {attribute}")
    app = getattr(module, attribute)
    if not isinstance(app, App):
        kind = type(app).__name__
        raise LoadError(f"{module.__name__}:{attribute} is of type {kind}, not an mwpool.App")
    return app


def _only_app(module: ModuleType) -> App | None:
    # Not isinstance, which would wake lazy proxies.
    apps = {name: value for name, value in vars(module).items() if issubclass(type(value), App)}
    if len(set(apps.values())) > 1 and "app" not in apps:
        names = ", ".join(apps)
        raise LoadError(f"{module.__name__} has several Apps ({names}); name one after a colon")
    app: App | None = apps.get("app") or next(iter(apps.values()), None)
    return app


def _public_functions(module: ModuleType) -> App:
    app = App()
    exported = getattr(module, "__all__", None)
    for name, value in list(vars(module).items()):
        public = not name.startswith("_") if exported is None else name in exported
        if public and _is_function_of(module, value):
            app.method(f"{module.__name__}.{name}")(value)
    return app


def _is_function_of(module: ModuleType, value: object) -> bool:
    """Whether the module defines it, even if a decorator from elsewhere has wrapped it."""
    try:
        function = inspect.unwrap(value) if callable(value) else None
        return inspect.isfunction(function) and function.__module__ == module.__name__
    except Exception:  # a proxy, such as Flask's `request`, that refuses to be looked at
        return False
