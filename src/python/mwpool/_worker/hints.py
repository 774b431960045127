"""Find a function's annotations, and the types that they name, however those are written."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

_STEPS_MAX = 128  # an alias may name itself
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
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


def namespace_of(function: Any) -> dict[str, Any]:
    """Where the names in its annotations were written."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return namespace_of(function.func)
    module = sys.modules.get(getattr(function, "__module__", ""))
    namespace: dict[str, Any] = getattr(function, "__globals__", getattr(module, "__dict__", {}))
    return namespace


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
            if typing.get_origin(outer) in _UNIONS:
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
        tree = _SpellUnions().visit(ast.parse(annotation.strip(), mode="eval"))
        code = compile(ast.fix_missing_locations(tree), "<annotation>", "eval")
        return eval(code, namespace, {_UNION_NAME: typing.Union})
    if isinstance(annotation, typing.ForwardRef):
        return annotation.__forward_arg__
    if origin is typing.Annotated:
        return arguments[0]
    if _is_alias(annotation):
        return annotation.__value__
    if _is_alias(origin):
        return origin.__value__[arguments]
    return getattr(annotation, "__supertype__", annotation)  # of a NewType


def _is_alias(annotation: Any) -> bool:
    """As the `type` statement makes."""
    return type(annotation).__name__ == "TypeAliasType"
