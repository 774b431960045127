"""Annotated parameters are converted from their plain spelling."""

import sys

import pytest
from harness import ROOT
from harness.python import interpreters, serve_python, virtual_environment
from harness.values import ID, IMPORTS

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool

TASKS = f"""{IMPORTS}
import functools, mwpool
from typing import TYPE_CHECKING, Annotated, Optional, Union
if TYPE_CHECKING:
    from nowhere import Hidden

app = mwpool.App()
entered = []

class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)
    HALF = Decimal("0.5")

@dataclasses.dataclass(frozen=True)
class Line:
    price: Decimal
    colour: Colour = Colour.RED

@dataclasses.dataclass
class Order:
    lines: list[Line]
    due: dict[str, date]
    size: tuple[int, timedelta]
    parent: Optional["Order"] = None
    hidden: "Hidden" = None
    count: int = dataclasses.field(init=False, default=0)

@app.method("each")
def each(
    id: UUID = None, price: Decimal = None, day: date = None, clock: time = None,
    when: datetime = None, span: timedelta = None, tags: set = None, ids: frozenset[UUID] = None,
    colour: Colour = None, path: pathlib.Path = None, order: Order = None, lines: set[Line] = None,
    maybe: Optional[date] = None, quoted: "date | None" = None, noted: Annotated[date, 1] = None,
    number: int = None, listed: list[date] = None, either: Union[date, str] = None,
    hidden: "Hidden" = None, nonsense: "not a type" = None,
):
    return repr(next((value for value in locals().values() if value is not None), None))

@app.method("rest")
async def rest(first: date, /, *more: Decimal, **named: timedelta):
    return repr([first, more, named])

def passing(function):
    return functools.wraps(function)(lambda *args, **keywords: function(*args, **keywords))

def supplying(function):
    return functools.wraps(function)(lambda *args: function(date.min, *args))

@app.method("passed")
@passing
def passed(day: date):
    return repr(day)

@app.method("supplied")
@supplying
def supplied(day: date, text: str):
    return text

@app.method("back")
def back(order: Order, path: pathlib.Path):
    return [order, path]

@app.method("inside")
def inside(day: date):
    return len()

app.method("entered")(lambda: len(entered))
"""
AROUND = """
@app.around
def note():
    entered.append(1)
    yield
"""
FUTURE = "from __future__ import annotations\n"

ORDER = {"lines": [{"price": "1.5"}], "due": {"a": "2024-02-29"}, "size": [1, "PT1S"]}
LINE = "Line(price=Decimal('1.5'), colour=<Colour.RED: 'red'>)"
DAY = "datetime.date(2024, 2, 29)"
CONVERTED = [
    ("id", ID, f"UUID('{ID}')"),
    ("id", None, "None"),
    ("price", "1.10", "Decimal('1.10')"),
    ("price", 0.1, "Decimal('0.1')"),
    ("day", "2024-02-29", DAY),
    ("clock", "01:02:03.5", "datetime.time(1, 2, 3, 500000)"),
    ("when", "2024-02-29T01:02:03", "datetime.datetime(2024, 2, 29, 1, 2, 3)"),
    ("when", "2024-02-29T01:02:03.123456789Z", "123456, tzinfo=datetime.timezone.utc)"),
    ("span", "-P1WT0.5S", "timedelta(days=-8, seconds=86399, microseconds=500000)"),
    ("tags", [[1, 2]], "{(1, 2)}"),
    ("ids", [ID], f"frozenset({{UUID('{ID}')}})"),
    ("colour", "red", "<Colour.RED: 'red'>"),
    ("colour", [1, 2], "<Colour.PAIR: (1, 2)>"),
    ("colour", "0.5", "<Colour.HALF: Decimal('0.5')>"),
    ("path", "/a/b", "PosixPath('/a/b')"),
    ("order", ORDER | {"parent": ORDER}, f"parent=Order(lines=[{LINE}], due={{'a': {DAY}}}"),
    (
        "order",
        ORDER | {"count": 5},
        "(1, datetime.timedelta(seconds=1)), parent=None, hidden=None, count=0",
    ),
    ("lines", [{"price": "1.5"}], f"{{{LINE}}}"),
    *((name, "2024-02-29", DAY) for name in ("maybe", "quoted", "noted")),
    *((name, "2024-02-29", "'2024-02-29'") for name in ("number", "either", "hidden", "nonsense")),
    ("listed", ["2024-02-29"], "['2024-02-29']"),
]
MISFITS = [
    ("id", "nonsense"),
    ("id", 5),
    ("price", "1,5"),
    ("price", True),
    ("day", "2023-02-29"),
    ("span", "P1M"),
    ("span", "P"),
    ("span", 5),
    ("tags", "abc"),
    ("tags", [{}]),
    ("colour", "blue"),
    ("path", 5),
    ("order", []),
    ("order", {}),
    ("order", ORDER | {"extra": 1}),
    ("order", ORDER | {"lines": [{"price": "x"}]}),
    ("maybe", "soon"),
]


