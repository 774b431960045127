"""The examples, started as their first lines say, and the shortest programs in other languages."""

import shlex
import sys
import time

import pytest
from harness import ROOT, proc, wait_until

EXAMPLES = ROOT / "contrib/examples"

PYTHON = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    print(json.dumps({"id": request["id"], "result": sum(request["params"])}))
"""


def serve_example(serve, name):
    first_line = (EXAMPLES / name).read_text().splitlines()[0]
    flags = shlex.split(first_line.partition("mwpool serve")[2])
    return serve(*flags, "--workers", "1", popen={"cwd": EXAMPLES}, env={"LC_ALL": "C"})


def assert_stops_quietly(pool):
    assert pool.stop() == 0
    assert not pool.log_lines("node: ") + pool.log_lines("ruby: ") + pool.complaints()


def is_resting(pid):
    before = proc.cpu_seconds(pid)
    time.sleep(0.5)
    return proc.cpu_seconds(pid) - before < 0.005


@pytest.mark.parametrize("name", ["stdio.js", "stdio.rb"])
def test_an_example_serves(serve, name):
    pool = serve_example(serve, name)
    client = pool.connect()
    value = {"text": "é\u2028😀\r\n" * 100_000, "list": [None, 1.5, True]}
    assert client.call("echo", value) == value
    error = client.error("add", "2", 3)
    assert (error["code"], error["message"]) == ("handler", "add takes two numbers")
    assert client.call("add", 2, 3) == 5
    assert_stops_quietly(pool)


@pytest.mark.parametrize("held", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_example_of_a_stream_serves(serve, held):
    pool = serve_example(serve, "stdio_stream.js")
    client = pool.connect()
    assert client.call("count", 0) == []
    (program,) = proc.children(*pool.worker_pids())
    with pool.connect() as reader:
        msgid = reader.send("count", 10**12, stream=True)
        assert reader.notification() == ("stream.item", [msgid, 0])
        if held:
            wait_until(lambda: is_resting(program), "the program to wait for its reader")
    assert client.call("count", 3) == [0, 1, 2]
    assert proc.alive(program)
    assert_stops_quietly(pool)


def test_python_need_not_flush(serve):
    command = [sys.executable, "-Sc", PYTHON]
    assert serve(stdio={"command": command, "methods": "add"}, workers=1).call("add", 2, 3) == 5
