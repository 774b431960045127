"""Wrap a method's function so that its annotated parameters are converted from plain values."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from . import misfits
from .converters import Converter, converter_for
from .failures import WrongArguments, message_of, signature_mismatch
from .hints import namespace_of, signatures_of

Function = Callable[..., Any]

_Parameter = inspect.Parameter


def converting(function: Function, wrapped: Function) -> Function:
    """`wrapped` is what calls `function`, and is returned if there is nothing to convert."""
    outer, inner = signatures_of(function)
    if inner is None:
        return wrapped
    is_decorated = outer is None or list(outer.parameters) != list(inner.parameters)
    parameters = _Parameters(inner, namespace_of(function), is_decorated)
    if not parameters.converters:
        return wrapped

    def converted(*args: Any, **keywords: Any) -> Any:
        args = parameters.convert(args, keywords)
        try:
            return wrapped(*args, **keywords)
        except TypeError as error:
            was_entered = error.__traceback__ is None or error.__traceback__.tb_next is not None
            if not was_entered and (why := signature_mismatch(outer, args, keywords)):
                raise WrongArguments(why) from None
            raise

    return converted


class _Parameters:
    def __init__(
        self, signature: inspect.Signature, namespace: dict[str, Any], is_decorated: bool
    ) -> None:
        def names(*kinds: object) -> list[str]:
            return [name for name, each in signature.parameters.items() if each.kind in kinds]

        self.converters: dict[str, Converter] = {
            name: converter
            for name, each in signature.parameters.items()
            if (converter := converter_for(each.annotation, namespace))
        }
        self._positional = names(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
        self._named = set(names(_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY))
        self._other_positional = "".join(names(_Parameter.VAR_POSITIONAL))
        self._other_named = "".join(names(_Parameter.VAR_KEYWORD))
        self._behind_decorator = signature if is_decorated else None

    def convert(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Returns the positional arguments, and changes the named ones in place."""
        for name, value in keywords.items():
            parameter = name if name in self._named else self._other_named
            keywords[name] = self._convert(parameter, value)
        # A decorator that supplies arguments of its own may have moved the caller's along.
        if signature_mismatch(self._behind_decorator, args, keywords):
            return args
        others = [self._other_positional] * (len(args) - len(self._positional))
        return tuple(map(self._convert, self._positional + others, args))

    def _convert(self, parameter: str, value: Any) -> Any:
        converter = self.converters.get(parameter)
        return value if converter is None else convert_argument(parameter, converter, value)


def convert_argument(parameter: str | None, converter: Converter, value: Any) -> Any:
    """A batch's member has no parameter: the function's is for the whole list."""
    try:
        return converter(value)
    except MemoryError:
        raise
    except Exception as error:  # a model's own checks may raise anything
        misfit = misfits.of_validation(error, *filter(None, [parameter]))
        which = f'argument "{parameter}"' if parameter else "the argument"
        why, data = misfit or (message_of(error) or type(error).__name__, None)
        raise WrongArguments(f"{which} does not fit: {why}", data) from None