def assert_refused(error, words):
    assert (error["code"], error["started"]) == ("bad_request", False), error
    assert words in error["message"]


@pytest.mark.parametrize("head", ["", FUTURE], ids=["evaluated", "postponed"])
@pytest.mark.parametrize("interpreter", interpreters())
def test_parameters_are_converted_or_refused_by_name(serve, interpreter, head):
    client = serve_python(serve, head + TASKS, interpreter=interpreter).connect()
    for name, value, shown in CONVERTED:
        assert shown in client.call("each", params={name: value}), name
    for name, value in MISFITS:
        assert_refused(client.error("each", params={name: value}), f'argument "{name}"')
    shown = client.call("rest", "2024-02-29", "1", kwargs={"first": "PT1S"})
    assert shown == f"[{DAY}, (Decimal('1'),), {{'first': datetime.timedelta(seconds=1)}}]"
    assert_refused(client.error("rest", "2024-02-29", "x"), '"more"')
    assert_refused(client.error("rest"), "first")
    assert_refused(client.error("inside", "2024-02-29", 1), "too many")
    assert client.error("inside", "2024-02-29")["code"] == "handler"
    assert client.call("passed", "2024-02-29") == DAY
    assert client.call("supplied", "no date") == "no date"
    order, path = client.call("back", ORDER, "a//b")
    assert (order["lines"], path) == ([{"price": "1.5", "colour": "red"}], "a/b")


def test_a_signature_mismatch_is_refused_before_any_around(serve):
    client = serve_python(serve, TASKS + AROUND).connect()
    assert_refused(client.error("each", "nonsense"), '"id"')
    assert_refused(client.error("rest", "soon"), '"first"')
    assert_refused(client.error("inside"), "day")
    assert client.call("entered") == 1


LIBRARIES = f"""{IMPORTS}
import numpy as np, pydantic, pydantic.v1
from numpy.typing import NDArray

class User(pydantic.BaseModel):
    id: UUID
    full_name: str = pydantic.Field(alias="fullName")
    home: pydantic.HttpUrl

class Old(pydantic.v1.BaseModel):
    day: date

def user(user: User):
    return [user.full_name, user]

def old(old: Old):
    return old

def array(
    any: np.ndarray = None, narrow: NDArray[np.float32] = None, small: NDArray[np.uint8] = None,
    waves: NDArray[np.complex128] = None, days: NDArray[np.datetime64] = None,
    spans: NDArray[np.timedelta64] = None, real: NDArray[np.floating] = None,
):
    value = next(value for value in locals().values() if value is not None)
    return [str(value.dtype), value]
"""


def test_pydantic_models_and_arrays_are_converted(serve):
    python = str(virtual_environment("values") / "bin/python")
    pool = serve_python(serve, LIBRARIES, interpreter=python)
    client = pool.connect()
    user = {"id": ID, "fullName": "Ann", "home": "http://localhost/"}
    assert client.call("tasks.user", user) == ["Ann", user]
    assert client.call("tasks.old", {"day": "2024-02-29"}) == {"day": "2024-02-29"}
    assert_refused(client.error("tasks.user", {"id": 1}), 'argument "user"')
    with mwpool.Client(pool.control) as typed:
        assert typed.call("tasks.user", user)[1]["id"].version is None
    for name, value, dtype in [
        ("any", [[1, 2], [3, 4]], "int64"),
        ("any", ["a"], "<U1"),
        ("narrow", [0.5], "float32"),
        ("small", [255], "uint8"),
        ("small", [], "uint8"),
        ("waves", [[1.0, 2.0]], "complex128"),
        ("days", ["2024-02-29", None], "datetime64[D]"),
        ("spans", ["PT1.500000S"], "timedelta64[us]"),
        ("spans", [["-PT0.000000001S", None]], "timedelta64[ns]"),
        ("real", [0.1], "float64"),
    ]:
        assert client.call("tasks.array", params={name: value}) == [dtype, value]
    for name, value in [
        ("any", [[1], [2, 3]]),
        ("any", [1, "a"]),
        ("any", [{}]),
        ("any", "text"),
        ("narrow", [1e300]),
        ("narrow", ["1"]),
        ("small", [1.5]),
        ("small", [256]),
        ("spans", [1]),
        ("spans", [["PT1S"], []]),
        ("spans", ["P200000DT0.000000001S"]),
    ]:
        assert_refused(client.error("tasks.array", params={name: value}), f'argument "{name}"')
