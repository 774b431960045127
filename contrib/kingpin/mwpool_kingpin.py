"""Hosts Kingpin's actors, one at a time, in a worker of `mwpool run`.

The plan keeps conditions, timeouts and warn_on_failure to itself, and stops an actor by having its
worker killed. Kingpin needs Python 3.11, but this file must load in older ones to say so.
"""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import gc
import importlib
import inspect
import logging
import os
import sys
import threading
import time
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from types import TracebackType
from typing import Any, TypeVar

import mwpool
import mwpool_kingpin_input
import mwpool_kingpin_rules

T = TypeVar("T")

WORST_FIRST = ("unrecoverable", "unexpected", "recoverable")
ACTOR_PREFIXES = ("kingpin.actors.", "", "actors.")
PRELOADED_MODULES = ("aws.cloudformation", "aws.iam", "aws.s3")
MESSAGE_CHARS_MAX = 4096
HELD_FAILURES_MAX = 32
CLOSE_SECONDS_MAX = 0.5

Group: Any = getattr(builtins, "BaseExceptionGroup", None)

app = mwpool.App()

# The failures that each task group keeps to itself while it waits for its other tasks. Under None
# are those of a hosted group's acts.
_held: dict[PatientTaskGroup | None, list[BaseException]] = {}


class PatientTaskGroup:
    """asyncio.TaskGroup, except that a failure cancels nothing.

    An AWS call cannot be taken back: cancelling its task only hides how it ended, or drops it from
    the thread pool's queue and leaves the change half made.
    """

    def __init__(self) -> None:
        self._open = False
        self._tasks: set[asyncio.Task[Any]] = set()
        self._errors: list[BaseException] = []

    async def __aenter__(self) -> PatientTaskGroup:
        self._open = True
        return self

    def create_task(self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        if not self._open:
            coro.close()
            raise RuntimeError("the TaskGroup is not active")
        task = asyncio.create_task(coro, **options)
        self._tasks.add(task)
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            self._hold(error)

    def _hold(self, error: BaseException) -> None:
        self._errors.append(error)
        _held[self] = self._errors
        _report_held()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Exception):
            self._hold(error)
        # A cancellation from outside, such as the actor's own asyncio.timeout, still counts.
        interruption = None if isinstance(error, Exception) else error
        while self._tasks:
            if interruption is not None:
                for task in self._tasks:
                    task.cancel()
            try:
                await asyncio.wait(self._tasks)
            except asyncio.CancelledError as cancelled:
                interruption = cancelled
        self._open = False
        if self._errors:
            _held.pop(self, None)  # the actor may yet handle them
            _report_held()
            raise Group("unhandled errors in a TaskGroup", self._errors) from None
        if interruption is not None:
            raise interruption


def _judge_act(error: Exception) -> BaseException:
    """Of an act's several failures, Kingpin would let the first decide and not the worst."""
    from kingpin.actors.exceptions import ActorException

    worst = min(_members(error, set()), key=lambda each: WORST_FIRST.index(_class_of(each)))
    if _class_of(worst) == "unrecoverable" and worst not in _held.setdefault(None, []):
        _held[None].append(worst)
        _report_held()
    if not isinstance(error, Group):
        return error
    stand_in: BaseException = ActorException(_message_of(worst))
    return stand_in if _class_of(worst) == "unexpected" else worst


def _preload() -> str | None:
    """Import Kingpin before the fork. If that fails, return what to do about it."""
    vars(asyncio)["TaskGroup"] = PatientTaskGroup
    mwpool_kingpin_input.install()
    logging.basicConfig(level=logging.DEBUG)  # the pool's log_level chooses among actors' lines
    for handler in logging.getLogger().handlers:
        handler.addFilter(mwpool_kingpin_rules.is_discreet)
    for name in ("boto", "botocore"):  # as Kingpin's command does; their debug lines hold keys
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # Our own folder's files must not hide a user's modules.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    try:
        importlib.import_module("kingpin.actors.base")
    except Exception as error:
        advice = "use a virtual environment of Python 3.11 or later (see --interpreter), and run"
        return (
            f"this actor needs Kingpin, which {sys.executable} cannot import ({error}); "
            f"{advice}: pip install kingpin"
        )
    mwpool_kingpin_rules.install(_judge_act)
    for name in PRELOADED_MODULES:
        with contextlib.suppress(Exception):  # an actor that needs it will meet the error again
            importlib.import_module(f"kingpin.actors.{name}")
    return None


