"""Import the code that `python` names, and find the App in it."""

from __future__ import annotations

import contextlib
import importlib
import importlib.machinery
import importlib.util
import inspect
import os
import sys
from types import ModuleType

from .._app import App
from . import snapshot, sources


class LoadError(Exception):
    """A mistake whose message says all; a traceback would add nothing."""


def source_of(target: str) -> str:
    return _split(target)[0]


def take_snapshot(source: str, fd: int, is_site: bool) -> None:
    """Of the code's folder, and of whatever else is on the path without being installed."""
    entries = (entry for entry in sys.path if not snapshot.is_standard(entry))
    real_paths = {entry: os.path.realpath(entry) for entry in entries if os.path.isdir(entry)}
    is_file = os.sep in source
    roots = {os.path.dirname(source): True} if is_file else _folders_of(source.partition(".")[0])
    if is_file and is_site:
        roots = {os.getcwd(): False, place_in_package(source)[0]: True, **roots}
    roots.update((path, True) for path in real_paths.values() if not snapshot.is_installed(path))
    try:
        snapshot.write(
            fd, roots, source if os.path.isfile(source) and is_file else None, real_paths
        )
    except snapshot.TooLarge as error:
        raise LoadError(f"cannot load {source}: {error}") from None


def place_in_package(path: str) -> tuple[str, str]:
    """The folder from which an import would find the file, and by what name."""
    folder, name = os.path.split(os.path.splitext(path)[0])
    while os.path.basename(folder).isidentifier() and snapshot.is_package(folder):
        folder, name = os.path.dirname(folder), f"{os.path.basename(folder)}.{name}"
    return folder, name


def _folders_of(module: str) -> dict[str, bool]:
    """The working directory, which is searched only if the module is there; and where it is."""
    here = os.getcwd()
    if not module or importlib.machinery.PathFinder.find_spec(module, [here]):
        return {here: True}
    spec = None if module in sys.modules else importlib.util.find_spec(module)
    if spec is None or not spec.origin or not spec.has_location:
        return {here: False}
    folder = os.path.dirname(spec.origin)
    return {here: False} if snapshot.is_installed(folder) else {here: False, folder: True}


def _split(target: str) -> tuple[str, str]:
    """`target` is MODULE[:APP] or /path/FILE.py[:APP]."""
    source, colon, attribute = target.rpartition(":")
    return (source, attribute) if colon and attribute.isidentifier() else (target, "")


def load(target: str) -> App:
    source, attribute = _split(target)
    module = import_file(source) if os.sep in source else import_module(source)
    app = _named_app(module, attribute) if attribute else _only_app(module)
    if app is None:
        app = _public_functions(module)
        if not app._methods:
            raise LoadError(f"{source} defines no public function and no mwpool.App")
    elif not app._methods:
        raise LoadError(f"the App in {source} has no methods; declare them with @app.method")
    return app


def import_file(path: str) -> ModuleType:
    folder, filename = os.path.split(path)
    name = os.path.splitext(filename)[0]
    if not sources.has(path):
        why = "it cannot be read" if os.path.exists(path) else "there is no such file"
        raise LoadError(f"cannot load {path}: {why}{_near_miss(folder, name)}")
    sys.path.insert(0, folder)
    sys.argv[:] = [path]
    loader = importlib.machinery.SourceFileLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)  # a file called types.py must not displace Python's
    loader.exec_module(module)
    return module


def import_module(name: str) -> ModuleType:
    here = sources.directory()
    sys.path.insert(0, here)
    sys.argv[:] = [name]
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        where = f"in {here} or on the path of {sys.executable}"
        why = f"there is no module {error.name} {where}{_near_miss(here, error.name or '')}"
        raise LoadError(f"cannot load {name}: {why}") from None


def _near_miss(folder: str, module: str) -> str:
    """A file that a system which ignores the case of letters would have taken for the module."""
    wanted = f"{module}.py"
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if name != wanted and name.lower() == wanted.lower():
                return f"; there is {name}, but the case of letters counts: rename it {wanted}"
    return ""


def hint_for(error: BaseException) -> str:
    """For an import that failed further in."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return _near_miss(sys.path[0], error.name)
    return ""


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
