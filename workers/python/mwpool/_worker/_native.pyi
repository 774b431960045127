# The extension: the C worker runtime, as Python sees it. A request is its handle, and 0 is none.
# Text that may hold anything is passed as bytes, from logs.c_text.

from collections.abc import Callable
from types import ModuleType
from typing import Any, overload

from .._codec import Hook

# host.c
def run(template: ModuleType, /) -> int: ...
def add_resource(
    name: str, open: Callable[[], None], close: Callable[[], None], shared: bool, /
) -> None: ...
def setting(name: str, /) -> Any: ...
def set_hooks(encode: Hook | None, decode: Hook | None, /) -> None: ...
def is_stray() -> bool: ...

# serve.c
def add_method(
    name: str,
    function: Callable[..., Any],
    doc: bytes,
    deferred: bool,
    runs_code: bool,  # when called, rather than only making a coroutine
    idempotent: bool,
    max_in_flight: int,
    timeout_ms: int,
    stall_timeout_ms: int,
    kill_on_cancel_ms: int,
    /,
) -> None: ...
def attach_loop(
    selector_fd: int,
    turn: Callable[[bool], int],
    start: Callable[[int, Any], None],
    cancel: Callable[[int], None],
    pause: Callable[[], None],
    /,
) -> None: ...
def running() -> int: ...

# request.c
def answer(request: int, result: Any, /) -> None: ...
def fail(
    request: int,
    code: str,
    message: bytes,
    type: bytes = ...,
    traceback: bytes = ...,
    data: Any = ...,
    /,
) -> None: ...
def throttled(request: int, /) -> None: ...
def info(
    request: int, /
) -> tuple[str, str, int, float, float, dict[str, str], str | None] | None: ...
def cancelled(request: int, /) -> bool: ...
def hold(request: int, /) -> None: ...
def progress(request: int, data: Any, /) -> None: ...
def describe(
    request: int,
    label: str | None,
    timeout_ms: int,
    idempotent: bool | None,
    error_reply: bytes | None,
    max_in_flight: int,
    /,
) -> bool: ...
def retire() -> None: ...
def log(request: int, level: int, text: bytes, /) -> None: ...
def watch_lines(unfinished: dict[Any, Any], /) -> None: ...

# call.c. An answer is whether the call failed, and the encoded error or result.
@overload
def call(parent: int, method: str, params: object, timeout_ms: int, /) -> tuple[bool, bytes]: ...
@overload
def call(
    parent: int,
    method: str,
    params: object,
    timeout_ms: int,
    callback: Callable[[tuple[bool, bytes]], None],
    /,
) -> int: ...
def give_up(call: int, /) -> None: ...
def decode(encoded: bytes, /) -> Any: ...
def decode_error(encoded: bytes, /) -> dict[str, Any]: ...

# event.c
def fire(tag: str, data: Any, /) -> bool: ...
def subscribe(glob: str, callback: Callable[[str, bytes, int], None] | None, /) -> int: ...
def unsubscribe(subscription: int, /) -> None: ...
def next_event(request: int, subscription: int, timeout_ms: int, /) -> tuple[str, bytes, int]: ...
