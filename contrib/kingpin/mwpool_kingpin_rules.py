"""Makes the Kingpin in a worker depart from the original where `mwpool run` does.

The plan applies those rules to the actors that it builds itself. These are for a hosted actor's
boolean options, and for the acts that a subclass of a group or of Macro builds and runs in here.
"""

from __future__ import annotations

import asyncio
import contextvars
import difflib
import functools
import logging
import os
import re
import sys
import urllib.error
import urllib.parse
from collections.abc import Callable
from typing import Any

# As value_truth_of_word has them, in src/plan/value.c.
BLANKS = " \t\n\v\f\r\xa0"
YES = re.compile(r"true|t|yes|y|on|1", re.IGNORECASE)
NO = re.compile(
    r"false|f|no|n|off|none|null|[+-]?(0[xob][0_]+|(?=[_.]*0)[0_]*(\.[0_]*)?(e[+-]?[0-9]+)?)",
    re.IGNORECASE,
)
# Kingpin's functions whose debug lines quote options, contexts, request bodies or results.
INDISCREET = {"get_actor", "_build_actions", "_fetch", "_generate_escaped_url", "execute"}

# For each actor that the running code is inside of, the tasks in which its acts have run.
_enclosing: contextvars.ContextVar[tuple[set[Any], ...]] = contextvars.ContextVar(
    "enclosing", default=()
)


def _truth(value: object) -> bool | None:
    word = str(value).strip(BLANKS)
    return False if NO.fullmatch(word) else True if YES.fullmatch(word) else None


def _str2bool(original: Callable[..., bool], v: object, strict: bool = False) -> bool:
    truth = None if v is None else _truth(v)  # an option that is null stays so
    return original(v, strict) if truth is None else truth


def _fill_in_contexts(original: Callable[..., None], actor: Any, *args: Any, **named: Any) -> None:
    """The first step of every constructor."""
    from kingpin.actors.exceptions import InvalidOptions
    from kingpin.utils import populate_with_tokens

    def filled(text: str) -> str:
        return str(populate_with_tokens(text, actor._init_context, "{", "}", strict=False))

    # Kingpin names the author of an actor that fails unexpectedly. Without one it fails itself,
    # in a way that makes a group abandon its other acts.
    vars(sys.modules[actor.__module__]).setdefault("__author__", "unknown")
    original(actor, *args, **named)
    if not actor._condition.strip(BLANKS):
        raise InvalidOptions(f"the condition of {actor} is empty; write true or false")
    if isinstance(actor._timeout, str):
        actor._timeout = filled(actor._timeout)
    if isinstance(actor._warn_on_failure, str):
        word = filled(actor._warn_on_failure).strip(BLANKS)
        actor._warn_on_failure = _truth(word or False)
        if actor._warn_on_failure is None:
            raise InvalidOptions(f'warn_on_failure of {actor} is "{word}"; write true or false')


def _validate_options(original: Callable[..., None], actor: Any) -> None:
    from kingpin.actors.exceptions import InvalidOptions

    if type(actor).__module__ in ("kingpin.actors.group", "kingpin.actors.misc"):
        for name in actor._options:
            if name not in actor.all_options:
                [near] = difflib.get_close_matches(name, actor.all_options, n=1, cutoff=0)
                kind = actor._type.removeprefix("kingpin.actors.")
                raise InvalidOptions(f'{kind} has no option "{name}"; did you mean "{near}"?')
    original(actor)


async def _execute_http(original: Callable[..., Any], actor: Any) -> Any:
    """Only here, since a subclass that calls _fetch itself may be waiting for the HTTPError."""
    from kingpin.actors.exceptions import RecoverableActorFailure

    async def fetch_or_fail(*args: Any, **named: Any) -> Any:
        try:
            return await fetch(*args, **named)
        except urllib.error.HTTPError as error:
            if error.code == 401:
                raise
            error.close()
            raise RecoverableActorFailure(f"HTTP {error.code}") from None

    fetch, actor._fetch = actor._fetch, fetch_or_fail
    try:
        return await original(actor)
    finally:
        actor._fetch = fetch


def _get_macro(original: Callable[..., Any], actor: Any) -> Any:
    """Kingpin tells the format by the file's name, which its download lacks."""
    file = original(actor)
    if not hasattr(file, "name"):
        file.name = urllib.parse.urlsplit(actor.option("macro")).path
    return file


async def _stop_acts(tasks: set[Any]) -> None:
    """Raises the failure of one that had already failed beyond recovery."""
    from kingpin.actors.exceptions import UnrecoverableActorFailure

    others = tasks - {asyncio.current_task()}
    for task in others:
        task.cancel()
    for outcome in await asyncio.gather(*others, return_exceptions=True):
        if isinstance(outcome, UnrecoverableActorFailure):
            raise outcome


async def _run_within_limit(actor: Any, work: Callable[[], Any]) -> Any:
    """Kingpin's own timeout only stops the waiting."""
    from kingpin.actors.exceptions import ActorTimedOut

    acts: set[Any] = set()
    for tasks in _enclosing.get():
        tasks.add(asyncio.current_task())
    limit = vars(asyncio)["timeout"](float(actor._timeout or 0) or None)
    outside = _enclosing.set((*_enclosing.get(), acts))
    try:
        async with limit:
            return await work()
    except TimeoutError:
        if not limit.expired():
            raise
        await _stop_acts(acts)
        raise ActorTimedOut(
            f"{actor} timed out after {actor._timeout}s and was stopped; "
            "a call that it had begun may still take effect"
        ) from None
    finally:
        _enclosing.reset(outside)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapped(*args: Any, **named: Any) -> Any:
        return wrapper(original, *args, **named)

    setattr(owner, name, wrapped)


def is_discreet(record: logging.LogRecord) -> bool:
    """A filter for the log."""
    if f"{os.sep}kingpin{os.sep}" not in record.pathname:
        return True
    if record.funcName == "populate_with_tokens":  # it warns of a list or a map by quoting it
        return False
    return record.levelno > logging.DEBUG or record.funcName not in INDISCREET


def install(judge_act: Callable[[Exception], BaseException]) -> None:
    """`judge_act` is given each failure of an act, and returns what to raise for it."""
    from kingpin import utils
    from kingpin.actors import base, misc

    async def timeout(actor: Any, f: Callable[..., Any], *args: Any, **named: Any) -> Any:
        try:
            return await _run_within_limit(actor, lambda: f(*args, **named))
        except Exception as error:
            if _enclosing.get() and (judged := judge_act(error)) is not error:
                raise judged from error
            raise

    base.BaseActor.timeout = timeout
    _wrap(utils, "str2bool", _str2bool)
    _wrap(base.BaseActor, "_fill_in_contexts", _fill_in_contexts)
    _wrap(base.BaseActor, "_validate_options", _validate_options)
    _wrap(misc.GenericHTTP, "_execute", _execute_http)
    _wrap(misc.Macro, "_get_macro", _get_macro)
