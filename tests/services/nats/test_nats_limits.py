"""Whatever limit NATS puts on a message, and whenever it changes, more is `too_large`."""

import json
import subprocess

import pytest
from harness import MWPOOL, background, wait_until
from harness.nats import SlowLink
from harness.nats_callers import each_caller, python_client, refusal

LARGE = 100_000
HIGH, LOW = "max_payload: 1MB", "max_payload: 65536"
# A client is told its account's limit only after its login.
ACCOUNT = """
    accounts {A {users: [{user: ann, password: p}], limits {max_payload: 65536}, jetstream: true}}
    no_auth_user: ann
"""


def assert_too_large(error):
    assert (error["code"], error["started"]) == ("too_large", True)


def assert_job_is_too_large(client):
    job = client.call("job.wait", client.call("job.submit", "probe.bytes", [LARGE]))
    assert job["state"] == "failed"
    assert_too_large(job["error"])


def assert_event_is_missed(pool, client):
    events = client.listen("app-events.>")

    def is_heard():
        pool.call("event.fire", "user/small", 0)
        return events

    wait_until(is_heard)
    pool.call("event.fire", "user/large", "x" * LARGE)
    wait_until(lambda: json.loads(events[-1].data) == {"missed": 1}, "the gap to be reported")


def test_an_accounts_limit_holds_for_replies_jobs_and_events(network, probe):
    link = SlowLink(network.node(ACCOUNT, jetstream=True), late=0.3)
    pool = network.pool({"events": "user/*"}, {"endpoint": link.endpoint}, modules=probe.modules)
    client = network.client()
    assert_too_large(client.error("probe.bytes", LARGE))
    assert_job_is_too_large(client)
    assert_event_is_missed(pool, client)
    assert not pool.log_lines("lost the connection") and not pool.log_lines("could not be sent")


@each_caller
def test_our_clients_keep_to_an_accounts_limit(network, call):
    node = network.node(ACCOUNT)
    network.pool()
    network.client()
    assert call(SlowLink(node, late=0.3).endpoint, "test.echo", "x" * LARGE) == ("too_large", False)
    assert call(node.endpoint(), "test.echo", "x" * 60_000) == "x" * 60_000


def test_a_limit_that_a_reload_lowers_costs_no_call_its_reply(network, probe):
    """NATS tells no client of it, but closes the connection of one that sends too much."""
    node = network.node(HIGH)
    pool = network.pool(modules=probe.modules, workers=1)
    client = network.client()
    replies = client.listen("_INBOX.own.*")
    probe.hold(pool.connect())
    sizes = [10, 20_000, LARGE, 10, LARGE, 20_000, 10]
    for number, size in enumerate(sizes):
        call = client.connection.publish("app.probe.bytes", b"[%d]" % size, f"_INBOX.own.{number}")
        client.run(call)
    wait_until(lambda: pool.pool()["queued"] == len(sizes))
    node.reload(LOW)
    probe.release()
    wait_until(lambda: len(replies) >= len(sizes), "the replies")
    wait_until(lambda: client.try_call("test.ping"))
    codes = [(e.subject[-1], json.loads(e.data).get("error", {}).get("code")) for e in replies]
    assert sorted(codes) == [(str(n), "too_large" if n in (2, 4) else None) for n in range(7)]


@pytest.mark.parametrize("what", ["job", "event"])
def test_a_limit_that_a_reload_lowers_holds_for_jobs_and_events(network, probe, what):
    node = network.node(HIGH, jetstream=True)
    pool = network.pool({"events": "user/*"}, modules=probe.modules)
    client = network.client()
    # A reload turns JetStream off for a moment, and a bridge that starts then waits to try again.
    wait_until(lambda: client.try_call("job.submit", "test.ping"), "the streams")
    node.reload(LOW)
    if what == "event":
        assert_event_is_missed(pool, client)
        return
    job = client.call("job.submit", "probe.bytes", [LARGE])
    wait_until(lambda: (client.try_call("job.get", job) or {}).get("state") == "failed", timeout=9)
    assert_too_large(client.call("job.get", job)["error"])


def test_a_limit_that_a_reload_lowers_is_named_to_our_clients(network):
    node = network.node(HIGH)
    network.pool()
    network.client()
    command = [MWPOOL, "map", "test.echo", "--jobs", "1", "--connect", node.endpoint()]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with python_client(node.endpoint()) as client, background(command, **pipes) as mapping:

        def map_one(line):
            mapping.stdin.write(f"{line}\n")
            return json.loads(mapping.stdout.readline())

        assert client.call("test.ping") and map_one(1) == {"result": 1}
        node.reload("max_payload: 4096")
        assert refusal(client.call, "test.echo", "x" * 5000) == ("too_large", False)
        error = map_one("x" * 5000)["error"]
        assert (error["code"], error["started"]) == ("too_large", False)


def test_a_limit_that_a_reload_raises_is_found(network):
    node = network.node(LOW)
    pool = network.pool()
    network.client()
    with python_client(node.endpoint()) as client:

        def passes():
            try:
                return client.call("test.echo", "x" * LARGE) == "x" * LARGE
            except Exception as error:
                assert error.code == "too_large"
                return False

        assert not passes()
        node.reload(HIGH)
        wait_until(passes)
    assert not pool.complaints()


def test_a_limit_that_a_restart_lowers_holds_for_the_job_that_was_running(network, folder):
    source = "import os, time\ndef large():\n    open('began', 'w').close()\n"
    source += f"    while not os.path.exists('go'): time.sleep(0.01)\n    return 'x' * {LARGE}\n"
    (folder / "tasks.py").write_text(source)
    node = network.node(HIGH, jetstream=True)
    pool = network.pool(python="tasks.py", modules=["test"], workers=2)
    client = network.client()
    job = client.call("job.submit", "tasks.large")
    wait_until((folder / "began").exists)
    node.stop()
    pool.wait_log("lost the connection")
    (folder / "go").touch()
    node.configure(LOW)
    node.start()
    wait_until(lambda: (client.try_call("job.get", job) or {}).get("state") == "failed")
    assert_too_large(client.call("job.get", job)["error"])


def test_a_queued_job_that_is_over_a_lowered_limit_waits_and_holds_up_no_other(network, probe):
    node = network.node(HIGH, jetstream=True)
    pool = network.pool({"job_lease": "2s"}, modules=probe.modules, workers=1)
    client = network.client()
    probe.raise_flag("held")
    client.call("job.submit", "probe.run", ["held", "hold"])
    probe.wait_runs("held")
    large = client.call("job.submit", "test.echo", ["x" * LARGE])
    small = client.call("job.submit", "test.ping")
    node.reload(LOW)
    probe.release()
    wait_until(lambda: (client.try_call("job.get", small) or {}).get("state") == "done")
    pool.wait_log(large, "max_payload")
    node.reload(HIGH)
    wait_until(lambda: (client.try_call("job.get", large) or {}).get("state") == "done")
