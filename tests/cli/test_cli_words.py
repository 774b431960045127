"""What is typed for a command reaches it as it was typed."""

import json
import os
import subprocess

import pytest
from harness import MWPOOL, PATIENCE, background, holds_for, run_cli, wait_until

SAY = {"exec": {"say": "printf [%s]"}, "methods": {"say": {"allow_options": True}}}
WORDS = [
    *("1.10", "007", "1e3", "1e999", "-0", "1.0", "7", str(2**64), "true", "null", " 1 ", ""),
    *("[1]", '"x"', '{"$bytes": "AP8="}', '{"k": 1, "k": 2}', "a=b", "after", "two  words "),
]
SAID = "".join(f"[{word}]" for word in WORDS)


def result(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_words_stay(endpoint):
    assert result(run_cli("call", "--connect", endpoint, "say", *WORDS)) == SAID
    assert result(run_cli("job", "submit", "--connect", endpoint, "--wait", "say", *WORDS)) == SAID
    done = run_cli("map", "--connect", endpoint, "say", input="\n".join(WORDS))
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert answers == [{"result": f"[{word}]"} for word in WORDS]


@pytest.mark.parametrize("kind", ["tcp", "zmq+ipc"])
def test_a_command_gets_its_words_where_only_it_is_allowed(serve, kind):
    endpoint = serve.endpoint(kind)
    serve(listen=[{"endpoint": endpoint, "allow": ["say", "job.submit", "job.wait"]}], **SAY)
    assert_words_stay(endpoint)


def test_a_command_gets_its_words_over_nats(network):
    endpoint = network.node(jetstream=True).endpoint()
    network.pool(listener={"allow": ["say", "job.*"]}, **SAY)
    wait_until(lambda: run_cli("job", "list", "--connect", endpoint).returncode == 0)
    assert_words_stay(endpoint)


def test_no_word_is_changed_when_it_comes_alone(serve):
    pool = serve(**SAY)
    for word in WORDS:
        assert result(pool.cli("call", "say", word)) == f"[{word}]"


def test_a_name_that_is_not_utf8_is_a_word_and_a_file_is_the_input(serve, folder):
    pool = serve(exec={"cat": "cat"})
    name = b"caf\xe9"
    (folder / os.fsdecode(name)).write_text("named")
    (folder / "1.10").write_text("by number")
    assert result(pool.cli("call", "cat", os.fsdecode(name))) == "named"
    assert result(pool.cli("map", "cat", input=name, text=False)) == {"result": "named"}
    words = ["/dev/stdin", f"@{folder}/1.10", "1.10"]
    assert result(pool.cli("call", "cat", *words)) == "by number" * 2


def test_other_methods_get_json_and_args_overrules_either(serve):
    pool = serve(modules=["test"], **SAY)
    assert result(pool.cli("call", "test.echo", "1.10")) == 1.1
    assert result(pool.cli("call", "--args", "json", "say", "1.10", '"x"')) == "[1.1][x]"
    for word in ("1.10", "@home", "a=b"):
        assert result(pool.cli("call", "--args", "text", "test.echo", word)) == word
    assert result(pool.cli("map", "--args", "text", "test.echo", input="7")) == {"result": "7"}
    assert pool.cli("call", "--args", "yaml", "say").returncode == 2


def test_words_for_a_server_that_is_still_booting_stay_too(serve, probe):
    probe.raise_flag("hold_birth")
    pool = serve(modules=probe.modules, wait=False, **SAY)
    wait_until(pool.try_status, "the router")
    command = [MWPOOL, "call", "--connect", pool.control, "say", "1.10"]
    with background(command, stdout=subprocess.PIPE) as process:
        wait_until(lambda: pool.status()["connections"] > 1, "the command to connect")
        holds_for(0.1, lambda: process.poll() is None)
        probe.lower_flag("hold_birth")
        assert json.loads(process.communicate(timeout=PATIENCE)[0]) == "[1.10]"


def test_a_caller_learns_nothing_of_a_command_that_it_may_not_call(serve):
    endpoint = serve.endpoint()
    pool = serve(listen=[{"endpoint": endpoint, "allow": ["test.*"]}], modules=["test"], **SAY)
    assert pool.call("pool.is_command", "say") is True
    client = pool.connect(endpoint)
    for method in ("say", "test.echo", "absent"):
        assert client.call("pool.is_command", method) is False
    assert client.error("pool.is_command", "x" * 256)["code"] == "bad_request"
