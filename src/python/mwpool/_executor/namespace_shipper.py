"""Pickle tasks in the owner, each with a shipment of the definitions and globals that it needs."""

from __future__ import annotations

import pickle
import sys
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .depot import Depot
from .namespace_catalog import Catalog, Need
from .namespace_journal import Journal, Moment
from .namespace_picklers import TaskPickler, is_plain
from .namespace_plan import Plan, Shipment
from .parcel import PROTOCOL, Draft
from .pickling import is_importable
from .task import Call

_PLANS_MAX = 128
_ATOMS = frozenset([type(None), bool, int, float, str, bytes])
_ATOM_BYTES_MAX = 16 << 10
_NONE = object()


class Shipper:
    """For one thread at a time, and another that calls `now`."""

    def __init__(self, depot: Depot) -> None:
        self._catalog = Catalog(depot)
        self.modules = self._catalog.modules
        self._plans: OrderedDict[tuple[Need, ...], Plan] = OrderedDict()  # the latest used is last
        self._journal: Callable[[], Journal | None] = lambda: None  # only tasks keep it
        self._serial = 0  # of the journal that was read last
        self._look = 1  # a plan is checked once in each
        self._function: object = _NONE  # of the latest simple call
        self._function_pickle = b""
        self._function_needs: tuple[Need, ...] = ()
        self._function_epoch = 0

    def __del__(self) -> None:
        self._catalog.clear()

    def now(self) -> Moment:
        """As a task is submitted. Tasks must be drafted in the order of their moments."""
        names = self._catalog.main.value
        if journal := self._journal():
            return journal, journal.write(names)
        journal = Journal(names)
        self._journal = weakref.ref(journal)
        return journal, 0

    def refresh(self) -> None:
        """Whatever has been checked so far may have changed since."""
        self._catalog.epoch += 1
        self._look += 1
        if self._catalog.modules.have_changed():
            for plan in self._plans.values():
                plan.doubt()
            self._catalog.modules.survey()

    def draft(
        self,
        value: object,
        is_inherited: bool = False,
        moment: Moment | None = None,
        pickler: Any = None,
    ) -> tuple[Draft, Shipment | None]:
        """With the globals that were bound at that moment, or else now."""
        self._reach(moment)
        pickler = (pickler or TaskPickler.create()).serving(self._catalog)
        pickler.is_inherited = is_inherited
        pickler.dump(value)
        return pickler.draft, self._shipment_for(tuple(pickler.needs), moment)

    def draft_call(self, call: Call, moment: Moment | None) -> tuple[Draft, Shipment | None]:
        """Most tasks give a few numbers or strings to the function of the task before. They get its
        pickle again, which None in the place of the keywords tells the worker."""
        function, args, keywords = call
        if keywords or not _ATOMS.issuperset(map(type, args)) or not self._remember(function):
            return self.draft(call, moment=moment)
        if sum(map(sys.getsizeof, args)) > _ATOM_BYTES_MAX:
            return self.draft(call, moment=moment)
        self._reach(moment)
        draft = Draft()
        draft.write(pickle.dumps((self._function_pickle, args, None), PROTOCOL))
        return draft, self._shipment_for(self._function_needs, moment)

    def _remember(self, function: Any) -> bool:
        """Only a function that crosses as a name or a key, neither of which holds any state."""
        epoch = self._catalog.epoch
        if function is self._function:
            if self._function_needs or self._function_epoch == epoch or is_importable(function):
                self._function_epoch = epoch
                return True
        if type(function) is not types.FunctionType or not is_plain(function):
            return False
        pickler = TaskPickler.create().serving(self._catalog)
        pickler.dump(function)
        self._function = _NONE  # a signal handler may raise between these steps
        self._function_pickle = b"".join(pickler.draft.chunks)
        self._function_needs, self._function_epoch = tuple(pickler.needs), epoch
        self._function = function
        return True

    def _reach(self, moment: Moment | None) -> None:
        serial = moment[0].serial if moment else 0
        bindings = self._catalog.main.bindings
        if moment and moment[0].read(moment[1], bindings) or serial != self._serial:
            self._look, self._serial = self._look + 1, serial

    def _shipment_for(self, needs: tuple[Need, ...], moment: Moment | None) -> Shipment | None:
        plan = self._plans.get(needs) or self._new_plan(needs)
        if plan.checked != self._look:
            self._update(needs, plan, moment)
        return plan.shipment

    def take_weight(self) -> int:
        """Of what it has shelved since it was last asked, in bytes."""
        weight, self._catalog.weight = self._catalog.weight, 0
        return weight

    def _new_plan(self, needs: tuple[Need, ...]) -> Plan:
        if len(self._plans) >= _PLANS_MAX:
            self._plans.popitem(last=False)
        return self._plans.setdefault(needs, Plan(self._catalog, needs))

    def _update(self, needs: tuple[Need, ...], plan: Plan, moment: Moment | None) -> None:
        self._plans.move_to_end(needs)
        main = self._catalog.main
        try:
            main.view.names = moment[0].names if moment else main.value
            plan.update()
        finally:
            main.view.names = main.value
        plan.checked = self._look
        if retired := self._catalog.retired:
            for other in self._plans.values():
                if other is not plan:
                    other.let_go_of(retired)
            retired.clear()
