"""The examples for Node and Ruby, started as their first lines say."""

import shlex

import pytest
from harness import ROOT

EXAMPLES = ROOT / "contrib/examples"


@pytest.mark.parametrize("name", ["stdio.js", "stdio.rb"])
def test_an_example_serves(serve, name):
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
    assert pool.stop() == 0
    assert not pool.log_lines("node: ") + pool.log_lines("ruby: ") + pool.complaints()
