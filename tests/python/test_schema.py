"""Annotations become JSON Schemas. tests/services/gateway/test_openapi.py holds servers to them."""

import json
import subprocess
import sys
import textwrap
import types

import msgpack
import pytest
from harness import ROOT
from harness.python import interpreters, virtual_environment

sys.path.insert(0, str(ROOT / "src/python"))

from mwpool._schema import describe

IMPORTS = """
import collections.abc, dataclasses, enum, functools
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import *
from uuid import UUID
"""
INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}


def array(items):
    return {"type": "array", "items": items}


@pytest.fixture(params=["", "from __future__ import annotations"], ids=["objects", "strings"])
def described(request, monkeypatch):
    """Describes the function `f` of some source."""

    def run(source, streams=False, batched=False):
        module = types.ModuleType("described")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(request.param + IMPORTS + textwrap.dedent(source), vars(module))
        schemas = describe(module.f, streams=streams, batched=batched)
        assert msgpack.unpackb(msgpack.packb(schemas)) == json.loads(json.dumps(schemas))
        return schemas

    return run


def behind(schemas, reference):
    return schemas["$defs"][reference["$ref"].removeprefix("#/$defs/")]


def test_each_type_has_its_plain_spelling(described):
    expected = {
        "bool": {"type": "boolean"},
        "float": {"type": "number"},
        "None": NULL,
        "Path": STRING,
        "NewType('Id', int)": INTEGER,
        "UUID": STRING | {"format": "uuid"},
        "Decimal": STRING | {"format": "decimal"},
        "date": STRING | {"format": "date"},
        "datetime": STRING | {"format": "date-time"},
        "timedelta": STRING | {"format": "duration"},
        "list": array({}),
        "List[int]": array(INTEGER),
        "collections.abc.Sequence['str']": array(STRING),
        "frozenset[int]": array(INTEGER) | {"uniqueItems": True},
        "tuple[int, ...]": array(INTEGER),
        "tuple[int, int]": array(INTEGER) | {"minItems": 2, "maxItems": 2},
        "tuple[int, str]": {
            "type": "array",
            "prefixItems": [INTEGER, STRING],
            "items": {"anyOf": [INTEGER, STRING]},
            "minItems": 2,
            "maxItems": 2,
        },
        "Mapping[str, int]": {"type": "object", "additionalProperties": INTEGER},
        "Optional[int]": {"anyOf": [INTEGER, NULL]},
        "'int | str | None'": {"anyOf": [INTEGER, STRING, NULL]},
        "Literal['a', 'b']": STRING | {"enum": ["a", "b"]},
        "Literal[1, None]": {"enum": [1, None]},
        "Annotated[int, 'How many.']": INTEGER | {"description": "How many."},
        "TypeVar('T', bound=str)": STRING,
        "Union[int, Any]": {},
        "Callable[[int], int]": {},
        "object": {},
        "'list[Unknown]'": array({}),
        "'not python'": {},
        "'1 / 0'": {},
    }
    found = {hint: described(f"def f() -> {hint}: ...")["result"] for hint in expected}
    assert found == expected
    assert described("def f() -> bytes: ...")["result"]["required"] == ["$bytes"]


def test_parameters_go_by_name_unless_they_cannot(described):
    def params(signature):
        return described(f"def f({signature}): ...")["params"]

    assert params("a: int, b=2, *, c: str, d: int = None") == {
        "type": "object",
        "properties": {
            "a": INTEGER,
            "b": {"default": 2},
            "c": STRING,
            "d": {"anyOf": [INTEGER, NULL], "default": None},
        },
        "required": ["a", "c"],
        "additionalProperties": False,
    }
    assert params("**more: int")["additionalProperties"] == INTEGER
    assert params("a: int, /, b: int") == array(INTEGER) | {"minItems": 2, "maxItems": 2}
    assert params("a: str, *more: int") == array(INTEGER) | {"prefixItems": [STRING], "minItems": 1}
    assert [each["type"] for each in params("*a, **b")["anyOf"]] == ["array", "object"]


def test_only_defaults_that_json_holds_and_that_fit_are_shown(described):
    properties = described("""
        loop = []
        loop.append(loop)
        def f(day: date = date(2024, 2, 29), pair=(1, Decimal("1.10")), a=float("inf"), b=2**70,
              c=object(), d="\\udc80", e: int = "", g=loop, h={1: 2}, i="x" * 5000): ...
    """)["params"]["properties"]
    defaults = {name: each["default"] for name, each in properties.items() if "default" in each}
    assert defaults == {"day": "2024-02-29", "pair": [1, "1.10"]}


def test_classes_are_defined_once_and_may_hold_themselves(described):
    schemas = described('''
        class Colour(enum.Enum):
            RED = "red"

        class Extra(TypedDict, total=False):
            note: str
            size: "Required[int]"

        @dataclass
        class Node:
            """A tree."""
            colour: Colour
            extra: Extra
            children: "list[Node]" = field(default_factory=list)
            depth: int = field(init=False, default=0)

        def f(node: Node) -> Node: ...
    ''')
    assert [key.split(".")[0] for key in schemas["$defs"]] == ["Node", "Colour", "Extra"]
    assert schemas["params"]["properties"]["node"] == schemas["result"]
    node = behind(schemas, schemas["result"])
    assert (node["description"], node["required"]) == ("A tree.", ["colour", "extra"])
    assert node["additionalProperties"] is False
    assert node["properties"]["children"] == array(schemas["result"])
    assert node["properties"]["depth"] == INTEGER | {"default": 0, "readOnly": True}
    assert behind(schemas, node["properties"]["colour"]) == STRING | {"enum": ["red"]}
    assert behind(schemas, node["properties"]["extra"])["required"] == ["size"]


