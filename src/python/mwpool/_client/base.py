"""What both clients share: options, checks on what users pass, and a driver per process."""

from __future__ import annotations

import copy
import math
import os
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

from .. import _codec as codec
from .._errors import Error
from .._event import Event
from .._typed import DEPTH_MAX, Buffer
from .calls import Call
from .engine import Engine
from .events import Inbox
from .settings import Settings, check_timeout, parse_endpoint, parse_keys, parse_nats_options
from .streams import Reader

_MIB = 1024 * 1024
_METHOD_MAX = 255
_TAG_MAX = 1024
_META_MAX = 4096
_CONTAINERS = (list, tuple, dict)
_RESERVED_PREFIX = "mwpool/"

Driver = TypeVar("Driver")
Self = TypeVar("Self", bound="BaseClient[Any]")


def check_name(what: str, text: str, limit: int = _TAG_MAX) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}")
    if not 0 < len(text.encode()) <= limit or "\0" in text:
        raise Error("bad_request", f"{what} must be 1 to {limit} bytes, with no NUL", False)
    return text


def _check_depth(params: object, depth_max: int) -> None:
    """The server would close the connection, and so fail the other calls on it too."""
    level: list[Any] = [params]
    for _ in range(depth_max):
        level = [
            item
            for each in level
            for item in (each.values() if isinstance(each, dict) else each)
            if isinstance(item, _CONTAINERS)
        ]
        if not level:
            return
    raise Error("too_large", f"the parameters nest more than {depth_max} deep", False)


def check_stream_owner(pid: int) -> None:
    if pid != os.getpid():
        raise Error("cancelled", "the stream was begun before a fork")


def take_event(engine: Engine, inbox: Inbox) -> Callable[[], Event]:
    """Take the next event now, or raise. What it returns decodes it, which needs no lock."""
    held = inbox.take()
    if held is None:
        raise engine.inboxes.silence(inbox)
    tag, data, missed = held
    return lambda: Event(tag, codec.unpack(data, engine.settings.decode), missed)


class _Handle(Generic[Driver]):
    """What a client and its `options` views have in common.

    A forked child gets a driver of its own. The parent's is never touched again there: its lock
    may be held, and its socket is the parent's.
    """

    def __init__(self, settings: Settings, make: Callable[[Engine], Driver], kind: str) -> None:
        self.settings = settings
        self.closed = False
        self.drivers: dict[int, Driver] = {}
        self._make = make
        self._kind = kind
        self._pid = os.getpid()

    def driver(self) -> Driver:
        if self.closed:
            raise Error("cancelled", "the client was closed", False)
        pid = os.getpid()
        return self.drivers.get(pid) or self.drivers.setdefault(
            pid, self._make(Engine(self.settings))
        )

    def close(self) -> Driver | None:
        """The driver that is left to be closed, if there is one."""
        was_closed, self.closed = self.closed, True
        return None if was_closed else self.drivers.get(os.getpid())

    def __del__(self, getpid: Callable[[], int] = os.getpid, warn: Any = warnings.warn) -> None:
        if not self.closed and (getpid() == self._pid or getpid() in self.drivers):
            name = self.settings.endpoint.name
            warn(f"unclosed mwpool.{self._kind} of {name}", ResourceWarning, source=self)


