"""Carry to workers the settings that well-known libraries keep for a whole process.

Each is read at the first task, as calls that a worker makes once it has imported that library.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .inheritance_loans import Claim, lend

Calls = Iterator[tuple[Any, ...]]  # each is a function, and its arguments

_CSV_FIELD_BYTES = 128 << 10
_FIRST_FILTERS = [
    ("default", None, "DeprecationWarning"),
    *(("ignore", None, f"{n}Warning") for n in ("Deprecation", "PendingDeprecation", "Import")),
    ("ignore", None, "ResourceWarning"),
]


def read(loans: list[object]) -> dict[str, bytes]:
    """By the module whose import is the time for them. `loans` must outlive the workers."""
    readers = _READERS.copy()
    readers.insert(0, ("sys", "sys", functools.partial(_streams, loans)))
    calls: dict[str, list[tuple[Any, ...]]] = {}
    for source, trigger, reader in readers:
        # A version that keeps them elsewhere is left with its defaults.
        with contextlib.suppress(Exception):
            if source in sys.modules and (found := list(reader(sys.modules[source]))):
                pickle.dumps(found)
                calls.setdefault(trigger, []).extend(found)
    return {trigger: pickle.dumps(each) for trigger, each in calls.items()}


def _streams(loans: list[object], module: Any) -> Calls:
    for number, name in enumerate(("stdout", "stderr"), 1):
        stream = getattr(sys, name)
        if type(stream) is io.TextIOWrapper and not stream.closed:
            with contextlib.suppress(io.UnsupportedOperation):  # it writes to memory
                if stream.fileno() != number:
                    claim = lend(stream.fileno(), stream, loans)
                    yield _redirect, name, claim, stream.encoding, stream.errors


def _redirect(name: str, claim: Claim, encoding: str, errors: str) -> None:
    setattr(sys, name, open(claim.detach(), "w", 1, encoding, errors, closefd=False))


def _warnings(warnings: Any) -> Calls:
    if [(each[0], each[1], each[2].__name__) for each in warnings.filters] != _FIRST_FILTERS:
        filters = [
            (action, _spell(text), (kind.__module__, kind.__qualname__), _spell(module), line)
            for action, text, kind, module, line in warnings.filters
        ]
        yield _filter_warnings, filters


def _spell(pattern: Any) -> Any:
    return (pattern.pattern, pattern.flags) if hasattr(pattern, "pattern") else pattern


class _Pattern:
    """Compiled only if there is a warning to match, since `re` is slow to import."""

    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self.flags = pattern, flags

    def match(self, text: str) -> object:
        import re

        return re.match(self.pattern, text, self.flags)


class _Category(type):
    """Stands for a class of warnings without importing its library."""

    is_error: bool

    def __subclasscheck__(cls, kind: type) -> bool:
        name = (cls.__module__, cls.__qualname__)
        if not any((base.__module__, base.__qualname__) == name for base in kind.__mro__):
            return False
        return not (cls.is_error and _is_importing())


def _is_importing() -> bool:
    """The owner may have imported that module before it made errors of its warnings."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "_find_and_load":
        frame = frame.f_back
    return frame is not None


def _filter_warnings(filters: list[Any]) -> None:
    import warnings

    warnings.resetwarnings()
    for action, text, (home, name), module, line in filters:
        names = {"__module__": home, "__qualname__": name, "is_error": action == "error"}
        is_plain = home == "builtins" and action != "error"
        kind = vars(sys.modules[home])[name] if is_plain else _Category(name, (Warning,), names)
        text, module = (_Pattern(*each) if type(each) is tuple else each for each in (text, module))
        warnings.filters.append((action, text, kind, module, line))  # type: ignore[attr-defined]


def _integers(module: Any) -> Calls:
    if sys.get_int_max_str_digits() != sys.int_info.default_max_str_digits:
        yield sys.set_int_max_str_digits, sys.get_int_max_str_digits()


def _locale(locale: Any) -> Calls:
    now = locale.setlocale(locale.LC_ALL)
    if any(not part.endswith("=C") and "CTYPE" not in part for part in now.split(";")):
        yield locale.setlocale, locale.LC_ALL, now


