"""The server's events about a method reach only those whose listener lets them call it."""

import json

import pytest
from harness import wait_until
from harness.python import serve_python

CODE = """
    import os, mwpool

    def open(crashes=False):
        mwpool.progress("half")
        if crashes:
            os.abort()

    def secret(crashes=False):
        open(crashes)
"""
ALLOW = ["tasks.open", "event.*"]
GLOBS = ["mwpool/[pji]*", "own"]
FIRED = ["mwpool/progress", "mwpool/job/progress", "mwpool/job/done"]
FIRED += ["mwpool/progress", "mwpool/incident"]
SEEN = [(tag, "tasks.open") for tag in FIRED] + [("own", "tasks.secret")]


def run_both(pool):
    """Fires FIRED for each method, and then an event of a user's that only looks like one."""
    owner = pool.connect()
    owner.call("event.subscribe", "mwpool/incident")
    for method in ("tasks.secret", "tasks.open"):
        owner.call(method)
        owner.call("job.wait", owner.call("job.submit", method, []))
        owner.error(method, True)
        assert owner.event()[1]["method"] == method
    owner.call("event.fire", "own", {"method": "tasks.secret"})


def until_own(events):
    seen = []
    for tag, data in events:
        seen.append((tag, data["method"]))
        if tag == "own":
            break
    return seen


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_a_subscriber_hears_only_of_methods_that_it_may_call(serve, kind):
    endpoint = serve.endpoint(kind)
    listen = [{"endpoint": endpoint, "allow": ALLOW}]
    pool = serve_python(serve, CODE, listen=listen, jobs={"events": GLOBS})
    guest = pool.connect(endpoint)
    for glob in GLOBS:
        guest.call("event.subscribe", glob)
    run_both(pool)
    assert until_own(iter(guest.event, None)) == SEEN
    through = {"through": guest.call("event.mark", "test")}
    kept = guest.call("event.history", through)["events"]
    assert until_own((each["tag"], each["data"]) for each in kept) == SEEN
    assert len(pool.call("event.history", through)["events"]) == 2 * len(FIRED) + 1


def test_so_does_an_http_stream(serve, gateway):
    http = gateway({"allow": ALLOW}, lambda **settings: serve_python(serve, CODE, **settings))
    stream = http.events()
    run_both(http.pool)
    events = ((event["tag"], event["data"]) for _, event in iter(stream.next, None))
    assert until_own(each for each in events if "/worker/" not in each[0]) == SEEN


def test_so_does_nats(serve, network):
    def start(**settings):
        return network.pool({"events": GLOBS}, {"allow": ["tasks.open"]}, **settings)

    start.folder = serve.folder
    network.node()
    messages = network.client(served=False).listen("app-events.>")
    run_both(serve_python(start, CODE))
    wait_until(lambda: messages and messages[-1].subject.endswith(".own"), "the events")
    events = [json.loads(each.data) for each in messages]
    assert until_own((each["tag"], each["data"]) for each in events) == SEEN


def test_whoever_may_read_incidents_hears_of_all(serve):
    endpoint = serve.endpoint()
    listen = [{"endpoint": endpoint, "allow": ["event.subscribe", "pool.incidents"]}]
    pool = serve_python(serve, CODE, listen=listen)
    watcher = pool.connect(endpoint)
    watcher.call("event.subscribe", GLOBS[0])
    pool.connect().error("tasks.secret", True)
    tag, incident = watcher.event()
    assert (tag, incident["method"]) == ("mwpool/incident", "tasks.secret")
