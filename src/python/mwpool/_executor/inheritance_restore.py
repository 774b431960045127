"""Give the modules that a worker imports the state that they had in the owner, as a fork would.

Only what differs from a fresh import crosses. Small values are set as soon as their module has run,
for the sake of the imports that follow. The rest wait for the last of those, since they may refer
to any module, and since a registry is whole only then.
"""

from __future__ import annotations

import contextlib
import copyreg
import io
import os
import pickle
import stat
import sys
import types
from typing import Any

from . import depot, inheritance
from . import namespace_skeletons as skeletons
from .inheritance_digest import digest
from .inheritance_line import ask
from .namespace import Namespace
from .namespace_imports import names_of
from .namespace_skeletons import ABSENT
from .namespace_standin import StandIn
from .parcel import draft_plainly
from .terms import Terms

Place = tuple[str, str, str]
Survey = dict[Place, tuple[int, tuple[Any, ...]]]

_STANDARD_ERROR = 2


class _Unpickler(pickle.Unpickler):
    known: dict[int, object]

    def persistent_load(self, reference: Any) -> Any:
        return self.known[reference] if type(reference) is int else reference


class Restorer:
    def __init__(self, namespace: Namespace, terms: Terms) -> None:
        self._namespace = namespace
        self._own = terms.own_modules
        self._owner = terms.owner
        self._known: dict[int, object] = {}  # by the id of the owner's like
        self.lists: list[list[object]] = []  # that have come from the owner

    def begin(self, module: str) -> Survey:
        """As soon as it has run. Gives what `finish` needs."""
        survey: Survey = _ask("survey", module)
        for place, (_, owners) in survey.items():
            if len(owners) == 1 and self._differs(_get(place), owners[0]):
                # One that is assigned along with others waits to see whether those can cross.
                is_alone = all(len(stores) == 1 for _, stores in _assigners(place))
                if is_alone and not self._is_left_to_its_module(place, owners[0], {}):
                    _put(place, owners[0])
        return survey

    def finish(self, survey: Survey) -> None:
        wanted = self._compare(survey)
        values = {at: survey[at][1][0] for at in wanted if len(survey[at][1]) == 1}
        values |= {at: self._known[survey[at][0]] for at in wanted if survey[at][0] in self._known}
        parts: dict[Place, dict[Any, Any]] = {}
        refusals: dict[Place, str] = {}
        if rest := tuple(place for place in wanted if place not in values):
            sent, parts, refusals = self._fetch(rest)
            values |= sent
        for place, value in values.items():
            if not self._is_left_to_its_module(place, value, refusals):
                self._restore(place, value, survey[place][0])
        for place, why in refusals.items():
            _make_do(place, parts.get(place, {}), why)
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
        key, shipment = _ask("shelve", places, frozenset(self._known))
        arrival = depot.fetch(key)
        unpickler = _Unpickler(io.BytesIO(arrival.pickle), buffers=arrival.buffers)
        unpickler.known = self._known
        try:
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
            is_flag = value is True and not code.co_argcount and _tests(code, place[2])
            if is_flag or place[0] not in self._own:
                return True
            if any((place[0], "", name) in refusals for name in stores):
                return True
        return False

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
        if type(value) is list:
            self.lists.append(value)
        if not isinstance(value, (type(None), int, float, str)):
            self._known[identity] = value
        _put(place, value)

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
    elif holder is not None and place[1]:
        setattr(holder, place[2], value)
    else:
        names_of(holder)[place[2]] = value


def _make_do(place: Place, parts: dict[Any, Any], why: str) -> None:
    """For a value that cannot cross. The worker keeps its own connection or client."""
    own = _get(place)
    if _would_mislead(place, own):
        name = ".".join(filter(None, place))
        text = f"the task needs {name}, which the program has changed, but which cannot be pickled"
        text += f" ({why}). Have the executor's initializer assign it"
        _put(place, StandIn(lambda: pickle.PicklingError(text)))
    elif own is not ABSENT:
        names = own if type(own) is dict else getattr(own, "__dict__", None)
        if type(names) is dict:
            names.update(parts)


def _would_mislead(place: Place, own: object) -> bool:
    """As would what was to be patched, or a blank that only the program knows how to fill."""
    if isinstance(own, (type, types.FunctionType, types.BuiltinFunctionType)):
        return True
    is_blank = own is None or type(own) is list and not own
    return is_blank and not (place[1] or place[2].startswith("_") or _assigners(place))


def _assigners(place: Place) -> list[tuple[types.CodeType, frozenset[str]]]:
    """The module's functions that assign this global, each with all that it assigns."""
    names = {} if place[1] else names_of(sys.modules.get(place[0]))
    functions = [each for each in names.copy().values() if type(each) is types.FunctionType]
    codes = [f.__code__ for f in functions if f.__globals__ is names]
    if not (codes := [code for code in codes if place[2] in code.co_names]):
        return []
    from .namespace_code import study

    stores = [(code, study(code).uses.stores) for code in codes]
    return [each for each in stores if place[2] in each[1]]


def _tests(code: types.CodeType, name: str) -> bool:
    from .namespace_code import study

    return name in study(code).uses.loads
