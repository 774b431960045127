"""What a client is opened with, checked once."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._codec import Hook
from .transport import CurveKeys, import_nats, import_zmq

_PATH_MAX = 107
_TIMEOUT_MAX = 365 * 86400.0
_FORMS = (
    "unix:PATH, tcp://HOST:PORT, zmq+ipc://PATH, zmq+tcp://HOST:PORT and nats://HOST:PORT/PREFIX"
)
_PREFIX = re.compile(r"[\w-]+(\.[\w-]+)*", re.ASCII)
_HOST_AND_PORT = re.compile(r"(?:\[([^\]\s]+)\]|([^:/\[\]\s]+)):([0-9]{1,5})")
_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


@dataclass(frozen=True)
class Endpoint:
    name: str
    zeromq: bool
    path: str = ""
    host: str = ""
    port: int = 0
    prefix: str = ""  # of NATS subjects


@dataclass(frozen=True)
class Settings:
    endpoint: Endpoint
    timeout: float
    fail_fast: bool
    keys: CurveKeys | None
    encode: Hook | None
    decode: Hook | None
    max_message: int
    max_pending: int
    max_pending_size: int
    max_event_size: int
    nats: Mapping[str, Any] = field(repr=False)

    def __post_init__(self) -> None:
        for name in ("max_message", "max_pending", "max_pending_size", "max_event_size"):
            value = getattr(self, name)
            if not isinstance(value, int) or value <= 0:
                raise ValueError(f"{name} must be a positive integer, not {value!r}")


def parse_endpoint(text: str) -> Endpoint:
    if not isinstance(text, str):
        raise TypeError(f"an endpoint is a string such as 'unix:app.sock', not {text!r}")
    scheme, _, rest = text.strip().partition(":")
    scheme, rest = scheme.lower(), rest.removeprefix("//")
    zeromq = scheme.startswith("zmq+")
    if scheme in ("unix", "zmq+ipc"):
        # An absolute path, where that fits, still names the same socket after a chdir.
        for path in (rest if os.path.isabs(rest) else os.path.join(os.getcwd(), rest), rest):
            if rest and "\0" not in path and len(os.fsencode(path)) <= _PATH_MAX:
                return Endpoint(text, zeromq, path=path)
        raise ValueError(f"{text!r} needs a socket's path of 1 to {_PATH_MAX} bytes")
    prefix = ""
    if scheme == "nats":
        rest, _, prefix = rest.partition("/")
        if not _PREFIX.fullmatch(prefix):
            raise ValueError(f"{text!r} needs a subject prefix, as in nats://HOST:PORT/PREFIX")
    if scheme in ("tcp", "zmq+tcp", "nats"):
        match = _HOST_AND_PORT.fullmatch(rest)
        if not match or not 0 < int(match[3]) < 65536:
            raise ValueError(f"{text!r} needs HOST:PORT, with a port from 1 to 65535")
        return Endpoint(text, zeromq, host=match[1] or match[2], port=int(match[3]), prefix=prefix)
    other = f", not {scheme}" if rest else ""
    raise ValueError(f"cannot connect to {text!r}: this client speaks {_FORMS}{other}")


def parse_keys(
    endpoint: Endpoint, server: str | bytes | None, secret: str | bytes | None
) -> CurveKeys | None:
    zmq = import_zmq() if endpoint.zeromq else None
    if server is None and secret is None:
        return None
    if zmq is None:
        raise ValueError(f"CURVE keys need a ZeroMQ endpoint, and {endpoint.name} is not one")
    secret = _parse_key("curve_secret_key", secret)
    return CurveKeys(_parse_key("curve_server_key", server), zmq.curve_public(secret), secret)


def parse_nats_options(endpoint: Endpoint, options: Mapping[str, Any] | None) -> dict[str, Any]:
    if endpoint.prefix:
        import_nats()
    elif options is not None:
        raise ValueError(f"nats_options need a nats:// endpoint, and {endpoint.name} is not one")
    return dict(options or {})


def _parse_key(name: str, key: str | bytes | None) -> bytes:
    text = (key.encode() if isinstance(key, str) else key or b"").strip()
    if not _Z85_KEY.fullmatch(text):
        raise ValueError(f"{name} must be 40 characters of Z85")
    return text


def check_timeout(seconds: float) -> float:
    if not isinstance(seconds, (int, float)) or not 0 < seconds < math.inf:
        raise ValueError(f"a timeout is a positive, finite number of seconds, not {seconds!r}")
    return min(seconds, _TIMEOUT_MAX)
