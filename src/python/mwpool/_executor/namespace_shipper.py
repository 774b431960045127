"""Pickle tasks in the owner, each with a shipment of the definitions and globals that it needs."""

from __future__ import annotations

from collections import OrderedDict

from .depot import Depot
from .namespace_catalog import Catalog, Need
from .namespace_picklers import TaskPickler
from .namespace_plan import Plan, Shipment
from .parcel import Draft

_PLANS_MAX = 128


class Shipper:
    """For one thread at a time."""

    def __init__(self, depot: Depot) -> None:
        self._catalog = Catalog(depot)
        self._plans: OrderedDict[tuple[Need, ...], Plan] = OrderedDict()  # the latest used is last

    def __del__(self) -> None:
        self._catalog.clear()

    def refresh(self) -> None:
        """Whatever has been checked so far may have changed since."""
        self._catalog.epoch += 1
        if self._catalog.modules.have_changed():
            self._survey()

    def _survey(self) -> None:
        for plan in self._plans.values():
            plan.doubt()
        self._catalog.modules.survey()

    def draft(self, value: object, is_inherited: bool = False) -> tuple[Draft, Shipment | None]:
        catalog = self._catalog
        pickler = TaskPickler.create().serving(catalog)
        pickler.is_inherited = is_inherited
        pickler.dump(value)
        needs = tuple(pickler.needs)
        plan = self._plans.get(needs) or self._new_plan(needs)
        if plan.checked != catalog.epoch:
            self._update(needs, plan)
        return pickler.draft, plan.shipment

    def _new_plan(self, needs: tuple[Need, ...]) -> Plan:
        if len(self._plans) >= _PLANS_MAX:
            self._plans.popitem(last=False)
        return self._plans.setdefault(needs, Plan(self._catalog, needs))

    def _update(self, needs: tuple[Need, ...], plan: Plan) -> None:
        self._plans.move_to_end(needs)
        plan.update()
        if retired := self._catalog.retired:
            for other in self._plans.values():
                if other is not plan:
                    other.let_go_of(retired)
            retired.clear()
