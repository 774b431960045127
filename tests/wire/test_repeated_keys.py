"""A map with two keys that JSON spells alike is an error that names the key, wherever it is met."""

import json

from harness import wait_until
from harness.python import serve_python

CODE = """
    import uuid, mwpool

    def clash(padding=0):
        return {"before": "x" * padding, 1: "a", "1": "b"} if padding >= 0 else "fine"

    def typed():
        return {uuid.UUID(int=1): "a", str(uuid.UUID(int=1)): "b"}

    def fail(padding=0):
        raise mwpool.HandlerError("Tea", "too hot", clash(padding))
"""
CLASH = {1: "a", "1": "b"}
NAMED = 'has two keys that are both "1" in JSON'


def assert_refused(ask):
    """A long reply is made in pieces, and the clash comes in a later one."""
    for padding in (0, 200_000):
        error = ask("tasks.clash", padding)
        assert (error["code"], error["type"], error["started"]) == ("handler", "bad_result", True)
        assert error["message"] == f"the result {NAMED}"
        error = ask("tasks.fail", padding)
        assert (error["type"], "data" in error, "request" in error) == ("Tea", False, True)
        assert error["message"] == f"too hot (its data {NAMED}, and was left out)"
    assert "00000000-0000-0000-0000-000000000001" in ask("tasks.typed")["message"]


def test_http_answers_500_and_a_stream_has_a_gap(serve, gateway):
    def ask(*call):
        reply = http.call(*call)
        assert reply.status == 500
        return reply.error

    http = gateway(start=lambda **settings: serve_python(serve, CODE, **settings))
    assert_refused(ask)
    assert http.call("tasks.clash", headers={"Accept": "application/msgpack"}).status == 200
    stream = http.events("?tag=t")
    for data in (CLASH, 7):
        http.pool.call("event.fire", "t", data)
    assert stream.next() == ("missed", {"missed": 1, "error": f'the event "t" {NAMED}'})
    assert stream.next() == ("message", {"tag": "t", "data": 7})


def test_nats_answers_an_error_and_the_mirror_has_a_gap(serve, network):
    def start(**settings):
        return network.pool({"events": ["t"]}, **settings)

    start.folder = serve.folder
    network.node()
    pool = serve_python(start, CODE)
    client = network.client(served=False)
    wait_until(lambda: client.try_call("pool.methods"), "the bridge to join")
    assert_refused(client.error)
    messages = client.listen("app-events.>")
    for data in (CLASH, 7):
        pool.call("event.fire", "t", data)
    wait_until(lambda: len(messages) == 2, "the events")
    assert [json.loads(each.data) for each in messages] == [
        {"missed": 1, "error": f'the event "t" {NAMED}'},
        {"tag": "t", "data": 7},
    ]


def test_the_commands_fail_and_name_the_key(serve):
    def ask(*call):
        done = pool.cli("call", "--json", *call)
        assert done.returncode == 1
        return json.loads(done.stdout)["error"]

    pool = serve_python(serve, CODE, jobs={"events": ["t"]})
    assert_refused(ask)
    job = ["job", "submit", "--id", "j", "--wait", "tasks.clash"]
    for command in (["call", "tasks.clash"], job, ["job", "get", "j"]):
        done = pool.cli(*command)
        assert (done.returncode, done.stdout, NAMED in done.stderr) == (1, "", True)

    done = pool.cli("map", "tasks.clash", input="0\n-1\n")
    first, second = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, first["error"]["type"], second["result"]) == (1, "bad_result", "fine")

    for data in (CLASH, 7):
        pool.call("event.fire", "t", data)
    done = pool.cli("events", "t", "--since", "1h", "-n", 1)
    assert (done.stdout, NAMED in done.stderr) == ("t 7\n", True)
    done = pool.cli("events", "t", "--since", "1h", "-n", 1, "--json")
    assert NAMED in json.loads(done.stdout.splitlines()[0])["error"]
