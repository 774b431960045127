"""Describe a method's arguments and answer in JSON Schema, for the gateway's /openapi.json."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from ._schema_parts import Definitions, Schema, any_of, array_of, object_of
from ._schema_types import Scope, Translator
from ._worker.hints import namespace_of, signatures_of

_Parameter = inspect.Parameter


def describe(function: Callable[..., Any], *, streams: bool, batched: bool) -> dict[str, Any]:
    """A map of JSON's values, as the gateway's openapi_document.c reads it. It never raises.

    What cannot be described is left open. For a batch, it is about one caller.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pydantic's, about schemas that nobody asked it for
            return _describe(function, streams, batched)
    except Exception:  # annotations and docstrings can run any code
        return {}


def _describe(function: Callable[..., Any], streams: bool, batched: bool) -> dict[str, Any]:
    definitions = Definitions()
    incoming, outgoing = Translator(definitions, False), Translator(definitions, True)
    scope = Scope(namespace_of(function))
    signature = signatures_of(function)[1]
    schemas = {}
    if signature is not None:
        parameters, returned = list(signature.parameters.values()), signature.return_annotation
        if batched:
            argument = parameters[0].annotation if parameters else Any
            schemas["params"] = array_of([incoming.member(argument, scope)], 1, None)
        else:
            schemas["params"] = _params(parameters, incoming, scope)
        if streams:
            schemas["item"] = outgoing.member(returned, scope)
        else:
            schemas["result"] = (outgoing.member if batched else outgoing.schema)(returned, scope)
    described: dict[str, Any] = definitions.finish(schemas)
    if doc := (inspect.getdoc(function) or "").partition("\n")[2].strip():
        described["description"] = doc.encode(errors="replace").decode()
    return described


def _params(parameters: list[_Parameter], translator: Translator, scope: Scope) -> Schema:
    """By name wherever that can say it all, since that makes the better generated client."""
    schemas = {
        each.name: translator.field(each.annotation, scope, each.default) for each in parameters
    }
    needed = {each.name for each in parameters if each.default is each.empty}

    def names(*kinds: object) -> list[str]:
        return [each.name for each in parameters if each.kind in kinds]

    def required(among: Iterable[str]) -> list[str]:
        return [name for name in among if name in needed]

    unnamed, more_unnamed = names(_Parameter.POSITIONAL_ONLY), names(_Parameter.VAR_POSITIONAL)
    either, only_named = names(_Parameter.POSITIONAL_OR_KEYWORD), names(_Parameter.KEYWORD_ONLY)
    more_named = names(_Parameter.VAR_KEYWORD)

    named = either + only_named
    by_name = object_of({name: schemas[name] for name in named}, required(named))
    by_name["additionalProperties"] = (schemas[more_named[0]] or True) if more_named else False
    if not unnamed and not more_unnamed:
        return by_name
    by_position = array_of(
        [schemas[name] for name in unnamed + either],
        len(required(unnamed + either)),
        schemas[more_unnamed[0]] if more_unnamed else None,
    )
    if required(unnamed) or not (only_named or more_named):
        return by_position
    return by_name if required(only_named) else any_of([by_position, by_name])
