"""Turn an annotation into the JSON Schema of its values' plain spelling."""

from __future__ import annotations

import dataclasses
import inspect
import typing
from collections import abc
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from enum import Enum, Flag
from typing import Any, NamedTuple

from ._codec import loaded, pydantic_bases
from ._schema_parts import (
    BYTES,
    NULL,
    Definitions,
    Schema,
    any_of,
    array_of,
    object_of,
    text_in,
)
from ._schema_pydantic import refer_to_model
from ._schema_values import NO_DEFAULT, enumeration, with_default, with_notes
from ._worker.hints import (
    UNIONS,
    class_namespace,
    evaluate,
    field_namespace,
    is_alias,
    is_typed_dict,
    name_in_typing,
    qualifier,
)

_MISSING_NAMES_MAX = 16


class Scope(NamedTuple):
    """What the names and the type variables in an annotation stand for."""

    namespace: dict[str, Any]
    variables: Mapping[Any, tuple[Any, Scope]] = {}
    inside: tuple[str, ...] = ()  # the strings being evaluated, since one may name itself


class Translator:
    """For one direction: pydantic describes what a model takes apart from what it gives."""

    def __init__(self, definitions: Definitions, outgoing: bool) -> None:
        self._definitions = definitions
        self._outgoing = outgoing

    def schema(self, annotation: Any, scope: Scope) -> Schema:
        return self._translate(annotation, scope, self._of_type)

    def member(self, annotation: Any, scope: Scope) -> Schema:
        """Of each value that a list holds, or that a generator yields."""
        return self._translate(annotation, scope, self._of_member)

    def field(self, annotation: Any, scope: Scope, default: Any) -> Schema:
        return with_default(self.schema(annotation, scope), default)

    def _translate(self, hint: Any, scope: Scope, finish: Callable[[Any, Scope], Schema]) -> Schema:
        try:
            hint, scope = _evaluated(hint, scope)
            origin, arguments = typing.get_origin(hint), typing.get_args(hint)
            if origin is typing.Annotated or qualifier(hint):
                inner = self._translate(arguments[0], scope, finish)
                return with_notes(inner, arguments[1:]) if finish == self._of_type else inner
            if origin in UNIONS:
                choices = [each for each in arguments if not _is_exception(each)]
                return any_of([self._translate(each, scope, finish) for each in choices])
            return finish(hint, scope)
        except Exception:  # an annotation is any expression, and Python itself never runs this one
            return {}

    def _of_member(self, hint: Any, scope: Scope) -> Schema:
        kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if is_alias(kind):
            return self.member(kind.__value__, _scope_in(kind, arguments, scope))
        if kind is loaded("numpy", "ndarray"):
            return any_of([self._of_array(arguments), _numpy_item(arguments)])
        if issubclass(kind, (abc.Iterable, abc.AsyncIterable)) and arguments:
            return self.schema(arguments[0], scope)
        return {}

    def _of_type(self, hint: Any, scope: Scope) -> Schema:
        kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is None or hint is type(None):
            return NULL
        if name_in_typing(kind) == "Literal":
            return enumeration(arguments)
        if name_in_typing(kind) == "LiteralString":
            return {"type": "string"}
        if is_alias(kind):
            return self._named(hint, scope, lambda _, inner: self.schema(kind.__value__, inner))
        if not isinstance(kind, type) or kind in pydantic_bases():
            return {}
        if issubclass(kind, pydantic_bases()):
            return refer_to_model(kind, self._definitions, self._outgoing)
        if make := self._maker_for(kind):
            return self._named(hint, scope, make)
        if issubclass(kind, loaded("numpy", "ndarray")):
            return self._of_array(arguments)
        return _of_scalar(kind) or self._of_container(kind, arguments, scope)

    def _maker_for(self, kind: type) -> Callable[[Any, Scope], Schema] | None:
        if issubclass(kind, Enum):
            return _of_enum
        if dataclasses.is_dataclass(kind):
            return self._of_dataclass
        if is_typed_dict(kind):
            return self._of_typed_dict
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return self._of_named_tuple
        return None

    def _named(self, hint: Any, scope: Scope, make: Callable[[Any, Scope], Schema]) -> Schema:
        kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        inner = _scope_in(kind, arguments, scope)
        identity = (kind, self._outgoing, repr([self.schema(each, scope) for each in arguments]))
        names = [getattr(each, "__name__", "") for each, _ in inner.variables.values()]
        name = "_".join([kind.__name__, *names])
        return self._definitions.refer(identity, name, lambda: _told(make(kind, inner), kind))

    def _of_container(self, kind: type, arguments: tuple[Any, ...], scope: Scope) -> Schema:
        if kind in (abc.Awaitable, abc.Coroutine) and arguments:
            return self.schema(arguments[-1], scope)
        if not issubclass(kind, (abc.Iterable, abc.AsyncIterable)):
            return {}
        inner = [self.schema(each, scope) for each in arguments if each not in (..., ())]
        if issubclass(kind, abc.Mapping):
            values = inner[1] if len(inner) == 2 else {}
            return {"type": "object", "additionalProperties": values or True}
        if issubclass(kind, tuple) and arguments and ... not in arguments:
            return array_of(inner, len(inner), None)
        if kind.__module__.startswith("collections") or issubclass(kind, (list, tuple, abc.Set)):
            array = array_of([], 0, inner[0] if inner else {})
            return {**array, "uniqueItems": True} if issubclass(kind, abc.Set) else array
        return {}

    def _of_array(self, arguments: tuple[Any, ...]) -> Schema:
        """Its items are numbers, say, or else rows of some depth."""
        return array_of([], 0, any_of([_numpy_item(arguments), array_of([], 0, {})]))

    def _of_dataclass(self, kind: Any, scope: Scope) -> Schema:
        properties, required = {}, []
        for field in dataclasses.fields(kind):
            inner = scope._replace(namespace=field_namespace(kind, field))
            default = NO_DEFAULT if field.default is dataclasses.MISSING else field.default
            properties[field.name] = self.field(field.type, inner, default)
            if not field.init:
                properties[field.name] = {**properties[field.name], "readOnly": True}
            elif default is NO_DEFAULT and field.default_factory is dataclasses.MISSING:
                required.append(field.name)
        # The class refuses other members, but a result may be of a subclass.
        is_open = self._outgoing and kind.__subclasses__()
        closed = {} if is_open else {"additionalProperties": False}
        return {**object_of(properties, required), **closed}

    def _of_typed_dict(self, kind: Any, scope: Scope) -> Schema:
        hints = kind.__annotations__
        return object_of(
            {name: self.schema(hint, scope) for name, hint in hints.items()},
            [name for name in hints if is_required(kind, name, scope)],
        )

    def _of_named_tuple(self, kind: Any, scope: Scope) -> Schema:
        hints = getattr(kind, "__annotations__", {})
        items = [self.schema(hints.get(name, Any), scope) for name in kind._fields]
        return array_of(items, len(items), None)


