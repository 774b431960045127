"""Import the code that `web` names, and find the application in it."""

from __future__ import annotations

import ast
import os
import sys
from types import ModuleType
from typing import Any, NamedTuple

from .._app import App
from .._worker import loader, sources
from .._worker.loader import LoadError

_USUAL_NAMES = ("application", "app")
_USUAL_FACTORIES = ("create_app", "make_app")


class _Name(NamedTuple):
    """What follows the colon."""

    attributes: list[str]
    arguments: tuple[list[Any], dict[str, Any]] | None  # of a factory


def source_of(target: str) -> str:
    """The module's name, or the file's whole path."""
    return _split(target)[0]


def _split(target: str) -> tuple[str, str]:
    """A path may have a colon in it, and so may a factory's arguments."""
    source, colon, name = target.partition(":")
    if os.sep in source and not source.endswith(".py") and ".py:" in f"{target}:":
        source, _, name = f"{target}:".partition(".py:")
        source, name = f"{source}.py", name.removesuffix(":")
    elif colon and not name:
        raise LoadError(f"cannot load {target}: the application's name must follow the colon")
    is_file = os.sep in source or (source.endswith(".py") and not os.path.isdir(source[:-3]))
    return os.path.abspath(source) if is_file else source, name


def load(target: str) -> Any:
    source, text = _split(target)
    name = _parse(target, text) if text else None  # before the import, which may be slow
    module = _import_file(source) if os.sep in source else _import_module(source)
    name = name or _Name([_usual_name(module)], None)
    application = _follow(module, name.attributes)
    what = f"{module.__name__}:{'.'.join(name.attributes)}"
    if name.arguments is not None:
        if not callable(application):
            raise LoadError(f"{what} is of type {type(application).__name__}, and cannot be called")
        application = _make(what, application, *name.arguments)
        what = f"what {what}() returned"
    if isinstance(application, App):
        raise LoadError(f"{what} is an mwpool.App, not a web application; use `mwpool serve`")
    if not callable(application):
        kind = "None" if application is None else f"of type {type(application).__name__}"
        raise LoadError(f"{what} is {kind}, not a WSGI or an ASGI application")
    return application


def _parse(target: str, text: str) -> _Name:
    try:
        expression = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        expression = None
    call = expression if isinstance(expression, ast.Call) else None
    attributes = ast.unparse(call.func if call else expression).split(".") if expression else [""]
    if not all(each.isidentifier() for each in attributes):
        raise LoadError(
            f"cannot load {target}: after the colon comes a name such as app,"
            " or a call such as create_app()"
        )
    return _Name(attributes, None if call is None else _literal_arguments(target, call))


def _literal_arguments(target: str, call: ast.Call) -> tuple[list[Any], dict[str, Any]]:
    try:
        keywords = {each.arg: ast.literal_eval(each.value) for each in call.keywords if each.arg}
        if len(keywords) == len(call.keywords):
            return [ast.literal_eval(each) for each in call.args], keywords
    except (TypeError, ValueError):
        pass
    raise LoadError(
        f"cannot load {target}: a factory's arguments must be literals, such as 'production' or 3"
    )


def _import_module(name: str) -> ModuleType:
    if not all(name.split(".")):
        raise LoadError(f'cannot load "{name}": that is no name of a module')
    return loader.import_module(name)


def _import_file(path: str) -> ModuleType:
    """A file of a package is imported as that, or shop/celery.py would hide the library."""
    root, name = loader.place_in_package(path)
    if "." not in name or not sources.has(path):
        sys.path.insert(0, sources.directory())
        return loader.import_file(path)
    if root != sources.directory():
        sys.path.insert(0, root)
    return loader.import_module(name.removesuffix(".__init__"))


def _usual_name(module: ModuleType) -> str:
    """In a package, one of these names may be only that of a module."""
    found = [name for name in _USUAL_NAMES if hasattr(module, name)]
    found.sort(key=lambda name: isinstance(getattr(module, name), ModuleType))
    if not found:
        raise LoadError(f"{module.__name__} has nothing called application or app{_hint(module)}")
    return found[0]


def _hint(module: ModuleType) -> str:
    for name in (*_USUAL_NAMES, *_USUAL_FACTORIES):
        if callable(getattr(module, name, None)):
            call = "()" if name in _USUAL_FACTORIES else ""
            return f"; did you mean '{module.__name__}:{name}{call}'?"
    for name in ("wsgi", "asgi"):
        if any(sources.has(f"{folder}/{name}.py") for folder in getattr(module, "__path__", ())):
            return f"; did you mean {module.__name__}.{name}?"
    return f"; name the application after a colon, as in {module.__name__}:NAME"


def _follow(module: ModuleType, attributes: list[str]) -> Any:
    found: Any = module
    for count, attribute in enumerate(attributes):
        try:
            found = getattr(found, attribute)
        except AttributeError:
            owner = f"{module.__name__}:{'.'.join(attributes[:count])}".removesuffix(":")
            hint = "" if count else _hint(module)
            raise LoadError(f"{owner} has nothing called {attribute}{hint}") from None
    return found


def _make(what: str, factory: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
    try:
        return factory(*args, **keywords)
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise  # from inside the factory
        raise LoadError(f"cannot call {what}: {error}") from None
