"""A reload opens new listeners, and closes those that are gone once their calls are answered."""

import contextlib
import socket
import sys

import pytest
from harness import holds_for, proc, wait_until
from harness.clients import open_socket
from harness.gateway import Reply
from harness.jobs import TASKS, hold, release, runs
from harness.nats import NoResponders
from harness.python import write_code

KINDS = ["unix", "tcp", "zmq+ipc", "zmq+tcp"]


def plain(endpoint):
    """The same address, as that of a stream."""
    return endpoint.replace("zmq+ipc://", "unix:").replace("zmq+", "").replace("http:", "tcp:")


def is_refused(endpoint):
    try:
        open_socket(plain(endpoint)).close()
    except (ConnectionError, FileNotFoundError):
        return True
    return False


def is_cut_off(endpoint):
    """libzmq accepts for as long as its socket lasts, and would wait 30 s for a handshake."""
    with contextlib.suppress(ConnectionError), open_socket(plain(endpoint)) as newcomer:
        newcomer.settimeout(10)
        try:
            while newcomer.recv(64):
                pass
        except TimeoutError:
            return False
    return True


def services(pool):
    return {each["name"] for each in pool.status()["pools"] if each["service"]} - {"mwpool.store"}


@pytest.mark.parametrize("kind", KINDS)
def test_a_removed_listener_answers_what_it_has_and_serves_nothing_more(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], modules=probe.modules)
    busy, idle = pool.connect(endpoint), pool.connect(endpoint)
    idle.call("test.ping")
    busy.call("event.subscribe", "news")
    held, pid = probe.hold(busy)
    assert pool.reload(listen=[]) == []

    assert is_cut_off(endpoint) if kind == "zmq+tcp" else is_refused(endpoint)
    if "zmq" not in kind:
        idle.wait_closed()
    pool.call("event.fire", "news", 1)
    error = busy.error("probe.run", "late", "answer")
    assert (error["code"], error["started"]) == ("unavailable", False)
    assert list(busy.notifications) == [("event", ["mwpool/unsubscribed", None])]

    probe.release()
    assert busy.answer(held).unwrap() == pid
    if "zmq" not in kind:
        busy.wait_closed()
    wait_until(lambda: is_refused(endpoint), "the listener to close")
    assert probe.runs("late") == [] and not pool.complaints()


@pytest.mark.parametrize("kind", KINDS)
def test_a_listener_can_come_and_go_again_and_again(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(workers=1)

    def come_and_go():
        assert pool.reload(listen=[endpoint]) == []
        with pool.connect(endpoint) as client:
            assert client.call("test.ping") is True
        assert pool.reload(listen=[]) == []
        wait_until(lambda: is_refused(endpoint), "the listener to close")

    def descriptors():
        return len(proc.descriptors(pool.pid)) + len(proc.descriptors(pool.router_pid()))

    come_and_go()
    before = descriptors()
    for _ in range(8):
        come_and_go()
    wait_until(lambda: descriptors() <= before, "the descriptors to be closed")


def test_a_removed_gateway_answers_a_long_call_and_spares_its_neighbour(gateway, serve, probe):
    http = gateway(modules=probe.modules, close_timeout="200ms")
    pool, other = http.pool, serve.endpoint("http")
    assert pool.reload(listen=[http.url, other]) == []
    neighbour = pool.worker_pids("mwpool.gateway-2")
    stream, idle = http.events("?tag=news"), http.connect()
    probe.raise_flag("held")
    call = http.start("probe.run", "held", "hold")
    (pid,) = probe.wait_runs("held")
    assert pool.reload(listen=[other]) == []

    assert is_refused(http.url)
    idle.sendall(http.encode("POST", "/call/test.ping"))
    assert Reply.read(idle).refusal == (503, "unavailable")
    while stream.next() is not None:
        pass
    holds_for(3, lambda: "mwpool.gateway" in services(pool))  # a service has 2.5 s to close
    assert pool.reload(listen=[other, http.url]) == []
    assert http.call("test.ping").result is True
    probe.release()
    assert Reply.read(call).result == pid
    wait_until(lambda: services(pool) == {"mwpool.gateway-2", "mwpool.gateway-3"}, "it to go")
    assert pool.worker_pids("mwpool.gateway-2") == neighbour
    assert not pool.complaints()


def test_a_removed_bridge_finishes_its_calls_and_jobs_and_a_new_one_serves(network, folder):
    endpoint = network.node(jetstream=True).endpoint()
    code = write_code(folder, TASKS)
    pool = network.pool(modules=["test"], python=str(code), interpreter=sys.executable)
    client = network.client()
    hold(client, folder, "once", "job")
    (folder / "call.hold").touch()
    call = client.send("once", "call")
    wait_until(lambda: runs(folder, "call"), "the call to start")
    waiting = client.send("job.wait", client.call("job.submit", "echo", [1], {"delay_ms": 10**6}))
    client.call("job.get", "job")
    assert pool.reload(listen=[]) == []

    assert waiting.result()["error"]["code"] == "unavailable"
    with pytest.raises(NoResponders):
        for _ in range(1000):  # until NATS has heard that it left
            assert client.error("echo", 1)["code"] == "unavailable"
    release(folder, "call")
    assert call.result() == {"result": "call"}
    holds_for(3, lambda: services(pool))  # a service has 2.5 s to close
    release(folder, "job")
    wait_until(lambda: not services(pool), "the bridge to go")
    assert pool.reload(listen=[endpoint]) == []
    job = network.client().call("job.get", "job")
    assert (job["state"], job["attempts"]) == ("done", 1)


def test_a_reload_that_fails_opens_and_closes_nothing(serve):
    stays, added = serve.endpoint(), [serve.endpoint(kind) for kind in ("unix", "tcp", "http")]
    pool = serve(listen=[stays])
    pool.reconfigure(listen=added, pools={"default": {"modules": ["./absent.so"]}})
    assert pool.connect().error("pool.reload")["code"] == "unavailable"
    assert all(map(is_refused, added))
    assert pool.connect(stays).call("test.ping") is True
    assert pool.reload(pools={"default": {"workers": 1}}) == []
    assert not any(map(is_refused, added))


def test_a_listener_that_cannot_be_opened_fails_the_reload_and_says_why(serve):
    stays, fine = serve.endpoint("tcp"), serve.endpoint()
    pool = serve(listen=[stays])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for endpoint, cause in [
            (f"tcp://127.0.0.1:{taken.getsockname()[1]}", "Address already in use"),
            (f"zmq+{stays}", f"while {stays} is open"),
            ("systemd:api", "restart"),
        ]:
            pool.reconfigure(listen=[fine, endpoint])
            message = pool.connect().error("pool.reload")["message"]
            assert f"cannot listen on {endpoint}" in message and cause in message
            assert is_refused(fine)
    assert pool.connect(stays).call("test.ping") is True
    assert pool.pool()["generation"] == 1
