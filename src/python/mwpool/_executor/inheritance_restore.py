"""Give the modules that a worker imports the state that they had in the owner, as a fork would.

Only what differs from a fresh import crosses. Small values are set as soon as their module has run,
for the sake of the imports that follow. The rest wait for the last of those, since they may refer
to any module, and since a registry is whole only then.
"""

from __future__ import annotations

import atexit
import contextlib
import copyreg
import io
import os
import pickle
import stat
import sys
import types
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

from . import depot, inheritance
from . import namespace_skeletons as skeletons
from .inheritance_digest import digest
from .inheritance_line import ask
from .namespace import Namespace
from .namespace_anatomy import ATOMS
from .namespace_imports import names_of
from .namespace_skeletons import ABSENT
from .namespace_standin import StandIn
from .parcel import draft_plainly
from .terms import Terms

Place = tuple[str, str, str]
Survey = dict[Place, tuple[int, tuple[Any, ...]]]
Parts = tuple[dict[Any, Any], list[str]]  # of a value: those that cross, and the others' names

_STANDARD_ERROR = 2
_TICK = 0.01  # seconds by which the time of a file may lag
_REGISTRY_MAX = 256  # keys; more make a table of data


class _Unpickler(pickle.Unpickler):
    known: dict[int, object]

    def persistent_load(self, reference: Any) -> Any:
        return self.known[reference] if type(reference) is int else reference


class _Change(NamedTuple):
    name: object
    get: Callable[[], object]
    put: Callable[[object], None]
    old: object
    new: object


class Changes:
    """What the owner's values have displaced. It is put back as the worker ends, or a module's own
    clean-up would remove the owner's files, and leave the worker's."""

    def __init__(self, started: float) -> None:
        self.scratch: list[_Change] = []  # see is_scratch
        self._started = started
        self.are_numbers = True  # so that no module has yet learnt a path of the owner's
        self._log: list[_Change] = []

    def put(self, place: Place, value: object) -> None:
        self._make(place[2], partial(_get, place), partial(_put, place), value)

    def put_item(self, names: dict[Any, Any], name: object, value: object) -> None:
        self._make(name, partial(names.get, name, ABSENT), partial(_put_item, names, name), value)

    def _make(self, name: object, get: Any, put: Any, new: object) -> None:
        is_number = type(new) in (type(None), bool, int, float)
        if not self._log or self.are_numbers and not is_number:
            atexit.register(_undo, self._log)  # the latest hook runs first
        self.are_numbers &= is_number
        self._log.append(_Change(name, get, put, get(), new))
        if self.is_scratch(get(), new):
            self.scratch.append(self._log[-1])
        put(new)

    def is_scratch(self, own: Any, owners: Any) -> bool:
        """Whether they are paths that each process has made up, as by mkdtemp. An import must be
        given the worker's, or it would set up again, and overwrite, what the owner keeps there."""
        is_path = type(own) is str or type(own).__module__.startswith("pathlib")
        if not is_path or type(own) is not type(owners) or len(str(own)) != len(str(owners)):
            return False
        parts = str(own).split(os.sep)
        for count, pair in enumerate(zip(parts, str(owners).split(os.sep)), 1):
            if pair[0] != pair[1]:
                with contextlib.suppress(OSError, ValueError):
                    return os.stat(os.sep.join(parts[:count])).st_ctime > self._started - _TICK
                break
        return False

    def behind(self, error: Exception) -> list[_Change]:
        """The collections and objects that a function had in hand, if it chose to raise this. Never
        a setting: an import that went on without one might open the wrong database."""
        from opcode import opname

        last: Any = error.__traceback__
        while last.tb_next:
            last = last.tb_next
        code = last.tb_frame.f_code
        if opname[code.co_code[last.tb_lasti]] != "RAISE_VARARGS" or code.co_name == "<module>":
            return []
        held = set(map(id, last.tb_frame.f_locals.values()))
        changes = [each for each in self._log if each.name in code.co_names or id(each.new) in held]
        return [each for each in changes if type(each.new) not in ATOMS]

    @contextlib.contextmanager
    def undone(self, changes: list[_Change]) -> Iterator[None]:
        undone = _undo(changes)
        try:
            yield
        finally:
            for change in undone:
                change.put(change.new)


def _undo(changes: list[_Change]) -> list[_Change]:
    """But for what the worker has assigned since."""
    undone = []
    for change in changes[::-1]:
        if change.get() is change.new:
            change.put(change.old)
            undone.append(change)
    return undone[::-1]