WHY_NO_KINGPIN = _preload()


def _end_threads() -> None:
    """Kingpin leaves its thread pools to the interpreter's exit, which would run their queues."""
    owners = [module for name, module in sys.modules.items() if name.startswith("kingpin.")]
    owners.append(getattr(sys.modules.get("kingpin.actors.base"), "HTTPBaseActor", builtins))
    for owner in owners:
        for value in vars(owner).values():
            if isinstance(value, ThreadPoolExecutor):
                value.shutdown(wait=False, cancel_futures=True)
    deadline = time.monotonic() + CLOSE_SECONDS_MAX
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(max(0, deadline - time.monotonic()))


def _close_aws_connections() -> None:
    """Actors never close their boto3 clients, and closing one leaves its sockets to a finalizer."""
    if urllib3 := sys.modules.get("urllib3"):
        for value in gc.get_objects():
            if issubclass(type(value), urllib3.HTTPConnectionPool):
                value.close()


def _close_loop(loop: asyncio.AbstractEventLoop) -> None:
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=CLOSE_SECONDS_MAX))
    loop.close()


@app.resource
def kingpin_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """One for the worker's life, since Kingpin's API queues are global and bound to the first."""
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    yield loop
    _close_loop(loop)
    _end_threads()
    _close_aws_connections()


def _class_of(error: BaseException) -> str:
    from kingpin.actors import exceptions

    if isinstance(error, exceptions.UnrecoverableActorFailure):
        return "unrecoverable"
    return "recoverable" if isinstance(error, exceptions.RecoverableActorFailure) else "unexpected"


def _unwrapped(error: BaseException) -> BaseException:
    """The actor's own exception, where Kingpin has put another in its place."""
    from kingpin.actors.exceptions import ActorException

    if type(error) is ActorException and error.args == (error.__cause__,):
        return error.__cause__ or error
    return error


def _message_of(error: BaseException) -> str:
    from kingpin.exceptions import KingpinException

    error = _unwrapped(error)
    text = str(error)
    if not text or not isinstance(error, KingpinException):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text[:MESSAGE_CHARS_MAX].encode(errors="backslashreplace").decode()


def _members(error: BaseException, seen: set[int]) -> Iterator[BaseException]:
    """Every failure, once. Of a group Kingpin raises just the first, with the group as cause."""
    if id(error) in seen:
        return
    seen.add(id(error))
    if isinstance(error, Group):
        for member in error.exceptions:
            yield from _members(member, seen)
    else:
        yield error
    if isinstance(error.__cause__, Group):
        yield from _members(error.__cause__, seen)


def _failures(*errors: BaseException) -> list[dict[str, str]]:
    seen: set[int] = set()
    members = (member for error in errors for member in _members(error, seen))
    return [{"class": _class_of(member), "message": _message_of(member)} for member in members]


def _rank(failure: dict[str, str]) -> int:
    return WORST_FIRST.index(failure["class"])


def _report_held() -> None:
    """A timeout kills the worker unasked, and must not hide a worse failure that came before."""
    failures = _failures(*(error for errors in _held.values() for error in errors))
    mwpool.progress(sorted(failures, key=_rank)[:HELD_FAILURES_MAX])


def _failure(error: BaseException) -> mwpool.HandlerError:
    failures = _failures(error)
    worst = min(failures, key=_rank)
    return mwpool.HandlerError(worst["class"], worst["message"], failures)


def _why_not_importable(actor: str) -> str:
    """Kingpin says the same of a misspelt name as of a module that lacks a dependency."""
    for prefix in ACTOR_PREFIXES:
        module, _, name = (prefix + actor).rpartition(".")
        try:
            if module and not hasattr(importlib.import_module(module), name):
                return f"{module} has no class {name}"
        except Exception as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if not f"{module}.".startswith(f"{missing}."):
                return f"importing {module} raised {_message_of(error)}"
    return "no such module is in Kingpin or on PYTHONPATH"


