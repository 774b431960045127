"""Pickle tasks in the owner, each with a shipment of the definitions and globals that it needs."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from .depot import Depot
from .namespace_catalog import Catalog, Need
from .namespace_journal import Journal, Moment
from .namespace_picklers import TaskPickler
from .namespace_plan import Plan, Shipment
from .parcel import Draft

_PLANS_MAX = 128


class Shipper:
    """For one thread at a time, and another that calls `now`."""

    def __init__(self, depot: Depot) -> None:
        self._catalog = Catalog(depot)
        self.modules = self._catalog.modules
        self._plans: OrderedDict[tuple[Need, ...], Plan] = OrderedDict()  # the latest used is last
        self._journal: Callable[[], Journal | None] = lambda: None  # only tasks keep it
        self._serial = 0  # of the journal that was read last
        self._look = 1  # a plan is checked once in each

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
        catalog = self._catalog
        serial = moment[0].serial if moment else 0
        if moment and moment[0].read(moment[1], catalog.main.bindings) or serial != self._serial:
            self._look, self._serial = self._look + 1, serial
        pickler = (pickler or TaskPickler.create()).serving(catalog)
        pickler.is_inherited = is_inherited
        pickler.dump(value)
        needs = tuple(pickler.needs)
        plan = self._plans.get(needs) or self._new_plan(needs)
        if plan.checked != self._look:
            self._update(needs, plan, moment)
        return pickler.draft, plan.shipment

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
