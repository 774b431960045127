"""Pickle tasks in the owner, each with a shipment of the definitions and globals that it needs."""

from __future__ import annotations

import sys
import types
from collections import OrderedDict
from typing import Any

from . import namespace
from . import namespace_anatomy as anatomy
from . import namespace_skeletons as skeletons
from .depot import Depot
from .namespace_catalog import Catalog, Need, OwnerPickler
from .namespace_code import study
from .namespace_plan import Plan, Shipment
from .parcel import Draft
from .pickling import Pickler, look_up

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
        pickler = _TaskPickler.create().serving(catalog)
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


class _TaskPickler(OwnerPickler):
    def reducer_override(self, value: Any) -> Any:
        if value is namespace.shipped or type(value) is types.BuiltinFunctionType:
            return NotImplemented
        return Pickler.reducer_override(self, value)

    def reduce_unimportable(self, value: Any) -> Any:
        if definition := self.catalog.definitions.get(id(value)):
            return self.refer(definition)
        if type(value) is types.FunctionType and not _is_lasting(value):
            return self._copy_function(value)
        return super().reduce_unimportable(value)

    def _copy_function(self, function: types.FunctionType) -> Any:
        """What it closes over is copied with it, as an argument is. Its globals are shipped."""
        module = self.catalog.module_of(function.__globals__)
        self.needs.append((module, study(function.__code__).uses))
        attributes = {
            "__defaults__": function.__defaults__,
            "__kwdefaults__": function.__kwdefaults__,
            skeletons.ANNOTATIONS: anatomy.annotations_of(function),
        }
        state = {name: value for name, value in attributes.items() if value} | vars(function)
        return *anatomy.skeleton_of(function), state or None, None, None, skeletons.fill


def _is_lasting(function: types.FunctionType) -> bool:
    """False for the lambdas and closures that a program may make anew for each task."""
    name = function.__qualname__
    if "<" not in name and not function.__closure__:
        return True
    return look_up(sys.modules.get(function.__module__), name) is function
