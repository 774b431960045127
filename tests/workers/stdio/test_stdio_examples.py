"""The examples for Node and Ruby, started as their first lines say."""

import shlex
import time

import pytest
from harness import ROOT, proc, wait_until

EXAMPLES = ROOT / "contrib/examples"


def is_resting(pid):
    before = proc.cpu_seconds(pid)
    time.sleep(0.5)
    return proc.cpu_seconds(pid) == before


@pytest.mark.parametrize("held", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["stdio.js", "stdio.rb"])
def test_an_example_serves(serve, name, held):
    first_line = (EXAMPLES / name).read_text().splitlines()[0]
    flags = shlex.split(first_line.partition("mwpool serve")[2])
    pool = serve(*flags, "--workers", "1", popen={"cwd": EXAMPLES}, env={"LC_ALL": "C"})
    client = pool.connect()
    value = {"text": "é\u2028😀\r\n" * 100_000, "list": [None, 1.5, True]}
    assert client.call("echo", value) == value
    assert client.call("add", 2, 3) == 5
    error = client.error("add", "2", 3)
    assert (error["code"], error["type"], error["status"]) == ("handler", "-32602", 400)
    assert error["message"] == "add takes two numbers"
    assert client.call("count", 3) == [0, 1, 2]
    assert client.call("count", 0) == []
    (program,) = proc.children(*pool.worker_pids())
    with pool.connect() as reader:
        msgid = reader.send("count", 10**12, stream=True)
        assert reader.notification() == ("stream.item", [msgid, 0])
        if held:
            wait_until(lambda: is_resting(program), "the program to wait for its reader")
    assert client.call("add", 1, 1) == 2
    assert proc.alive(program)
    assert pool.stop() == 0
    assert not pool.log_lines("node: ") + pool.log_lines("ruby: ") + pool.complaints()