class Restorer:
    def __init__(self, namespace: Namespace, terms: Terms, started: float) -> None:
        self._namespace = namespace
        self._own = terms.own_modules
        self._owner = terms.owner
        self._known: dict[int, object] = {}  # by the id of the owner's like
        self.lists: list[list[object]] = []  # that have come from the owner
        self.changes = Changes(started)

    def begin(self, module: str) -> Survey:
        """As soon as it has run. Gives what `finish` needs."""
        survey: Survey = _ask("survey", module)
        for place, (_, owners) in survey.items():
            if len(owners) == 1 and self._differs(_get(place), owners[0]):
                if self.changes.is_scratch(_get(place), owners[0]):
                    continue
                # One that is assigned along with others waits to see whether those can cross.
                is_alone = all(len(stores) == 1 for _, stores in _assigners(place))
                others = {at[2] for at in survey if at[1] == place[1]} if place[1] else set()
                if is_alone and not _is_class_flag(place, owners[0], others - {place[2]}):
                    if not self._is_left_to_its_module(place, owners[0], {}):
                        self.changes.put(place, owners[0])
        return survey

    def finish(self, survey: Survey) -> None:
        wanted = self._compare(survey)
        values = {at: survey[at][1][0] for at in wanted if len(survey[at][1]) == 1}
        values |= {at: self._known[survey[at][0]] for at in wanted if survey[at][0] in self._known}
        parts: dict[Place, Parts] = {}
        refusals: dict[Place, str] = {}
        if rest := tuple(place for place in wanted if place not in values):
            sent, parts, refusals = self._fetch(rest)
            values |= sent
        for place, value in values.items():
            if not self._is_left_to_its_module(place, value, refusals):
                self._restore(place, value, survey[place][0])
        for place, why in refusals.items():
            self._make_do(place, parts.get(place, ({}, [])), why)
        for module in {place[0] for place in wanted}:
            self._namespace.importer.note_import(module, sys.modules[module])

    def _compare(self, survey: Survey) -> list[Place]:
        wanted = []
        for place, (identity, owners) in survey.items():
            value = _get(place)
            if identity in self._known:
                is_same = self._known[identity] is value
            elif len(owners) == 1:
                is_same = not self._differs(value, owners[0])
            elif is_same := value is not ABSENT and digest(value, self._own) == owners:
                self._known[identity] = value
            if not is_same and _holder_of(place) is not None:
                wanted.append(place)
        return wanted

    def _fetch(self, places: tuple[Place, ...]) -> Any:
        try:  # the owner fails too, if another of its threads is changing a value
            key, shipment = _ask("shelve", places, frozenset(self._known))
            arrival = depot.fetch(key)
            unpickler = _Unpickler(io.BytesIO(arrival.pickle), buffers=arrival.buffers)
            unpickler.known = self._known
            self._namespace.receive(shipment)
            return unpickler.load()
        except Exception as error:
            if len(places) == 1:
                return {}, {}, {places[0]: f"{type(error).__name__}: {error}"}
        singles = [self._fetch((place,)) for place in places]
        return [{at: v for each in kind for at, v in each.items()} for kind in zip(*singles)]

    def _is_left_to_its_module(self, place: Place, value: object, refusals: Any) -> bool:
        """A flag that says "set up" must not cross without all that was set up. The worker's own
        module then does that again."""
        for code, stores in _assigners(place):
            is_flag = value is True and not code.co_argcount and _flags().tests(code, place[2])
            if is_flag or place[0] not in self._own:
                return True
            if any((place[0], "", name) in refusals for name in stores):
                return True
        missing = [at[2] for at in refusals if at[:2] == place[:2] and _is_blank(_get(at))]
        return bool(missing) and _is_class_flag(place, value, missing)

    def _make_do(self, place: Place, parts: Parts, why: str) -> None:
        """For a value that cannot cross. The worker keeps its own connection or client."""
        own = _get(place)
        if _would_mislead(place, own):
            name = ".".join(filter(None, place))
            text = f"the task needs {name}, which the program has changed, but which cannot be"
            text += f" pickled ({why}). Have the executor's initializer assign it"
            self.changes.put(place, StandIn(lambda: pickle.PicklingError(text)))
            return
        names = own if type(own) is dict else getattr(own, "__dict__", None)
        if type(names) is not dict:
            return
        missing = [name for name in parts[1] if _is_blank(names.get(name))]
        if names is own:
            is_flag = partial(_flags().is_flag_key, place[0])
        else:
            is_flag = partial(_flags().is_flag_attribute, type(own))
        for name, value in parts[0].items():
            if not (missing and is_flag(name, value, missing)):
                self.lists.extend(_lists_in(value))
                self.changes.put_item(names, name, value)

    def _restore(self, place: Place, value: Any, identity: int) -> None:
        own = _get(place)
        if own is copyreg.dispatch_table:  # pickle itself holds it
            own.update(value)
            return
        if type(own) is type(value) and own is not value and inheritance.is_shared(value):
            with contextlib.suppress(TypeError):  # in place, for the decorator that holds a lock
                if not hasattr(own, "_wrapper") and not hasattr(own, "_handle"):
                    vars(own).update(vars(value))
                    value = own
        self.lists.extend(_lists_in(value))
        if not isinstance(value, (type(None), int, float, str)):
            self._known[identity] = value
        self.changes.put(place, value)

    def _differs(self, own: object, small: object) -> bool:
        """1 is not True, and a NaN is itself. Two numbers may be descriptors of one file."""
        if type(own) is not type(small):
            return True
        if own == small or own != own and small != small:
            return False
        if type(own) is int and type(small) is int and min(own, small) > _STANDARD_ERROR:
            with contextlib.suppress(OSError, OverflowError):
                file, owners = os.fstat(own), os.stat(f"/proc/{self._owner}/fd/{small}")
                return not (stat.S_ISREG(file.st_mode) and os.path.samestat(file, owners))
        return True


