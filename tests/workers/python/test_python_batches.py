"""A batched function takes its callers' arguments as one list, and each fails alone."""

import sys

import pytest
from harness.python import interpreters, serve_python, write_code
from harness.waiting import wait_until

TASKS = """
import asyncio, datetime, mwpool
from collections.abc import Sequence

def decode(value):
    return 1 / 0 if value == {"undecodable": 1} else value

app = mwpool.App(decode=decode)
FOUR = {"batch": 4, "batch_wait": 60}
notes = []

@app.method("each", **FOUR)
def each(codes):
    return [eval(code, globals() | {"size": len(codes)}) for code in codes]

@app.method("each_async", **FOUR)
async def each_async(codes):
    await asyncio.sleep(0)
    return each(codes)

@app.method("whole", **FOUR)
def whole(codes):
    return eval(codes[0])

@app.method("whole_async", **FOUR)
async def whole_async(codes):
    return whole(codes)

@app.method("days", **FOUR)
def days(days: list[datetime.date], unit="day"):
    return [[getattr(day, unit), len(days)] for day in days]

@app.method("texts", **FOUR)
async def texts(texts: "Sequence[str]"):
    return [text.upper() for text in texts]

@app.method("set")
def set_to_batch(values):
    return [[value, len(values)] for value in values]

app.method("notes")(lambda: [notes.pop(0) for _ in notes[:]])
"""
AROUND = """
@app.around
def transaction():
    try:
        yield
    except Exception:
        notes.append("rollback")
        raise
    if "refuse" in notes:
        notes.clear()
        raise mwpool.HandlerError("conflict")
"""
SETTINGS = {"methods": {"set": {"batch": 2, "batch_wait": "60s"}}, "max_message": "1M"}


def together(client, method, *arguments):
    return client.gather([client.send(method, each) for each in arguments])


@pytest.mark.parametrize("around", ["", AROUND], ids=["bare", "around"])
@pytest.mark.parametrize("interpreter", interpreters())
def test_each_member_has_its_own_outcome(serve, interpreter, around):
    client = serve_python(serve, TASKS + around, interpreter=interpreter, **SETTINGS).connect()
    refusal = "mwpool.HandlerError('missing', 'no such', [1], status=404)"
    for method in ("each", "each_async"):
        good, refused, failed, none = together(
            client, method, "size", refusal, "KeyError(1)", "None"
        )
        assert (good.unwrap(), none.unwrap(), failed.error["type"]) == (4, None, "KeyError")
        kept = [refused.error[name] for name in ("type", "message", "data", "status")]
        assert kept == ["missing", "no such", [1], 404]
        answers = together(client, method, "object()", {"undecodable": 1}, "bytes(2 << 20)", "size")
        assert [each.code for each in answers] == ["handler", "bad_request", "too_large", "ok"]
        assert (answers[0].error["type"], answers[3].result) == ("bad_result", 3)

    first, *misfits, last = together(client, "days", "2024-02-29", "soon", None, "2024-03-01")
    assert (first.unwrap(), last.unwrap()) == ([29, 2], [1, 2])
    good, *others = together(client, "texts", "a", 1, None, ["b"])
    assert good.unwrap() == "A"
    for answer in [*misfits, *others, *together(client, "days", 1, 2, 3, 4)]:
        assert (answer.code, answer.error["started"]) == ("bad_request", False)
        assert answer.error["message"].startswith("the argument does not fit: ")
    assert [each.unwrap() for each in together(client, "set", "a", "b")] == [["a", 2], ["b", 2]]
    assert client.call("notes") == []