class BaseClient(Generic[Driver]):
    _make_driver: Callable[[Engine], Driver]

    def __init__(
        self,
        endpoint: str,
        *,
        timeout: float = 60.0,
        fail_fast: bool = False,
        encode: codec.Hook | None = None,
        decode: codec.Hook | None = None,
        curve_server_key: str | bytes | None = None,
        curve_secret_key: str | bytes | None = None,
        nats_options: Mapping[str, Any] | None = None,
        max_message: int = 64 * _MIB,
        max_pending: int = 65536,
        max_pending_size: int = 256 * _MIB,
        max_event_size: int = 16 * _MIB,
    ) -> None:
        """Does no I/O: the connection is made when first needed, and again whenever it is lost.

        `timeout` is each call's deadline in seconds, and the longest wait for a stream's next item.
        With `fail_fast`, a call does not wait for a server to appear, but raises `disconnected`,
        not started. `nats_options` are keywords for nats-py's `connect`, such as `user_credentials`
        or `tls`.
        """
        place = parse_endpoint(endpoint)
        self._timeout = check_timeout(timeout)
        self._has_own_timeout = False
        self._decode = decode
        self._meta: dict[str, str] = {}
        self._encoded_meta = b""
        self._job_options: dict[str, Any] = {}
        codec.pack(None)  # if msgpack is missing, say so now
        self._settings = Settings(
            place,
            self._timeout,
            fail_fast,
            parse_keys(place, curve_server_key, curve_secret_key),
            encode,
            decode,
            max_message,
            max_pending,
            max_pending_size,
            max_event_size,
            parse_nats_options(place, nats_options),
        )
        self._handle = _Handle(self._settings, self._make_driver, type(self).__name__)

    def __repr__(self) -> str:
        return f"<mwpool.{type(self).__name__} of {self.endpoint}>"

    @property
    def endpoint(self) -> str:
        return self._settings.endpoint.name

    def options(
        self: Self,
        *,
        timeout: float | None = None,
        meta: Mapping[str, str] | None = None,
        id: str | None = None,
        delay: float | None = None,
        retries: int | None = None,
        backoff: float | None = None,
    ) -> Self:
        """A view of this client, on the same connection, with another deadline or more meta.

        The rest are for `submit`: the job's id, the seconds before it may start, its further
        attempts after a handler's error, and the seconds before the first of those.
        """
        view = copy.copy(self)
        given = {"id": id, "retries": retries}
        for name, seconds in (("delay", delay), ("backoff", backoff)):
            if seconds is not None and not 0 <= seconds < math.inf:
                raise ValueError(f"{name} must be a number of seconds from 0 up, not {seconds}")
            given[f"{name}_ms"] = None if seconds is None else math.ceil(seconds * 1000)
        view._job_options = self._job_options | {k: v for k, v in given.items() if v is not None}
        if timeout is not None:
            view._timeout, view._has_own_timeout = check_timeout(timeout), True
        if meta:
            if not all(isinstance(text, str) for pair in meta.items() for text in pair):
                raise TypeError("the keys and values of meta must be strings")
            view._meta = {**self._meta, **meta}
            encoded = codec.pack(view._meta)
            if len(encoded) > _META_MAX:
                raise Error("too_large", f"meta may take at most {_META_MAX} bytes", False)
            view._encoded_meta = codec.pack("meta") + encoded
        return view

    def _prepare(
        self, method: str, args: tuple[Any, ...], keywords: dict[str, Any], answered: bool = True
    ) -> Call:
        check_name("a method's name", method, _METHOD_MAX)
        body = self._pack(method, args or keywords or (), DEPTH_MAX)
        kwargs = self._pack("kwargs", keywords, DEPTH_MAX - 1) if args and keywords else []
        return Call(body, time.monotonic() + self._timeout, self._encoded_meta, answered, kwargs)

    def _prepare_stream(
        self, method: str, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Reader:
        call = self._prepare(method, args, keywords)
        return Reader(call, self._settings, open_ended=not self._has_own_timeout)

    def _pack(self, name: str, arguments: object, depth_max: int) -> list[Buffer]:
        """The name and then the arguments, with nothing around them."""
        packing = codec.Packing(self._settings.encode)
        parts = packing.parts((name, arguments))
        if packing.made_containers:
            arguments = codec.outline(b"".join(parts))[1]
        if len(parts) > 1 or len(parts[0]) - len(name) > depth_max:
            _check_depth(arguments, depth_max)
        parts[0] = parts[0][1:]
        return parts

    def _submission(
        self, method: str, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Any, ...]:
        """The parameters of job.submit."""
        check_name("a method's name", method, _METHOD_MAX)
        if args and keywords:
            return method, args, {**self._job_options, "kwargs": keywords}
        return method, keywords or args, self._job_options

    def _prepare_fire(self, tag: str, data: Any) -> Call:
        # The server would refuse it too, but nobody hears the refusal of a notification.
        if check_name("a tag", tag).startswith(_RESERVED_PREFIX):
            raise Error("denied", f"only the pool fires tags under {_RESERVED_PREFIX}", False)
        return self._prepare("event.fire", (tag, data), {}, answered=False)


def event_deadline(timeout: float | None, default: float) -> float:
    """A timeout of 0 takes only what has already arrived."""
    seconds = default if timeout is None else timeout and check_timeout(timeout)
    return time.monotonic() + seconds