def _evaluated(hint: Any, scope: Scope) -> tuple[Any, Scope]:
    """Without quotes, type variables or NewType."""
    if isinstance(hint, typing.ForwardRef):
        module = getattr(hint, "__forward_module__", None)  # of a TypedDict's inherited key
        namespace = loaded(module, "__dict__") if module else None
        return _evaluated(hint.__forward_arg__, scope._replace(namespace=namespace or scope[0]))
    if isinstance(hint, str):
        if hint in scope.inside:
            return Any, scope
        inner = scope._replace(inside=(*scope.inside, hint))
        return _evaluated(_value_of(hint, scope), inner)
    if isinstance(hint, typing.TypeVar):
        choices = hint.__constraints__ or (hint.__bound__ or Any,)
        return _evaluated(*scope.variables.get(hint, (typing.Union[choices], scope)))
    if hasattr(hint, "__supertype__"):
        return _evaluated(hint.__supertype__, scope)
    return hint, scope


def _value_of(text: str, scope: Scope) -> Any:
    """A name that was imported only under TYPE_CHECKING is typing's, or else stands for Any."""
    more = {variable.__name__: variable for variable in scope.variables}
    for _ in range(_MISSING_NAMES_MAX):
        try:
            return evaluate(text, scope.namespace, more)
        except NameError as error:
            name = str(error).split("'")[1]
            more[name] = getattr(typing, name, Any)
    return Any


