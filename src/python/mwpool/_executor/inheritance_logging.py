"""Let what tasks log reach the handlers that the owner has set up.

A worker does not run the script that set them up, and so would drop those records in silence.
"""

from __future__ import annotations

import contextlib
import logging
import marshal
from typing import Any, Optional

from . import depot
from .parcel import draft_plainly

# A logger's name and level, whether it propagates, and the lowest level of its handlers, if any.
Setting = tuple[str, int, bool, Optional[int]]


def _writers_of(logger: logging.Logger) -> list[logging.Handler]:
    return [each for each in logger.handlers[:] if not isinstance(each, logging.NullHandler)]


def describe() -> tuple[int, list[Setting]]:
    """In the owner. A logger of another class is left to the library that makes it."""
    manager = logging.root.manager
    named = [each for each in manager.loggerDict.copy().values() if type(each) is logging.Logger]
    settings = []
    for logger in (logging.root, *named):
        lowest = min((int(each.level) for each in _writers_of(logger)), default=None)
        if logger.level or not logger.propagate or lowest is not None:
            settings.append((str(logger.name), int(logger.level), bool(logger.propagate), lowest))
    return int(manager.disable), settings


def deliver(name: str, fields: dict[str, Any]) -> None:
    """In the owner."""
    record = logging.makeLogRecord(fields)
    record.levelname = logging.getLevelName(record.levelno)
    for handler in _writers_of(logging.getLogger(name)):
        if record.levelno >= handler.level:
            handler.handle(record)


def follow(disabled: int, settings: list[Setting]) -> None:
    """In a worker."""
    logging.disable(disabled)
    for name, level, propagates, lowest in settings:
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.propagate = propagates
        if lowest is not None:
            logger.addHandler(_Forwarder(logger, lowest))


class _Forwarder(logging.Handler):
    """Stands for the owner's handlers of one logger, unless the worker has given that its own:
    a module that adds one as it is imported has done so on both sides."""

    def __init__(self, logger: logging.Logger, level: int) -> None:
        super().__init__(level)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        from .inheritance_line import ask

        if _writers_of(self._logger) != [self]:
            return
        try:
            parcel = draft_plainly(_fields_of(record)).seal(depot.INLINE_BYTES_MAX)
            value, files = depot.enclose(parcel)
            ask("log", self._logger.name, value, files=files)
        except Exception:
            self.handleError(record)


def _fields_of(record: logging.LogRecord) -> dict[str, Any]:
    fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
    if record.exc_info and not record.exc_text:
        fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
    return {name: _plain(value) for name, value in fields.items()}


def _plain(value: Any) -> object:
    """What `extra` has added may be anything."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    with contextlib.suppress(ValueError):
        if type(value) in (list, tuple, dict, bytes):
            return marshal.loads(marshal.dumps(value))
    return str(value)
