"""The life of a Python template and its workers. The extension calls each function by its name."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

from .. import _handler
from .._app import App
from .._errors import Error
from .._resource import Resource
from .._web import databases, interface
from .._web import loader as web_loader
from . import (
    _native,
    directory,
    exits,
    failures,
    hooks,
    inputs,
    loader,
    logs,
    methods,
    misfits,
    origins,
    seat,
    seeds,
    sources,
    streams,
)
from .contexts import Contexts
from .failures import call_failed, ending, uncaught, undecodable, unencodable
from .pool import Pool
from .process import arm_stacks, fork, set_variable
from .streams import room_came, steps_of

__all__ = [
    "Contexts",
    "arm_stacks",
    "call_failed",
    "ending",
    "fork",
    "main",
    "room_came",
    "set_variable",
    "steps_of",
    "uncaught",
    "undecodable",
    "unencodable",
]

_pool = Pool()
_has_code = False
_until_forks = contextlib.ExitStack()


def main() -> NoReturn:
    _handler._pool = _pool
    Resource._pooled = True
    logs.capture_output()
    logs.capture_logging()
    directory.watch()
    exits.leave(_native.run(sys.modules[__name__]))


def notes() -> bytes:
    return logs.c_text(streams.report() + ("" if _pool.loop is None else _pool.loop.report()))


def prepare(source_fd: int) -> None:
    web = _native.setting("web")
    if os.fstat(source_fd).st_size == 0:
        source = web_loader.source_of(web) if web else loader.source_of(_native.setting("python"))
        loader.take_snapshot(source, source_fd, is_site=bool(web))
    sources.attach(source_fd)
    logs.follow_log_level(_native.setting("log_level"))


def load(may_fork: bool) -> None:
    global _has_code
    _has_code = True
    _pool.config_setting = _native.setting("config")  # before there is a hook to change it
    if web := _native.setting("web"):
        _load_site(web, may_fork)
    else:
        _load_methods(may_fork)


def _load_site(target: str, may_fork: bool) -> None:
    with contextlib.ExitStack() as stack:
        if _native.setting("interface") != "wsgi":
            stack.enter_context(_pool.lending_loop(may_fork and _native.setting("preload")))
        with _importing(may_fork, may_share=False):
            application = web_loader.load(target)
    if may_fork and _native.setting("preload"):
        databases.close_idle()
    failures.serves_site = True
    is_asgi, application = interface.settle(target, application, _native.setting("interface"))
    side = importlib.import_module("mwpool._web.asgi" if is_asgi else "mwpool._web.wsgi")
    side.declare(application)


def _load_methods(may_fork: bool) -> None:
    with _importing(may_fork, may_share=True):
        app = loader.load(_native.setting("python"))
    if may_fork and not _native.setting("preload"):
        if any(resource._shared for resource in app._resources):
            _prepare_to_share()
        else:
            _until_forks.close()
    if _has_coroutines(app):
        __import__(f"{__package__}.loop")  # now, so that no replacement waits for asyncio
        _native.add_resource("asyncio loop", _pool.open_loop, _pool.close_loop, False)
    for resource in app._resources:
        _native.add_resource(resource._name, resource._open, resource._close, resource._shared)
    methods.declare(app)
    streams.has_encode_hook = app._encode is not None
    _native.set_hooks(app._encode, app._decode)


@contextlib.contextmanager
def _importing(may_fork: bool, may_share: bool) -> Iterator[None]:
    preload = _native.setting("preload")
    may_fork = may_fork and (preload or may_share)
    if may_fork:
        _until_forks.enter_context(seeds.watching())  # shared resources make generators too
    with sources.booting(), contextlib.ExitStack() as watches:
        # A guess will do: if it is wrong, a boot error only lacks its line number.
        if may_fork and (preload or sources.mention(rb"shared\s*=")):
            watches.enter_context(origins.watching())
        for watched in () if preload else (inputs, seat, hooks):
            watches.enter_context(watched.watching())
        yield
    logs.finish_lines()


def _prepare_to_share() -> None:
    if seat.was_asked_for:
        raise loader.LoadError(
            "the import reads $MWPOOL_WORKER_INDEX, but code with a shared resource is imported"
            " once for all workers; read it in a per-worker resource, or set preload: false"
        )
    hooks.leave_to_workers()


def load_traits() -> tuple[bool, bool]:
    """As in struct mw_host_traits."""
    return seat.may_have_been_read(), hooks.exist() and inputs.exist()


def find_change() -> bytes:
    return logs.c_text(inputs.find_changed())


def discard() -> NoReturn:
    exits.discard()


def _has_coroutines(app: App) -> bool:
    return any(resource._is_async for resource in app._resources) or any(
        methods.is_async(method.function) for method in app._methods.values()
    )


def boot_failure(error: BaseException) -> bytes:
    """A line that says why, then the traceback."""
    logs.finish_lines()
    if isinstance(error, loader.LoadError):
        return logs.c_text(str(error))
    summary, newline, rest = failures.summary_and_traceback(error).partition("\n")
    return logs.c_text(summary + loader.hint_for(error) + newline + rest)


def origin(is_thread: bool, number: int) -> bytes:
    return logs.c_text(origins.of_thread(number) if is_thread else origins.of_descriptor(number))


def preloaded() -> None:
    """A collection writes to every object that it visits, and so would unshare them all."""
    _until_forks.close()
    if _has_code:
        seeds.before_forks()
        exits.before_forks()
    gc.freeze()


def forked() -> None:
    sources.publish()
    if _has_code:
        exits.disown_template()
        hooks.after_fork()
    else:
        exits.own_code()
        with contextlib.suppress(OSError):  # a deploy may have made it anew, or removed it
            os.chdir(sources.directory())
    seeds.after_fork()


def finish() -> None:
    hooks.forget()
    misfits.functions.clear()
    exits.finish()


def refuse(code: str, why: bytes) -> NoReturn:
    raise Error(code, why.decode(errors="replace"), started=False)