def _check_actor(actor: str) -> type:
    from kingpin.actors import exceptions, utils

    try:
        found: type = utils.get_actor_class(actor)
    except (exceptions.InvalidActor, ValueError):  # the latter for a name with no dot
        message = f'cannot import the actor "{actor}": {_why_not_importable(actor)}'
        raise exceptions.InvalidActor(message) from None
    if not hasattr(found, "execute"):
        raise exceptions.InvalidActor(f'"{actor}" is not an actor: it has no execute method')
    return found


async def _construct(definition: dict[str, Any], dry: bool) -> Any:
    """A coroutine because Kingpin builds its actors inside the running loop."""
    from kingpin.actors.utils import get_actor

    mwpool_kingpin_input.begin_call()
    _check_actor(definition["actor"])
    return get_actor({"options": {}, **definition, "timeout": 0}, dry=dry)


async def _execute(definition: dict[str, Any], dry: bool) -> None:
    actor = await _construct(definition, dry)
    mwpool_kingpin_input.name_asker(f"[{'DRY: ' if dry else ''}{actor}] ")
    asyncio.get_running_loop().call_soon(mwpool_kingpin_input.let_others_ask)
    await actor.execute()


def _summary(actor: Any) -> dict[str, Any]:
    """What only the actor's class can tell the plan."""
    from kingpin.actors.base import DEFAULT_TIMEOUT

    summary: dict[str, Any] = {"class": type(actor).__name__, "desc": str(actor)}
    if (timeout := getattr(actor, "default_timeout", DEFAULT_TIMEOUT)) is not DEFAULT_TIMEOUT:
        summary["timeout"] = str(timeout or 0)
    chart = actor.get_orgchart() if hasattr(actor, "get_orgchart") else []
    places = {row["id"]: place for place, row in enumerate(chart)}
    if chart[1:]:
        summary["acts"] = [
            {"class": row["class"], "desc": row["desc"], "parent": places.get(row["parent_id"], 0)}
            for row in chart[1:]
        ]
    return summary


class _OptionErrors(logging.Handler):
    """Kingpin only counts bad options in its exception. What is wrong with them, it logs."""

    def __init__(self) -> None:
        super().__init__(logging.CRITICAL)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


@contextlib.contextmanager
def _as_load_error() -> Iterator[None]:
    if WHY_NO_KINGPIN is not None:
        raise mwpool.HandlerError("load", WHY_NO_KINGPIN)
    option_errors = _OptionErrors()
    logging.getLogger().addHandler(option_errors)
    try:
        yield
    except (Exception, SystemExit) as error:
        message = " ".join([_message_of(error), *option_errors.lines])
        raise mwpool.HandlerError("load", message) from None
    finally:
        logging.getLogger().removeHandler(option_errors)


@app.method("kingpin.build")
def build(definition: dict[str, Any], dry: bool = False) -> dict[str, Any]:
    """Checks an actor's definition, and answers its class and description."""
    with _as_load_error():
        return _summary(kingpin_loop().run_until_complete(_construct(definition, dry)))


@app.method("kingpin.run")
def run(definition: dict[str, Any], dry: bool = False) -> None:
    """Runs an actor. An error has the worst class as its type, and every failure as its data."""
    if WHY_NO_KINGPIN is not None:
        raise mwpool.HandlerError("load", WHY_NO_KINGPIN)
    _held.clear()  # of tasks that an earlier actor left behind
    try:
        kingpin_loop().run_until_complete(_execute(definition, dry))
    except BaseException as error:
        if not isinstance(error, Exception):
            mwpool.retire()  # sys.exit() stops the loop with the actor's other tasks half done
        raise _failure(error) from None


@app.method("kingpin.explain")
def explain(actor: str) -> str:
    """Answers an actor's help text."""
    with _as_load_error():
        return inspect.cleandoc(_check_actor(actor).__doc__ or f"{actor} has no help text.")
