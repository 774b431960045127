"""Streams for NATS callers: plain ones, and our own."""

import asyncio
import itertools
import json
import re
import signal
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
from harness import MWPOOL, PATIENCE, ROOT, background, holds_for, run_cli, wait_until
from harness.memory import assert_peak_below
from harness.nats import LossyLink, import_from_environment
from harness.nats_callers import mwpool, python_client
from harness.python import virtual_environment
from harness.streamers import Streamers

LAME_DUCK = 'lame_duck_duration: "30s"\nlame_duck_grace_period: "3s"'


@pytest.fixture
def streamers(folder):
    return Streamers(folder)


class PlainStream:
    """One stream, read with nats-py alone. It acks nothing by itself."""

    def __init__(self, client, method, *args, headers=None, data=None):
        async def keep(message):
            self.messages.append(message)

        self.messages, self._client = [], client
        inbox = client.connection.new_inbox()
        self._subscription = client.run(client.connection.subscribe(inbox, cb=keep))
        headers = {"Mwpool-Stream": "1"} | (headers or {})
        data = json.dumps(args).encode() if data is None else data
        client.run(client.connection.publish(f"app.{method}", data, inbox, headers))

    def wait(self, count):
        wait_until(lambda: len(self.messages) >= count, f"{count} messages")
        return self.messages[count - 1]

    def reply(self, message, data=b""):
        self._client.run(self._client.connection.publish(message.reply, data))

    def leave(self):
        self._client.run(self._subscription.unsubscribe())

    def to_end(self, loads=json.loads):
        """The items and the answer, once their numbers have been checked."""

        def find_end():
            return [n for n, each in enumerate(self.messages) if "Mwpool-End" in each.headers]

        wait_until(find_end, "the stream's end")
        *items, end = self.messages[: find_end()[0] + 1]
        numbers = [int(each.headers["Mwpool-Item"]) for each in items]
        assert numbers == list(range(1, int(end.headers["Mwpool-End"]) + 1))
        return [loads(each.data)["item"] for each in items], loads(end.data)


def test_a_plain_client_gets_numbered_items_and_then_the_answer(network, streamers):
    network.node("max_payload: 262144")
    network.pool(python=streamers.path, workers=1)
    client = network.client()
    assert PlainStream(client, "count", 500).to_end() == (list(range(500)), {"result": None})
    assert PlainStream(client, "each").to_end() == ([], {"result": None})
    assert client.call("count", 3) == [0, 1, 2]
    assert client.error("fail", 0)["status"] == 422
    for method, args, count, member, value in [
        ("fail", [2], 2, "status", 422),
        ("die", [2], 2, "code", "crashed"),
        ("clash", [], 1, "type", "bad_result"),
        ("sized", [1, 200_000, 1, 300_000, 1], 3, "code", "too_large"),
        ("no.such", [], 0, "code", "not_found"),
    ]:
        stream = PlainStream(client, method, *args)
        items, answer = stream.to_end()
        assert (len(items), answer["error"][member]) == (count, value)
        assert client.call("test.ping") and len(stream.messages) == count + 1
    assert PlainStream(client, "count", data=b"{").to_end()[1]["error"]["code"] == "bad_request"

    packed = {"Content-Type": "application/msgpack"}
    stream = PlainStream(client, "each", headers=packed, data=msgpack.packb([b"\xff"]))
    assert stream.to_end(msgpack.unpackb) == ([b"\xff"], {"result": None})
    binary = {"Content-Type": "application/octet-stream"}
    stream = PlainStream(client, "each", headers=binary, data=b"\xff")
    assert (stream.wait(1).data, json.loads(stream.wait(2).data)) == (b"\xff", {"result": None})


@pytest.mark.slow
def test_a_plain_client_paces_its_stream_and_may_leave_it_in_three_ways(network, streamers):
    network.node()
    pool = network.pool(python=streamers.path, workers=2, send_timeout="2s")
    client = network.client()
    stream = PlainStream(client, "endless", "paced", 10_000)
    stream.wait(100)
    holds_for(0.2, lambda: client.call("test.ping") and streamers.made("paced") < 200)
    for taken in range(100, 500, 50):
        stream.reply(stream.wait(taken))
    stream.reply(stream.wait(500), b"cancel")
    items, answer = stream.to_end()
    assert [item[0] for item in items] == list(range(len(items)))
    assert answer["error"]["code"] == "cancelled"
    streamers.wait_cancelled("paced")

    unread = PlainStream(client, "endless", "unread", 10_000)
    stream = PlainStream(client, "count", 100_000, 0.01)
    stream.wait(1)
    stream.leave()
    assert unread.to_end()[1]["error"]["code"] == "cancelled"
    wait_until(lambda: not any(each["in_flight"] for each in pool.workers()), "the cancels")