def _csv(csv: Any) -> Calls:
    if csv.field_size_limit() != _CSV_FIELD_BYTES:
        yield csv.field_size_limit, csv.field_size_limit()


def _decimal(decimal: Any) -> Calls:
    yield decimal.setcontext, decimal.getcontext()


def _socket(socket: Any) -> Calls:
    if socket.getdefaulttimeout() is not None:
        yield socket.setdefaulttimeout, socket.getdefaulttimeout()


def _tempfile(tempfile: Any) -> Calls:
    if tempfile.tempdir:
        yield _assign, "tempfile", "tempdir", tempfile.tempdir


def _assign(module: str, name: str, value: object) -> None:
    setattr(sys.modules[module], name, value)


def _numpy(numpy: Any) -> Calls:
    printing = {name: each for name, each in numpy.get_printoptions().items() if each is not None}
    printing.pop("formatter", None)
    yield (functools.partial(numpy.seterr, **numpy.geterr()),)
    yield (functools.partial(numpy.set_printoptions, **printing),)


def _numpy_seed(random: Any) -> Calls:
    if random.get_bit_generator().seed_seq is None:  # `seed` has been given a number
        yield _seed_numpy, random.get_state()


def _seed_numpy(state: Any) -> None:
    """The first worker goes on as the owner would. After a fork all would draw the same numbers."""
    from . import depot

    random = sys.modules["numpy.random"]
    random.set_state(state)
    if number := depot.ask("count")[0]:
        random.seed([*random.randint(1 << 32, size=8), number])


def _pandas(pandas: Any) -> Calls:
    config = sys.modules["pandas._config.config"]
    for name, option in config._registered_options.items():
        value = functools.reduce(dict.__getitem__, name.split("."), config._global_config)
        if isinstance(value, (type(None), int, float, str)) and value != option.defval:
            yield pandas.set_option, name, value


def _sklearn(sklearn: Any) -> Calls:
    yield (functools.partial(sklearn.set_config, **sklearn.get_config()),)


def _matplotlib(matplotlib: Any) -> Calls:
    first = dict(dict.items(matplotlib.rcParamsOrig))
    now = dict.items(matplotlib.rcParams)  # its own methods would choose a backend
    yield _style, {name: each for name, each in now if repr(each) != repr(first.get(name))}


def _style(changes: dict[str, Any]) -> None:
    dict.update(sys.modules["matplotlib"].rcParams, changes)


def _django(apps: Any) -> Calls:
    """With the settings as they are now: a test runner has put its own database in them."""
    if apps.apps.ready:
        settings = sys.modules["django.conf"].settings
        pickles = {}
        for name in filter(str.isupper, dir(settings)):
            with contextlib.suppress(Exception):
                if settings.is_overridden(name):
                    pickles[name] = pickle.dumps(getattr(settings, name))
        yield _set_up_django, pickles


def _set_up_django(pickles: dict[str, bytes]) -> None:
    django: Any = __import__("django.conf")
    settings = django.conf.settings
    if "DJANGO_SETTINGS_MODULE" not in os.environ:
        settings.configure()
    for name, data in pickles.items():
        with contextlib.suppress(Exception):  # such as a model, which cannot be imported yet
            setattr(settings, name, pickle.loads(data))
    django.setup()


# The module that is read, and the one that a worker waits for. It has `sys` from the start.
_READERS: list[tuple[str, str, Callable[[Any], Calls]]] = [
    ("sys", "sys", _integers),
    ("warnings", "sys", _warnings),
    ("_locale", "sys", _locale),
    ("_csv", "_csv", _csv),
    ("decimal", "decimal", _decimal),
    ("_socket", "sys", _socket),
    ("tempfile", "tempfile", _tempfile),
    ("numpy", "numpy", _numpy),
    ("numpy.random", "numpy.random", _numpy_seed),
    ("pandas", "pandas", _pandas),
    ("sklearn", "sklearn", _sklearn),
    ("matplotlib", "matplotlib", _matplotlib),
    ("django.apps", "sys", _django),
]
