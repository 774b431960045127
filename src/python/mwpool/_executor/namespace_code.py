"""Find which globals a piece of code may use, from its instructions."""

from __future__ import annotations

import contextlib
import dis
import marshal
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_LOADS = frozenset({"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"})
_STORES = frozenset({"STORE_GLOBAL", "DELETE_GLOBAL"})
_OPENING_BUILTINS = frozenset({"globals", "eval", "exec"})
_OPENING_NAMES = frozenset({"__main__", "f_globals", "__globals__"})
_STUDIES_MAX = 1024


class Uses(NamedTuple):
    loads: frozenset[str] = frozenset()
    stores: frozenset[str] = frozenset()
    mentions: frozenset[str] = frozenset()  # in strings that may come to be evaluated
    names: frozenset[str] = frozenset()  # all, with those of attributes
    is_open: bool = False  # it may reach any global
    file: str = ""


ANY = Uses(is_open=True)


class Study(NamedTuple):
    code: CodeType  # which keeps its id from being used again
    marshalled: bytes
    uses: Uses


_studies: dict[int, Study] = {}


def study(code: CodeType) -> Study:
    found = _studies.get(id(code))
    if found is None:
        if len(_studies) >= _STUDIES_MAX:
            _studies.clear()
        found = _studies[id(code)] = Study(code, marshal.dumps(code), _uses_of(code))
    return found


def _uses_of(code: CodeType) -> Uses:
    codes = list(_with_nested(code))
    steps = [step for each in codes for step in dis.get_instructions(each)]
    loads = frozenset(step.argval for step in steps if step.opname in _LOADS)
    stores = frozenset(step.argval for step in steps if step.opname in _STORES)
    names = frozenset(name for each in codes for name in each.co_names)
    text = " ".join(item for each in codes for item in each.co_consts if isinstance(item, str))
    is_open = bool(loads & _OPENING_BUILTINS or names & _OPENING_NAMES) or (
        "modules" in names and ("__name__" in loads or "__main__" in text)
    )
    # The queries of pandas write a caller's variable as @name.
    mentions = frozenset(re.findall(r"\w+" if is_open else r"@(\w+)", text))
    return Uses(loads, stores, mentions, names, is_open, code.co_filename)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def uses_of_annotations(annotations: Any) -> Uses:
    """What typing.get_type_hints would look up: the names that are in quotes."""
    mentions: set[str] = set()
    with contextlib.suppress(Exception):  # from a repr
        for _, quoted in re.findall(r"""(['"])(.*?)\1""", repr(list(annotations.values()))):
            mentions.update(re.findall(r"\w+", quoted))
    return Uses(mentions=frozenset(mentions))
