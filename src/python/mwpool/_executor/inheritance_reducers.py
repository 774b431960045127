"""Pickle the objects of multiprocessing, and those that its pickler has been told of."""

from __future__ import annotations

import copy
import os
import sys
import weakref
from collections.abc import Callable
from multiprocessing import context, process, queues, reduction, synchronize, util
from operator import methodcaller
from typing import Any

from .descriptor import copy_of
from .inheritance_loans import Claim, PipeLoan, Receipt, SemaphoreLoan, lend
from .inheritance_proxies import PipeEnd, semaphore_for

_registered: dict[type, Callable[[Any], Any]]
_registered = reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]

# A worker may keep these for longer than any pickle is kept, and so their loans last as they do.
_lasting: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def reduce(value: Any, loans: list[object] | None, is_inherited: bool) -> Any:
    if reducer := _registered.get(type(value)):
        return _reduce_registered(reducer, value, loans, is_inherited)
    if isinstance(value, process.AuthenticationString):  # type: ignore[attr-defined]
        return type(value), (bytes(value),)
    if _is(value, "managers", "BaseProxy"):  # with its manager's key
        return _as_for_a_child(methodcaller("__reduce__"), value, loans)
    if loans is None or not is_inherited:  # the rest refuse, as with the standard executor
        return NotImplemented
    loans.append(value)
    if isinstance(value, synchronize.SemLock):
        return _reduce_semaphore(value)
    if isinstance(value, (queues.Queue, queues.SimpleQueue)):
        return _reduce_queue(value, loans)
    if isinstance(value, synchronize.Condition):
        return _reduce_condition(value, loans)
    if _is(value, "sharedctypes", "SynchronizedBase"):
        return _as_for_a_child(methodcaller("__reduce__"), value, loans)
    if _is(value, "managers", "BaseManager"):
        return _connect, (type(value), value.address, value._authkey, value._serializer)
    return NotImplemented


def _is(value: object, module: str, name: str) -> bool:
    """Without importing a module that nothing has needed."""
    return isinstance(value, getattr(sys.modules.get(f"multiprocessing.{module}"), name, ()))


class _Launch:
    """Takes the place of the Popen that multiprocessing hands descriptors to as it spawns."""

    def __init__(self, holder: object, loans: list[object] | None) -> None:
        self._holder = holder
        self._loans = loans

    def duplicate_for_child(self, number: int) -> int:
        return number

    def DupFd(self, number: int) -> Claim | Receipt:
        return Receipt(number) if self._loans is None else lend(number, self._holder, self._loans)


def _as_for_a_child(reducer: Callable[[Any], Any], value: Any, loans: list[object] | None) -> Any:
    launch: Any = _Launch(value, loans)
    before = context.get_spawning_popen()
    context.set_spawning_popen(launch)
    try:
        return reducer(value)
    finally:
        context.set_spawning_popen(before)


def _reduce_registered(
    reducer: Callable[[Any], Any], value: Any, loans: list[object] | None, is_inherited: bool
) -> Any:
    if getattr(reducer, "__module__", None) == "multiprocessing.sharedctypes":
        if not hasattr(value, "_wrapper"):  # a private one, of a type that has shared ones too
            return NotImplemented
        if not is_inherited:
            return reducer(value)  # which refuses
    if is_inherited and _is_private_tensor(value):
        return NotImplemented
    reduced = _as_for_a_child(reducer, value, loans)
    return (_map_arena, reduced) if _is(value, "heap", "Arena") else reduced


def _is_private_tensor(value: Any) -> bool:
    """A fork keeps it private, but torch's reducer would move it to shared memory."""
    value = getattr(value, "_untyped_storage", value)  # a typed one warns when it is asked
    return hasattr(value, "is_shared") and not value.is_shared()


def _map_arena(rebuild: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Multiprocessing never closes one, since a child is given few."""
    arena = rebuild(*args)
    util.Finalize(arena, os.close, (arena.fd,))
    return arena


def _loan_of(semaphore: Any) -> SemaphoreLoan:
    is_mutex = isinstance(semaphore, (synchronize.Lock, synchronize.RLock))
    is_bounded = isinstance(semaphore, synchronize.BoundedSemaphore)
    loan: SemaphoreLoan = _lasting.get(semaphore) or _lasting.setdefault(
        semaphore, SemaphoreLoan(semaphore._semlock, is_mutex, is_bounded)
    )
    return loan


def _reduce_semaphore(semaphore: Any) -> Any:
    real = semaphore._semlock
    own = ("_semlock", "acquire", "release")
    rest = {name: each for name, each in vars(semaphore).items() if name not in own}
    loan = _loan_of(semaphore)
    proxy = (loan.is_writers, loan.key, real.kind, real.maxvalue, real.name)
    return _rebuild_semaphore, (type(semaphore), proxy, rest)


def _rebuild_semaphore(kind: Any, proxy: tuple[Any, ...], rest: dict[str, Any]) -> Any:
    semaphore = kind.__new__(kind)
    vars(semaphore).update(rest, _semlock=semaphore_for(*proxy))
    semaphore._make_methods()
    return semaphore


def _reduce_condition(condition: Any, loans: list[object]) -> Any:
    _loan_of(condition._sleeping_count).woken = _loan_of(condition._woken_count)
    return _as_for_a_child(methodcaller("__reduce_ex__", 2), condition, loans)


def _reduce_queue(queue: Any, loans: list[object]) -> Any:
    slots = _loan_of(queue._sem) if isinstance(queue, queues.Queue) else None  # type: ignore[attr-defined]
    ends = {id(end): _LentEnd(end, slots, queue._wlock) for end in (queue._reader, queue._writer)}
    _loan_of(queue._wlock).is_writers = True
    state = _as_for_a_child(methodcaller("__getstate__"), queue, loans)
    return _new_queue, (type(queue),), _replace(state, ends)


def _replace(state: Any, ends: dict[int, _LentEnd]) -> Any:
    """A subclass may have wrapped the tuple of its base."""
    if type(state) is tuple:
        return tuple(_replace(item, ends) for item in state)
    return ends.get(id(state), state)


def _new_queue(kind: Any) -> Any:
    queue = kind.__new__(kind)
    if isinstance(queue, queues.Queue):  # or a task's forked child would wait for a lost thread
        util.register_after_fork(queue, kind._after_fork)
    return queue


class _LentEnd:
    """Of a copy, since the owner may close its queue while workers go on with theirs."""

    def __init__(self, end: Any, slots: SemaphoreLoan | None, lock: Any) -> None:
        if end not in _lasting:
            number = copy_of(end.fileno())
            twin = copy.copy(end)
            twin._handle = number
            _lasting.setdefault(end, PipeLoan(twin, slots, lock._semlock))
        self._args = (_lasting[end].key, end.readable, end.writable)

    def __reduce__(self) -> tuple[Any, ...]:
        return PipeEnd, self._args


def _connect(kind: Any, address: Any, authkey: bytes, serializer: str) -> Any:
    manager = kind(address, authkey, serializer)
    manager.connect()
    return manager