def test_a_limit_that_a_reload_lowers_ends_the_stream_with_an_error_and_no_gap(network, streamers):
    node = network.node("max_payload: 1MB")
    network.pool(python=streamers.path, workers=1)
    stream = PlainStream(network.client(), "sized", 1, None, 100_000, 1, 1)
    stream.wait(1)
    node.reload("max_payload: 65536")
    streamers.release()
    items, answer = stream.to_end()
    assert (items, answer["error"]["code"]) == (["x", ""], "too_large")


def test_our_clients_stream_and_cancel(network, streamers):
    async def read_async():
        async with mwpool.AsyncClient(node.endpoint()) as client:
            return [item async for item in client.stream("count", 3)]

    node = network.node()
    network.pool(python=streamers.path, workers=2)
    network.client()
    call = ["call", "--stream", "--connect", node.endpoint()]
    assert run_cli(*call, "count", 20_000).stdout.split() == [str(n) for n in range(20_000)]
    done = run_cli(*call, "fail", 2)
    assert (done.returncode, done.stdout) == (1, "0\n1\n") and "no more" in done.stderr
    with background([MWPOOL, *call, "silent", "command"], stdout=subprocess.PIPE) as command:
        command.stdout.readline()
        command.send_signal(signal.SIGINT)
        streamers.wait_cancelled("command")

    with python_client(node.endpoint()) as client:
        assert list(client.stream("each", key := uuid.uuid4(), None, x=1)) == [key, None, 1]
        with pytest.raises(mwpool.Error) as caught:
            (items := []).extend(client.stream("fail", 2))
        assert (items, caught.value.status) == ([0, 1], 422)
        with pytest.raises(mwpool.Error, match="timeout"):
            list(client.options(timeout=0.3).stream("count", 1000, 0.02))
        with client.stream("endless", "slow", 10_000) as stream:
            wait_until(lambda: client.call("test.ping") and streamers.made("slow") > 100)
            holds_for(0.2, lambda: client.call("test.ping") and streamers.made("slow") < 200)
            assert [item[0] for item in itertools.islice(stream, 500)] == list(range(500))
        streamers.wait_cancelled("slow")
    assert asyncio.run(read_async()) == [0, 1, 2]


def test_the_manuals_plain_client_reads_a_stream(network):
    node = network.node()
    network.pool()
    network.client()
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/nats.md").read_text(), re.S)
    command = [virtual_environment("nats") / "bin/python", "-c"]
    out = subprocess.check_output(
        [*command, code.replace("127.0.0.1:4222", node.address)], timeout=PATIENCE
    )
    assert out == b"0\n1\n2\n"


def read_with_command(endpoint, *words):
    done = run_cli("call", "--stream", "--json", "--connect", endpoint, *words, timeout=90)
    items = [json.loads(line) for line in done.stdout.splitlines()]
    return (items[:-1], items[-1]["error"]["code"]) if done.returncode else (items, None)


def read_with_python(endpoint, *words):
    items = []
    with python_client(endpoint) as client:
        try:
            items.extend(client.stream(*words))
        except mwpool.Error as error:
            return items, error.code
    return items, None


each_reader = pytest.mark.parametrize("read", [read_with_command, read_with_python])


@pytest.mark.slow
@each_reader
def test_an_item_that_nats_loses_is_an_error_to_our_clients(network, streamers, read):
    node = network.node(alone=True)
    network.pool(python=streamers.path, workers=1)
    network.client()
    endpoint = LossyLink(node, b"Mwpool-Item: 4\r\n").endpoint
    assert read(endpoint, "count", 9, 0.02) == ([0, 1, 2], "disconnected")


