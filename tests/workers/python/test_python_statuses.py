"""A handler's error has a status for HTTP, which is 400 where its caller is to blame."""

import copy
import pickle
import sys

import pytest
from harness import ROOT
from harness.python import serve_python, virtual_environment

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool

TASKS = """
import functools, http, mwpool
from typing import Literal, Optional

class Gone(mwpool.HandlerError):
    status = http.HTTPStatus.GONE

class Legacy(mwpool.HandlerError):
    status = "failed"

def refuse(status):
    raise mwpool.HandlerError("missing", "no such user", {"id": 7}, status=status)

def subclass(name):
    raise globals()[name]("old")

def relay(method, *args):
    return mwpool.call(method, *args)

def caught(status):
    try:
        mwpool.call("tasks.refuse", status)
    except mwpool.Error as error:
        return error.status

def _passing(function):
    return functools.wraps(function)(lambda *args, **named: function(*args, **named))

def _awaiting(function):
    @functools.wraps(function)
    async def wrapper(*args):
        return await function(*args)
    return wrapper

@_passing
def decorated(code):
    return eval(code)

@_awaiting
async def awaited(code):
    return eval(code)

def typed(
    code, n: int = 0, rows: "list[dict[str, float]]" = (), name: Optional[str] = "",
    mode: Literal["a", "b"] = "a", other: http.HTTPStatus = 200,
):
    return eval(code)
"""


def test_a_status_reaches_the_caller_also_through_nested_calls(serve):
    pool = serve_python(serve, TASKS, workers=2)
    client = pool.connect()
    error = client.error("tasks.refuse", 404)
    assert (error["code"], error["status"], error["data"]) == ("handler", 404, {"id": 7})
    assert "status" not in client.error("tasks.refuse", None)
    assert client.error("tasks.subclass", "Gone")["status"] == 410
    error = client.error("tasks.subclass", "Legacy")
    assert error["type"] == "old" and "status" not in error
    error = client.error("tasks.refuse", 200)
    assert (error["type"], error.get("status")) == ("ValueError", None)
    assert "from 400 to 599" in error["message"]

    assert client.call("tasks.caught", 429) == 429
    error = client.error("tasks.relay", "tasks.refuse", 404)
    assert (error["status"], error["data"]["status"]) == (404, 404)
    assert "status" not in client.error("tasks.relay", "tasks.refuse")  # the relay's own mistake
    with mwpool.Client(pool.control) as typed, pytest.raises(mwpool.Error) as caught:
        typed.call("tasks.refuse", 599)
    assert pickle.loads(pickle.dumps(caught.value)).status == 599


def test_a_status_is_checked_and_kept_outside_a_pool():
    for wrong, kind in [(399, ValueError), (600, ValueError), ("404", TypeError)]:
        with pytest.raises(kind, match="status"):
            mwpool.HandlerError("x", status=wrong)
    error = mwpool.HandlerError("x", "why", status=422)
    assert pickle.loads(pickle.dumps(error)).status == copy.copy(error).status == 422


def test_a_failure_that_the_arguments_explain_is_400_but_started(serve):
    client = serve_python(serve, TASKS).connect()
    for method in ("tasks.decorated", "tasks.awaited"):
        error = client.error(method, "1", "2")
        assert (error["code"], error["started"], error["status"]) == ("handler", True, 400)
        assert "takes 1 positional argument" in error["message"]
        assert "status" not in client.error(method, "len()")
    assert "status" not in client.error("tasks.decorated", "decorated()")

    for named, words in [
        ({"n": "1"}, '"n" does not fit: it must be a whole number, not str'),
        ({"n": None}, "not null"),
        ({"rows": [{"a": 1}, {"b": "x"}]}, "item 1: item 'b': it must be a number"),
        ({"name": 1}, "a string"),
        ({"mode": "c"}, "one of 'a', 'b'"),
        ({"other": None}, "a HTTPStatus, not null"),
    ]:
        assert client.call("tasks.typed", "1", kwargs=named) == 1  # annotations refuse nothing
        error = client.error("tasks.typed", "len(1)", kwargs=named)
        assert (error["type"], error["started"], error["status"]) == ("TypeError", True, 400)
        assert words in error["message"]
        assert "status" not in client.error("tasks.typed", "open('/')", kwargs=named)
    fitting = {"n": 1, "rows": [{"a": 1}], "name": None, "mode": "b", "other": 404}
    assert "status" not in client.error("tasks.typed", "len(1)", kwargs=fitting)


MODELS = """
import {} as pydantic

class Line(pydantic.BaseModel):
    count: int

class Order(pydantic.BaseModel):
    lines: list[Line]

def annotated(order: Order):
    return order

async def inside(order):
    return Order(**order)
"""


@pytest.mark.parametrize("module", ["pydantic", "pydantic.v1"])
def test_a_validation_error_says_where_and_leaves_out_the_input(serve, module):
    python = str(virtual_environment("values") / "bin/python")
    client = serve_python(serve, MODELS.format(module), interpreter=python).connect()
    order = {"lines": [{"count": 1}, {"count": "secret"}]}
    refused, failed = client.error("tasks.annotated", order), client.error("tasks.inside", order)
    assert (refused["code"], refused["started"]) == ("bad_request", False)
    assert (failed["type"], failed["started"], failed["status"]) == ("ValidationError", True, 400)
    for error, place in [(refused, ["order"]), (failed, [])]:
        (problem,) = error["data"]
        assert problem["loc"] == [*place, "lines", 1, "count"]
        assert f"lines.1.count: {problem['msg']}" in error["message"]
        assert "secret" not in repr([error["message"], problem])
    assert len(client.error("tasks.inside", {"lines": [{}] * 5000})["data"]) == 100


BATCHES = """
import mwpool, pydantic

app = mwpool.App()

class Line(pydantic.BaseModel):
    count: int

@app.method("annotated", batch=2, batch_wait=60)
def annotated(lines: list[Line]):
    return [line.count for line in lines]

@pydantic.dataclasses.dataclass
class Lenient:
    count: int

@app.method("lenient", batch=2)
def lenient(lines: list[Lenient]):
    return [line.count for line in lines]

def inside(lines):
    return [Line(**line).count for line in lines]

app.method("shared", batch=2, batch_wait=60)(inside)
app.method("alone", batch=2)(inside)
"""


def test_in_a_batch_only_the_caller_to_blame_is_told_400(serve):
    python = str(virtual_environment("values") / "bin/python")
    client = serve_python(serve, BATCHES, interpreter=python).connect()
    lines = [{"count": 1}, {"count": "secret"}]
    good, bad = client.gather([client.send("annotated", line) for line in lines])
    assert (good.unwrap(), bad.code, bad.error["data"][0]["loc"]) == (1, "bad_request", ["count"])
    for answer in client.gather([client.send("shared", line) for line in lines]):
        assert "status" not in answer.error and "secret" not in answer.error["message"]
    assert client.call("lenient", {"count": "1"}) == 1
    assert client.error("alone", lines[1])["status"] == 400
