# The extension: the C worker runtime, as Python sees it. A request is its handle, and 0 is none.
# Text that may hold anything is passed as bytes, from logs.c_text.

from collections.abc import Callable
from types import ModuleType
from typing import Any

from .._codec import Hook

# host.c
def run(template: ModuleType, /) -> int: ...
def run_tasks(template: ModuleType, /) -> int: ...  # for an executor
def add_resource(
    name: str, open: Callable[[], None], close: Callable[[], None], shared: bool, /
) -> None: ...
def setting(name: str, /) -> Any: ...
def set_hooks(encode: Hook | None, decode: Hook | None, /) -> None: ...
def is_stray() -> bool: ...
def step(text: bytes, /) -> None: ...
def take_time() -> None: ...
def let_go() -> None: ...  # of all that it holds for the code

# stuck.c
def report_stuck(request: int, in_thread: bool, stack: bytes, /) -> None: ...
def watch_threads(request_of_thread: Callable[[], int], /) -> None: ...  # it must be in C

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
    streams: bool,
    is_batched: bool,  # then the function takes only the batch's handle
    batch: int,
    batch_wait_us: int,
    schema: bytes,
    /,
) -> None: ...
def attach_loop(
    selector_fd: int,
    tasks: dict[int, Any],  # by request
    turn: Callable[[bool], int],
    start: Callable[[int, Any], None],
    launch: Callable[[int, Any], Any],
    cancel: Callable[[int], None],
    pause: Callable[[], None],
    /,
) -> None: ...
def directory_changed() -> None: ...
def running() -> int: ...

# web/asgi.c
def add_asgi(
    application: Callable[..., Any],
    state: dict[str, Any],
    http_type: type[ExchangeBase],
    websocket_type: type[ExchangeBase],
    run: Callable[..., Any],  # takes an exchange, its request, the application and the scope
    notice_change: Callable[[int], None],
    part: Callable[[], None],
    /,
) -> None: ...

# web/exchange.c. The extension makes these, and calls no __init__.
class ExchangeBase:
    _request: int
    _body: bytes | None  # the request's, unless it is in a file
    _held_status: int  # of a head that has yet to be sent, or 0
    _bytes_owed: int  # to its Content-Length, or -1
    _has_started: bool
    _has_last_body: bool
    _is_complete: bool  # that has been passed on too
    _is_ended: bool
    _is_gone: bool  # nothing more reaches the client
    _is_streaming: bool  # so the last body must wait its turn
    _is_watched: bool  # a task waits for it, or it has outlived its first step

    # Returns a body that is left to stream; else True if it is watched.
    def _take(self, message: Any, /) -> bytes | bool | None: ...
    def _hold_head(self, status: int, headers: Any, /) -> None: ...
    def _send_part(self, body: bytes, start: int, /) -> int: ...  # where the rest begins
    def _complete(self, body: bytes, /) -> bool: ...  # if that fits in one piece
    def _end_if_complete(self) -> bool: ...
    def _ask_for_room(self) -> bool: ...  # if False, notice_change follows
    def _watch(self) -> None: ...  # notice_change follows each cancel, and new items
    def _ending(self) -> int: ...
    def _linger(self) -> None: ...
    def _next_item(self) -> Any: ...  # a piece, or None
    def _send_message(self, message: Any, /) -> bool: ...
    def _send_close(self, code: int, reason: str, /) -> None: ...

# tasks.c. The function takes a ticket, a timeout, a shipment's key and a call.
def add_task_method(function: Callable[[int, int, int, bytes], tuple[int, bytes]], /) -> None: ...
def forbid_retry() -> None: ...  # of the task that is running
def limit_task(timeout_ms: int, /) -> None: ...  # from the start of the one that is running

# web/wsgi.c. Without the last three, requests are served on the main thread.
def add_wsgi(
    application: Callable[..., Any],
    constants: dict[str, Any],  # of the environ
    new_memory_file: Callable[..., Any],
    open_file: Callable[..., Any],
    threads: int = ...,
    enqueue: Callable[[int], None] = ...,
    overdue: Callable[[int], None] = ...,
    /,
) -> None: ...
def serve_wsgi(request: int, /) -> None: ...  # one that `enqueue` was given

# request.c
def encode_result(request: int, result: Any, /) -> object: ...  # `answer` takes it for the result
def answer(request: int, result: Any, /) -> None: ...
def raised(request: int, error: BaseException, /) -> None: ...
def unencodable(request: int, error: BaseException, /) -> None: ...
def out_of_memory() -> None: ...
def fail(
    request: int,
    code: str,
    message: bytes,
    type: bytes = ...,
    traceback: bytes = ...,
    status: int = ...,
    data: Any = ...,
    /,
) -> None: ...
def arguments(request: int, /) -> tuple[tuple[Any, ...], dict[str, Any]]: ...  # decoded anew
def throttled(request: int, /) -> None: ...
def info(
    request: int, /
) -> tuple[str, str, int, float, float, dict[str, str], str | None] | None: ...
def members(batch: int, /) -> list[int]: ...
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

# stream.c
def send(request: int, item: Any, /) -> bool: ...
def await_room(request: int, /) -> bool: ...  # if so, template.room_came follows
def mark_stream(request: int, /) -> None: ...
def ignore_cancel(request: int, /) -> None: ...

# call.c. An answer is whether the call failed, and the encoded error or result.
def call(
    parent: int, method: str, args: tuple[Any, ...], keywords: dict[str, Any], timeout_ms: int, /
) -> tuple[bool, bytes]: ...
def start_call(
    parent: int,
    method: str,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    timeout_ms: int,
    callback: Callable[[tuple[bool, bytes]], None],
    /,
) -> int: ...
def give_up(call: int, /) -> None: ...
def open_stream(
    parent: int,
    method: str,
    args: tuple[Any, ...],
    keywords: dict[str, Any],
    timeout_ms: int,
    ready: Callable[[], None] | None,
    /,
) -> int: ...
def next_item(stream: int, /) -> bytes | tuple[bool, bytes] | None: ...  # an item, or the answer
def close_stream(stream: int, /) -> None: ...
def encode(value: Any, /) -> bytes: ...
def decode(encoded: bytes, /) -> Any: ...
def decode_error(encoded: bytes, /) -> dict[str, Any]: ...

# event.c
def fire(tag: str, data: Any, /) -> bool: ...
def subscribe(glob: str, callback: Callable[[str, bytes, int], None] | None, /) -> int: ...
def unsubscribe(subscription: int, /) -> None: ...
def next_event(request: int, subscription: int, timeout_ms: int, /) -> tuple[str, bytes, int]: ...
