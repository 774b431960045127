"""Nothing in the server grows with the number of calls, connections or workers that it has seen."""

import socket
import struct

import pytest
from harness import SANITIZED, pack, proc, wait_until
from harness.clients import open_socket

RESET = struct.pack("ii", 1, 0)
# Buffers for calls in flight come and go. With long bursts they swing by as much as a leak adds.
BURST = 5


def count_descriptors(*pids):
    return [len(proc.descriptors(pid)) for pid in pids]


def wait_descriptors(pids, baseline):
    def are_back():
        return all(now <= then for now, then in zip(count_descriptors(*pids), baseline))

    wait_until(are_back, f"the descriptors to return to {baseline}")


@pytest.mark.skipif(SANITIZED, reason="ASan keeps freed memory, and checks for leaks itself")
@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_good_and_failed_calls_on_one_connection_leave_the_routers_memory_flat(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], workers=1)
    client, router = pool.connect(endpoint), pool.router_pid()

    def send_one_of_each(number):
        sent = [
            client.send("test.echo", number, meta={"trace": str(number)}),
            client.send("test.sleep", "soon"),
            client.send(f"no.such{number}"),
            client.send("pool.status"),
            client.send("test.sleep", 60, timeout_ms=1),
            client.send("test.sleep", 60),
        ]
        client.notify("pool.cancel", sent[-1])
        return sent

    def churn(start, stop):
        for first in range(start, stop, BURST):
            sent = [each for n in range(first, first + BURST) for each in send_one_of_each(n)]
            codes = {answer.code for answer in client.gather(sent)}
            assert codes == {"ok", "bad_request", "not_found", "denied", "timeout", "cancelled"}
        return proc.memory(router, "RssAnon")

    warm = churn(0, 2000)
    assert churn(2000, 12_000) - warm < 10_000 * 64, "a record is left for some kind of call"


@pytest.mark.parametrize("kind", ["tcp", "zmq+tcp", "http"])
def test_silent_disconnects_leave_no_descriptor_behind(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], workers=1)
    pids = [pool.pid, pool.router_pid()]
    pids += pool.worker_pids("mwpool.gateway") if kind == "http" else []
    baseline = count_descriptors(*pids)
    unfinished = b"POST /call/" if kind == "http" else pack([0, 1, "test.ping", []])[:-1]
    for number in range(2000):
        with open_socket("tcp://" + endpoint.partition("://")[2]) as sock:
            if number & 1:
                sock.sendall(unfinished)
            if number & 2:
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET)
        if number % 100 == 99:
            wait_descriptors(pids, baseline)


@pytest.mark.parametrize("deaths", [30, pytest.param(2000, marks=pytest.mark.slow)])
def test_replaced_workers_leave_no_descriptor_behind(serve, deaths):
    pool = serve(modules=["test", "fault"], workers=1, quarantine_after=0)
    client = pool.connect()
    client.call("test.ping")
    pids = [pool.pid, pool.router_pid(), *pool.template_pids()]
    baseline = count_descriptors(*pids, *pool.worker_pids())
    for _ in range(deaths):
        assert client.error("fault.exit")["code"] == "crashed"
    wait_descriptors([*pids, client.call("test.pid")], baseline)