@pytest.mark.parametrize("around", ["", AROUND], ids=["bare", "around"])
def test_a_result_is_a_list_of_the_right_length_or_fails_them_all(serve, around):
    client = serve_python(serve, TASKS + "import numpy\n" + around).connect()
    for method in ("whole", "whole_async"):
        for code, results in [
            ("(1, 2, 3, 4)", [1, 2, 3, 4]),
            ("numpy.arange(4.0)", [0, 1, 2, 3]),
            ("numpy.arange(8).reshape(2, 4).T", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ]:
            assert [each.unwrap() for each in together(client, method, *[code] * 4)] == results
        for code, kind, words in [
            ("[1, 2, 3]", "bad_result", "a batch of 4 needs a list of as many results"),
            ("'abcd'", "bad_result", "the handler returned str"),
            ("numpy.array(4)", "bad_result", "the handler returned ndarray"),
            ("(each for each in codes)", "bad_result", "the handler returned generator"),
            ("1 / 0", "ZeroDivisionError", "raised ZeroDivisionError"),
        ]:
            for answer in together(client, method, *[code] * 4):
                assert answer.error["type"] == kind and words in answer.error["message"]
            assert client.call("notes") == (["rollback"] if around else [])
        if around:
            answers = together(client, method, *["notes.append('refuse') or codes"] * 4)
            assert [each.error["type"] for each in answers] == ["conflict"] * 4


RAISING = """
import mwpool, sys

app = mwpool.App()

def chained(error, text):
    try:
        int(text)
    except ValueError:
        raise error

def literal(text):
    try:
        int(text)
    except ValueError:
        raise RuntimeError("the model is not loaded")

def run(orders):
    code, text = orders[0]
    return eval(code)

app.method("shared", batch=2, batch_wait=60)(run)
app.method("alone", batch=2)(run)
app.method("number")(lambda text: int(text))
"""


def test_no_caller_is_shown_the_argument_of_another(serve):
    pool = serve_python(serve, RAISING, workers=2)
    client = pool.connect()
    for code, kind, words in [
        ("int(text)", "ValueError", "the log has its text"),
        ("{}[text]", "KeyError", "the log has its text"),
        ("mwpool.call('number', text)", "Error", "the log has its text"),
        ("literal(text)", "RuntimeError", "the model is not loaded"),
        ("chained(mwpool.HandlerError('busy', 'try later'), text)", "busy", "try later"),
        ("sys.exit(text)", "SystemExit", "the log has its text"),
    ]:
        for answer in together(client, "shared", [code, "secret"], ["", ""]):
            assert (answer.code, answer.error["type"]) == ("handler", kind)
            assert words in answer.error["message"] and "in run" in answer.error["traceback"]
            assert "secret" not in str(answer.error), code
    wait_until(lambda: pool.log_lines("KeyError: 'secret'"), "the log to have the text")
    assert "secret" in client.error("alone", ["int(text)", "secret"])["message"]


SHAPES = """
from __future__ import annotations
import dataclasses, mwpool
from collections.abc import Sequence
from typing import NotRequired, TypedDict

app = mwpool.App()

@dataclasses.dataclass
class Tree:
    name: str
    size: int = None
    parts: list[Tree] = ()

class Query(TypedDict):
    text: str
    top: NotRequired[int]

def declare(name, member):
    def count(values):
        return [len(values)] * len(values)
    count.__annotations__ = {"values": f"list[{member}]"}
    app.method(name, batch=2, batch_wait=60)(count)

declare("pair", "tuple[str, int]")
declare("row", "tuple[float, ...]")
declare("sequence", "Sequence[float]")
declare("set", "set[str]")
declare("tree", "Tree")
declare("query", "Query")
"""


def test_a_member_is_checked_all_the_way_down(serve):
    client = serve_python(serve, SHAPES).connect()
    for method, good, bad, words in [
        ("pair", ["a", 1], ["a"], "it must have 2 items, not 1"),
        ("pair", ["a", 1], ["a", "b"], "item 1: it must be a whole number"),
        ("row", [], [1, None], "item 1: it must be a number, not null"),
        ("sequence", [1, 0.5], "ab", "item 0: it must be a number"),
        ("sequence", [], 1, "it must be a list"),
        ("set", ["a"], [1], "it must be a string"),
        ("tree", {"name": "a", "size": None}, {"name": 1}, "field 'name': it must be a string"),
        ("tree", {"name": "a"}, {"name": "a", "parts": [{"name": 1}]}, "item 0: field 'name'"),
        ("query", {"text": "a"}, {"top": 1}, "field 'text' is missing"),
        ("query", {"text": "a", "top": 1}, {"text": "a", "top": "1"}, "field 'top': it must be"),
    ]:
        fitting, refused = together(client, method, good, bad)
        assert (fitting.unwrap(), refused.code) == (1, "bad_request"), method
        assert words in refused.error["message"]


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        ("batch=2)\ndef f(xs): yield", '"tasks.f" cannot have a batch: it streams'),
        ("batch=2)\ndef f(xs, other): pass", "it must take one list"),
        ("batch=2)\ndef f(text: str): pass", '"text" is annotated as str'),
        ("batch_wait=1)\ndef f(xs): pass", "has a batch_wait, but no batch"),
        ("batch=10001)\ndef f(xs): pass", "batch must be from 1 to 10000"),
        ("batch=2, batch_wait=-1)\ndef f(xs): pass", "batch_wait must be from 0 to 60 seconds"),
    ],
)
def test_a_bad_declaration_fails_the_boot(serve, declaration, words):
    path = write_code(serve.folder, f"import mwpool\napp = mwpool.App()\n@app.method({declaration}")
    pool = serve(python=str(path), interpreter=sys.executable, workers=1, wait=False)
    assert pool.wait_exit() == 1
    assert words in pool.log