def _ask(verb: str, *args: object) -> Any:
    value, files = depot.enclose(draft_plainly(args).seal(depot.INLINE_BYTES_MAX))
    return depot.take_out(*ask("state", verb, value, files=files)).load()


def _holder_of(place: Place) -> Any:
    module = sys.modules.get(place[0])
    holder: Any = names_of(module).get(place[1]) if place[1] else module
    if place[2].isdigit():
        cells = dict(enumerate(getattr(holder, "__closure__", None) or ()))
        return cells.get(int(place[2]))
    return holder if isinstance(holder, (type, types.FunctionType, types.ModuleType)) else None


def _get(place: Place) -> Any:
    holder = _holder_of(place)
    if holder is None or not place[1]:
        return names_of(holder).get(place[2], ABSENT)
    return skeletons.get(holder, place[2])


def _put(place: Place, value: object) -> None:
    holder = _holder_of(place)
    if type(holder) is types.CellType:
        holder.cell_contents = value
    elif holder is None or not place[1]:
        _put_item(names_of(holder), place[2], value)
    elif value is ABSENT:
        delattr(holder, place[2])
    else:
        setattr(holder, place[2], value)


def _put_item(names: dict[Any, Any], name: object, value: object) -> None:
    if value is ABSENT:
        names.pop(name, None)
    else:
        names[name] = value


def _lists_in(value: Any) -> list[list[object]]:
    """Those that may be registries: it, or one for each of its keys or attributes."""
    if type(value) is list:
        return [value]
    names: Any = value if issubclass(type(value), dict) else None
    if names is None and not callable(value):
        with contextlib.suppress(AttributeError):
            names = object.__getattribute__(value, "__dict__")
    if names is None or len(names) > _REGISTRY_MAX:
        return []
    return [each for each in dict.values(names) if type(each) is list]


def _is_blank(value: Any) -> bool:
    return value is None or value is ABSENT or type(value) in (list, dict) and not value


def _would_mislead(place: Place, own: object) -> bool:
    """As would what was to be patched, or a blank that only the program knows how to fill."""
    if isinstance(own, (type, types.FunctionType, types.BuiltinFunctionType)):
        return True
    if place[1] or place[2].startswith("_"):
        return False
    if type(own) is list:
        return not (own or _flags().is_pool(place[0], place[2]) or _assigners(place))
    return own is None and not _assigners(place)


def _is_class_flag(place: Place, value: object, missing: Collection[str]) -> bool:
    holder = _holder_of(place)
    return isinstance(holder, type) and _flags().is_flag_attribute(holder, place[2], value, missing)


def _assigners(place: Place) -> Any:
    return [] if place[1] else _flags().assigners(place[0], place[2])


def _flags() -> Any:
    """Only for a worker in which something differs."""
    from . import inheritance_flags

    return inheritance_flags
