"""Find the type that an annotation names, however it is written."""

from __future__ import annotations

import ast
import types
import typing
from typing import Any

_LAYERS_MAX = 32  # an alias may name itself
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


def resolve(annotation: Any, namespace: dict[str, Any]) -> Any:
    """Without quotes, aliases, Annotated or Optional. Any, if it names what cannot be found."""
    try:
        for _ in range(_LAYERS_MAX):
            outer, annotation = annotation, _unwrap(annotation, namespace)
            if annotation is outer:
                return annotation
    except Exception:  # an annotation is any expression, and Python itself never runs this one
        pass
    return Any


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
    if origin in _UNIONS:
        others = [each for each in arguments if each is not type(None)]
        return others[0] if len(others) == 1 else Any
    if _is_alias(annotation):
        return annotation.__value__
    if _is_alias(origin):
        return origin.__value__[arguments]
    return getattr(annotation, "__supertype__", annotation)  # of a NewType


def _is_alias(annotation: Any) -> bool:
    """As the `type` statement makes."""
    return type(annotation).__name__ == "TypeAliasType"
