"""Find a function's annotations, and the types that they name, however those are written."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

_STEPS_MAX = 128  # an alias may name itself
UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_KEY_QUALIFIERS = ("Required", "NotRequired", "ReadOnly")  # of a TypedDict
_UNION_NAME = "__mwpool_union__"


class _SpellUnions(ast.NodeTransformer):
    """Python 3.9 cannot evaluate `A | None`, though it allows that in a string."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitOr):
            return node
        members = ast.Tuple([node.left, node.right], ast.Load())
        return ast.Subscript(ast.Name(_UNION_NAME, ast.Load()), members, ast.Load())


def signature_of(
    function: Callable[..., Any], follow_wrapped: bool, evaluated: bool = False
) -> inspect.Signature | None:
    options: dict[str, Any] = {"follow_wrapped": follow_wrapped}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations may name what only a type checker imports.
        options["annotation_format"] = Format.FORWARDREF if evaluated else Format.STRING
    try:
        return inspect.signature(function, **options)
    except Exception:  # a built-in function has none; or an annotation, evaluated only now, raised
        return None


def signatures_of(function: Any) -> tuple[inspect.Signature | None, inspect.Signature | None]:
    """Its own, and the one that callers must fit: another, if a decorator passes arguments on."""
    outer = signature_of(function, follow_wrapped=False, evaluated=True)
    passes_on = outer is None or any(
        each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in outer.parameters.values()
    )
    inner = signature_of(function, follow_wrapped=True, evaluated=True) if passes_on else outer
    return outer, inner


def namespace_of(function: Any) -> dict[str, Any]:
    """Where the names in its annotations were written."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return namespace_of(function.func)
    module = sys.modules.get(getattr(function, "__module__", ""))
    namespace: dict[str, Any] = getattr(function, "__globals__", getattr(module, "__dict__", {}))
    return namespace


def class_namespace(owner: type) -> dict[str, Any]:
    classes = {name: each for name, each in vars(owner).items() if isinstance(each, type)}
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    return {**module, owner.__name__: owner, **classes}


def field_namespace(kind: type, field: dataclasses.Field[Any]) -> dict[str, Any]:
    """Of the class that declared the field, which may be a base in another module."""
    return class_namespace(
        next(
            each
            for each in reversed(kind.__mro__)
            if vars(each).get("__dataclass_fields__", {}).get(field.name) is field
        )
    )


def evaluate(text: str, namespace: dict[str, Any], more: Mapping[str, Any] | None = None) -> Any:
    tree = _SpellUnions().visit(ast.parse(text.strip(), mode="eval"))
    code = compile(ast.fix_missing_locations(tree), "<annotation>", "eval")
    return eval(code, namespace, {**(more or {}), _UNION_NAME: typing.Union})


def resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Without quotes, aliases, Annotated or Optional. Any, if it names what cannot be found."""
    hints = alternatives(annotation, namespace)
    others = [each for each in hints if each is not type(None)] or hints
    return others[0] if len(others) == 1 else Any


def alternatives(annotation: Any, namespace: dict[str, Any]) -> list[Any]:
    """The members of a union, or else the one type, each as bare as `resolve` makes it."""
    found, waiting = [], [annotation]
    try:
        for _ in range(_STEPS_MAX):
            outer = waiting.pop(0)
            if typing.get_origin(outer) in UNIONS:
                waiting[:0] = typing.get_args(outer)
            elif (inner := _unwrap(outer, namespace)) is not outer:
                waiting.insert(0, inner)
            else:
                found.append(type(None) if outer is None else outer)
            if not waiting:
                return found
    except Exception:  # an annotation is any expression, and Python itself never runs this one
        pass
    return [Any]


def _unwrap(annotation: Any, namespace: dict[str, Any]) -> Any:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, str):
        return evaluate(annotation, namespace)
    if isinstance(annotation, typing.ForwardRef):
        return annotation.__forward_arg__
    if origin is typing.Annotated or qualifier(annotation) in _KEY_QUALIFIERS:
        return arguments[0]
    if is_alias(annotation):
        return annotation.__value__
    if is_alias(origin):
        return origin.__value__[arguments]
    return getattr(annotation, "__supertype__", annotation)  # of a NewType


def is_alias(annotation: Any) -> bool:
    """As the `type` statement makes."""
    return type(annotation).__name__ == "TypeAliasType"


def is_typed_dict(kind: type) -> bool:
    return issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def name_in_typing(form: Any) -> str:
    """typing_extensions has twins of typing's forms."""
    module, _, name = repr(form).partition(".")
    return name if module in ("typing", "typing_extensions") else ""


def qualifier(hint: Any) -> str:
    """The name of the form around a field's type, if it has one."""
    name = name_in_typing(typing.get_origin(hint))
    return name if name in (*_KEY_QUALIFIERS, "Final") else ""