@pytest.mark.slow
@pytest.mark.parametrize("moving", ["bridge", "readers"])
def test_a_stream_outlasts_a_move_to_another_node(network, streamers, moving):
    first, _, last = network.cluster(3, LAME_DUCK, jetstream=False)
    pool = network.pool(
        {"servers": []}, {"endpoint": last.endpoint()}, python=streamers.path, workers=2
    )
    network.client()
    import_from_environment("nats")
    with ThreadPoolExecutor() as threads:
        readers = (read_with_command, read_with_python)
        found = [threads.submit(read, first.endpoint(), "count", 4000, 0.001) for read in readers]
        pool.wait_busy("count", 2)
        (last if moving == "bridge" else first).signal(signal.SIGUSR2)
        assert [each.result() for each in found] == [(list(range(4000)), None)] * 2


@pytest.mark.slow
@each_reader
def test_a_stream_crosses_accounts(network, streamers, folder, read):
    node = network.node("""
        accounts {
            A {users: [{user: caller, password: p}]
               imports: [{service: {account: B, subject: "app.>"}}]}
            B {users: [{user: bridge, password: p}]
               exports: [{service: "app.>", response_type: stream}]}
        }
        no_auth_user: caller
    """)
    (folder / "password").write_text("p")
    network.pool(
        {"user": "bridge", "password_file": "password"}, python=streamers.path, send_timeout="5s"
    )
    network.client()
    assert read(node.endpoint(), "sized", *[10_000] * 500) == (["x" * 10_000] * 500, None)


@pytest.mark.slow
@each_reader
def test_a_stream_that_a_stop_ends_has_its_items_and_then_the_error(network, streamers, read):
    node = network.node()
    pool = network.pool(python=streamers.path, workers=1, timeout="1s")
    network.client()
    with ThreadPoolExecutor() as threads:
        found = threads.submit(read, node.endpoint(), "count", 100_000, 0.001)
        pool.wait_busy("count")
        pool.stop()
        items, code = found.result()
    assert items and (items, code) == (list(range(len(items))), "unavailable")


@pytest.mark.slow
def test_an_outage_ends_a_stream_with_no_gap_and_frees_its_worker(network, streamers):
    node = network.node()
    pool = network.pool(python=streamers.path, workers=2, send_timeout="1h")
    client = network.client()
    with ThreadPoolExecutor() as threads:
        readers = (read_with_command, read_with_python)
        found = [
            threads.submit(read, node.endpoint(), "endless", read.__name__) for read in readers
        ]
        for read in readers:
            wait_until(lambda read=read: streamers.made(read.__name__) > 20_000, "a second window")
        node.stop()
        for items, code in (each.result() for each in found):
            assert items and (items, code) == ([[n, ""] for n in range(len(items))], "disconnected")
    node.start()
    for read in readers:
        streamers.wait_cancelled(read.__name__)
    wait_until(lambda: client.try_call("count", 2) == [0, 1], "the bridge to serve again")
    assert not pool.incidents()


@pytest.mark.slow
def test_items_that_nats_does_not_take_wait_up_to_a_limit(network, streamers):
    node = network.node("max_pending: 1GB\nwrite_deadline: 60s", alone=True)
    pool = network.pool(python=streamers.path, workers=1, concurrency=400, timeout="5m")
    client = network.client()
    packed = {"headers": {"Content-Type": "application/msgpack"}, "data": msgpack.packb([10**6])}
    streams = [PlainStream(client, "late", **packed) for _ in range(400)]
    for stream in streams:
        stream.wait(1)
    node.signal(signal.SIGSTOP)
    streamers.release()
    wait_until(lambda: not any(each["in_flight"] for each in pool.workers()), "the last items")
    node.signal(signal.SIGCONT)
    ends = set()
    for stream in streams:
        items, answer = stream.to_end(msgpack.unpackb)
        ends.add((len(items), answer.get("error", {}).get("code")))
    assert ends == {(2, None), (1, "overloaded")}
    assert PlainStream(client, "count", 3).to_end() == ([0, 1, 2], {"result": None})


@pytest.mark.slow
def test_many_floods_at_once_lose_nothing_in_a_small_bridge(network):
    node = network.node()
    pool = network.pool(workers=12)
    network.client()
    with ThreadPoolExecutor(12) as threads:
        found = [
            threads.submit(read_with_command, node.endpoint(), "test.count", 30_000)
            for _ in range(12)
        ]
        assert all(each.result() == (list(range(30_000)), None) for each in found)
    assert_peak_below(*pool.worker_pids("mwpool.nats"), 128 * 1024 * 1024)