def _scope_in(kind: Any, arguments: tuple[Any, ...], outer: Scope) -> Scope:
    """Of a class or an alias that is given these arguments."""
    parameters = getattr(kind, "__type_params__", ()) or getattr(kind, "__parameters__", ())
    variables = {name: _evaluated(each, outer) for name, each in zip(parameters, arguments)}
    if is_alias(kind):
        return Scope(loaded(kind.__module__, "__dict__") or outer.namespace, variables)
    return Scope(class_namespace(kind), variables)


def is_required(kind: Any, key: str, scope: Scope) -> bool:
    """The class itself cannot see a NotRequired that is in quotes."""
    try:
        hint = _evaluated(kind.__annotations__[key], scope)[0]
    except Exception:
        hint = Any
    while typing.get_origin(hint) is typing.Annotated or qualifier(hint) == "ReadOnly":
        hint = typing.get_args(hint)[0]
    return qualifier(hint) == "Required" if qualifier(hint) else key in kind.__required_keys__


def _is_exception(hint: Any) -> bool:
    """One in a batch's list fails its caller, so it is no result."""
    return not typing.get_origin(hint) and inspect.isclass(hint) and issubclass(hint, BaseException)


def _told(schema: Schema, kind: Any) -> Schema:
    """With the class's docstring, unless Python made that up."""
    doc = vars(kind).get("__doc__") if isinstance(kind, type) else None
    if not doc or doc.startswith(f"{kind.__name__}(") or doc == "An enumeration.":
        return schema
    return {**schema, "description": inspect.cleandoc(doc)}


def _of_enum(kind: Any, _: Scope) -> Schema:
    return {"type": "integer"} if issubclass(kind, Flag) else enumeration(list(kind))


def _of_scalar(kind: type) -> Schema | None:
    table: list[tuple[Any, Schema]] = [
        ((bool, loaded("numpy", "bool_")), {"type": "boolean"}),
        ((int, loaded("numpy", "integer")), {"type": "integer"}),
        ((float, loaded("numpy", "floating")), {"type": "number"}),
        ((loaded("pydantic.networks", "AnyUrl"), loaded("pydantic_core", "Url")), text_in("uri")),
        ((str, loaded("pathlib", "PurePath")), {"type": "string"}),
        ((bytes, bytearray, memoryview), BYTES),
        (datetime, text_in("date-time")),
        (date, text_in("date")),
        (time, text_in("time")),
        (timedelta, text_in("duration")),
        (loaded("uuid", "UUID"), text_in("uuid")),
        (loaded("decimal", "Decimal"), text_in("decimal")),
        (loaded("pydantic.networks", "_BaseUrl"), text_in("uri")),
    ]
    return next((schema for bases, schema in table if issubclass(kind, bases)), None)


def _numpy_item(arguments: tuple[Any, ...]) -> Schema:
    """NDArray[float32] stands for ndarray[SHAPE, dtype[float32]]."""
    scalars = [each for part in arguments[1:] for each in typing.get_args(part)]
    kind = (typing.get_origin(scalars[0]) or scalars[0]) if scalars else None
    is_duration = kind is loaded("numpy", "timedelta64")  # which numpy counts as an integer
    return (_of_scalar(kind) or {}) if isinstance(kind, type) and not is_duration else {}