def test_classes_of_one_name_stay_apart_even_if_only_what_they_hold_differs(described):
    schemas = described("""
        def outer(kind):
            return dataclasses.make_dataclass("Outer", [("x", TypedDict("Inner", {"x": kind}))])
        A, B, C = outer(int), outer(str), outer(int)
        def f(a: A, b: B, c: C): ...
    """)
    a, b, c = schemas["params"]["properties"].values()
    assert a == c != b
    assert behind(schemas, behind(schemas, b)["properties"]["x"])["properties"]["x"] == STRING


def test_generic_classes_take_their_arguments(described):
    schemas = described("""
        T = TypeVar("T")
        @dataclass
        class Page(Generic[T]):
            items: list[T]
            next: "Optional[Page[T]]"
        def f(page: Page[int]) -> Page[str]: ...
    """)
    assert [key.split(".")[0] for key in schemas["$defs"]] == ["Page_int", "Page_str"]
    assert behind(schemas, schemas["result"])["properties"] == {
        "items": array(STRING),
        "next": {"anyOf": [schemas["result"], NULL]},
    }


def test_types_without_end_are_cut_short(described):
    assert described("Tree = list['Tree']\ndef f() -> 'Tree': ...")["result"] == array({})
    assert described(f"def f() -> {'list[' * 40}int{']' * 40}: ...")["result"] == {}
    growing = """
        T = TypeVar("T")
        @dataclass
        class Nest(Generic[T]):
            value: T
            deeper: "Nest[list[T]]"
        def f() -> Nest[int]: ...
    """
    assert 1 < len(described(growing)["$defs"]) < 100


def test_a_stream_has_items_and_a_batch_is_about_one_caller(described):
    for hint in ("Iterator[int]", "AsyncGenerator[int, None]", "'Generator[int, None, None]'"):
        assert described(f"def f() -> {hint}: yield", streams=True)["item"] == INTEGER
    assert described("def f(a: list[str]) -> list[Union[int, Exception]]: ...", batched=True) == {
        "params": array(STRING) | {"minItems": 1, "maxItems": 1},
        "result": INTEGER,
    }


def test_decorators_and_other_callables_are_seen_through(described):
    for source in (
        "f = functools.wraps(g)(lambda *args, **keywords: g(*args, **keywords))",
        "f = functools.partial(g)",
        "class C:\n def __call__(self, a: int) -> str: ...\nf = C()",
    ):
        schemas = described(f"def g(a: int) -> str: ...\n{source}")
        assert (schemas["params"]["properties"], schemas["result"]) == ({"a": INTEGER}, STRING)
    assert "params" not in described("f = max")
    assert described("class C:\n def __getattr__(self, name): 1 / 0\nf = C()") == {}


def describe_in(python, source, then=""):
    program = f"{IMPORTS}{textwrap.dedent(source)}\nfrom mwpool._schema import describe\n"
    program += f"schemas = describe(f, streams=False, batched=False)\n{then}\n"
    program += "import json; print(json.dumps(schemas))"
    command = [python, "-B", "-W", "error", "-c", program]
    return json.loads(subprocess.check_output(command, cwd=ROOT / "src/python", timeout=60))


@pytest.mark.parametrize("python", interpreters())
def test_it_imports_nothing_heavy(python):
    heavy = "{'numpy', 'pydantic', 'json', 'hashlib', 'asyncio', 'msgpack'}"
    check = f"import sys; assert not {heavy} & set(sys.modules)"
    schemas = describe_in(python, "def f() -> 'list[int] | None': ...", check)
    assert schemas["result"] == {"anyOf": [array(INTEGER), NULL]}


def test_pydantic_describes_its_own_models():
    schemas = describe_in(
        virtual_environment("values") / "bin/python",
        """
        import numpy, numpy.typing, pydantic, pydantic.v1

        class User(pydantic.BaseModel, arbitrary_types_allowed=True):
            full_name: str = pydantic.Field(alias="fullName", max_length=9)
            photo: bytes
            vector: numpy.ndarray
            best: float = float("inf")
            friends: "list[User]" = []

        class Old(pydantic.v1.BaseModel):
            price: Decimal
            pair: Tuple[int, str]
            age: Optional[int]

        def f(user: User, count: Annotated[int, pydantic.Field(gt=0, description="How many.")],
              rows: numpy.typing.NDArray[numpy.float32]) -> tuple[User, Old]: ...
        """,
    )
    user, count, rows = schemas["params"]["properties"].values()
    properties = behind(schemas, user)["properties"]
    assert user["$ref"].startswith("#/$defs/User.") and properties["friends"]["items"] == user
    assert properties["fullName"]["maxLength"] == 9 and "default" not in properties["best"]
    assert count == INTEGER | {"exclusiveMinimum": 0, "description": "How many."}
    assert rows == array({"anyOf": [{"type": "number"}, array({})]})
    new, old = (behind(schemas, each)["properties"] for each in schemas["result"]["prefixItems"])
    assert new["photo"]["required"] == ["$bytes"]
    assert old["price"]["type"] == "string" and old["pair"]["prefixItems"] == [INTEGER, STRING]
    assert old["age"]["anyOf"] == [INTEGER, NULL]
