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
    cancel: Callable[[int], None],
    pause: Callable[[], None],
    /,
) -> None: ...
def directory_changed() -> None: ...
def running() -> int: ...

# web/asgi.c. A head is a status and fields, and its status is 0 if there is none.
def add_asgi_method(
    state: dict[str, Any],
    begin: Callable[[int, dict[str, Any], bytes | str | None, bool], None],
    notice_change: Callable[[int], None],
    part: Callable[[], None],
    /,
) -> None: ...
def asgi_fields(headers: Any, /) -> tuple[bytes, int]: ...  # and their Content-Length, or -1
def asgi_finish(request: int, head: tuple[int, bytes], body: bytes, /) -> bool: ...  # if it fits
def asgi_send_part(  # where the rest of the body begins, or -1 if nobody reads
    request: int, head: tuple[int, bytes], body: bytes, start: int, /
) -> int: ...
def asgi_send_message(request: int, message: bytes | str, /) -> bool: ...
def asgi_end(request: int, /) -> None: ...  # with no piece
def asgi_close(request: int, code: int, reason: str, /) -> None: ...
def asgi_next_item(request: int, /) -> Any: ...  # a piece, or None
def asgi_await_room(request: int, /) -> bool | None: ...  # None if it has ended
def asgi_watch(request: int, /) -> None: ...  # for cancels and items
def asgi_ending(request: int, /) -> int: ...
def asgi_linger(request: int, /) -> None: ...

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
