"""Streams through the Python clients."""

import asyncio
import gc
import itertools
import os
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
from harness import PATIENCE, ROOT, wait_until
from harness.streamers import Flooder, Streamers

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool

MANY = 40_000  # more than two windows
both_transports = pytest.mark.parametrize(
    "kind", ["tcp", pytest.param("zmq+ipc", marks=pytest.mark.slow)]
)


@pytest.fixture
def streamers(folder):
    return Streamers(folder)


def start(serve, streamers, kind="tcp", **settings):
    endpoint = serve.endpoint(kind)
    return serve(python=streamers.path, listen=[endpoint], **{"workers": 2} | settings), endpoint


def until_failure(stream):
    items = []
    with pytest.raises(mwpool.Error) as caught:
        items.extend(stream)
    return items, caught.value


@pytest.mark.parametrize("kind", ["unix", "zmq+tcp"])
def test_items_arrive_in_order_and_as_they_left_and_then_the_error(serve, streamers, kind):
    _, endpoint = start(serve, streamers, kind, retries=2)
    values = [None, b"", uuid.uuid4(), {Decimal("1.5")}, bytes(3_000_000), 0]
    with mwpool.Client(endpoint) as client:
        assert list(client.stream("count", MANY)) == list(range(MANY))
        assert list(client.stream("each", *values, last=7)) == [*values, 7]
        assert list(client.stream("each")) == []
        assert list(client.stream("test.ping")) == [True]
        assert list(client.options(meta={"trace": "t"}).stream("meta")) == [{"trace": "t"}]
        items, error = until_failure(stream := client.stream("fail", 3))
        assert (items, error.code, error.status) == ([0, 1, 2], "handler", 422)
        assert list(stream) == []
        items, error = until_failure(client.stream("die", 3))
        assert (items, error.code) == ([0, 1, 2], "crashed")
        assert until_failure(client.stream("no.such"))[1].started is False


def test_threads_read_their_own_streams_on_one_connection(serve, streamers):
    _, endpoint = start(serve, streamers)
    totals = range(5000, 5008)
    with mwpool.Client(endpoint) as client, ThreadPoolExecutor(8) as threads:
        for _ in range(300):  # past the msgids of one byte
            client.call("test.ping")
        found = threads.map(lambda total: list(client.stream("count", total)), totals)
        assert list(found) == [list(range(total)) for total in totals]


@both_transports
def test_a_slow_reader_holds_up_only_its_handler_and_loses_nothing(serve, streamers, kind):
    _, endpoint = start(serve, streamers, kind)
    with mwpool.Client(endpoint) as client, client.stream("endless", "slow", 10_000) as stream:
        assert next(stream)[0] == 0
        wait_until(lambda: client.call("test.ping") and streamers.made("slow") > 100)
        assert sum(client.stream("count", MANY)) == sum(range(MANY))
        assert streamers.made("slow") < 200
        assert [item[0] for item in itertools.islice(stream, 500)] == list(range(1, 501))
    streamers.wait_cancelled("slow")


def test_every_way_of_leaving_cancels(serve, streamers):
    def interrupt(*_):
        raise KeyboardInterrupt

    _, endpoint = start(serve, streamers)
    with mwpool.Client(endpoint) as client, ThreadPoolExecutor() as threads:
        for _ in client.stream("silent", "break"):
            break
        streamers.wait_cancelled("break")

        cycle = [client.stream("endless", "garbage")]
        cycle.append(cycle)
        next(cycle[0])
        del cycle
        gc.collect()
        streamers.wait_cancelled("garbage")

        next(stream := client.stream("silent", "closed"))
        rest = threads.submit(list, stream)
        stream.close()
        assert rest.result(PATIENCE) == []
        streamers.wait_cancelled("closed")

        next(stream := client.stream("silent", "interrupted"))
        before = signal.signal(signal.SIGALRM, interrupt)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            next(stream)
        signal.signal(signal.SIGALRM, before)
        streamers.wait_cancelled("interrupted")
        assert until_failure(stream)[1].code == "cancelled"

        next(stream := client.stream("silent", "client"))
    streamers.wait_cancelled("client")
    assert until_failure(stream)[1].code == "cancelled"


def test_a_stream_that_is_collected_in_mid_call_is_cancelled(serve, streamers):
    _, endpoint = start(serve, streamers)
    with mwpool.Client(endpoint) as client:
        held = [client.stream("silent", "inside")]
        next(held[0])
        client._handle.driver().run(held.clear)
        streamers.wait_cancelled("inside")


def test_the_clients_timeout_is_for_each_item_and_an_option_for_them_all(serve, streamers):
    _, endpoint = start(serve, streamers)
    with mwpool.Client(endpoint, timeout=0.4) as client:
        assert list(client.stream("count", 18, 0.05)) == list(range(18))
        items, error = until_failure(client.stream("silent", "idle"))
        assert (items, error.code) == ([0], "timeout") and "no item for 0.4 s" in error.message
        streamers.wait_cancelled("idle")
        items, error = until_failure(client.options(timeout=0.3).stream("count", 1000, 0.02))
        assert error.code == "timeout" and items == list(range(len(items)))


@both_transports
def test_a_stream_that_loses_its_connection_is_not_sent_again(serve, streamers, kind):
    pool, endpoint = start(serve, streamers, kind)
    pool.router_may_restart = True
    with mwpool.Client(endpoint) as client:
        next(stream := client.stream("silent", "lost"))
        os.kill(pool.router_pid(), signal.SIGKILL)
        items, error = until_failure(stream)
        assert (items, error.code, error.started) == ([], "disconnected", True)
        assert client.call("test.ping") and streamers.made("lost") == 1


@both_transports
def test_the_async_client_reads_streams_together_and_cancels(serve, streamers, kind):
    async def read(stream, items):
        async for item in stream:
            items.append(item)
        return items

    async def cancelled(name):
        await asyncio.to_thread(streamers.wait_cancelled, name)

    async def main():
        async with mwpool.AsyncClient(endpoint) as client:
            found = await asyncio.gather(*(read(client.stream("count", n), []) for n in (MANY, 9)))
            assert found == [list(range(MANY)), list(range(9))]
            with pytest.raises(mwpool.Error) as caught:
                await read(client.stream("fail", 2), items := [])
            assert (items, caught.value.status) == ([0, 1], 422)

            async for _ in client.stream("silent", "break"):
                break
            await cancelled("break")
            async with client.stream("silent", "with") as stream:
                await stream.__anext__()
            await cancelled("with")
            assert await read(stream, []) == []

            await (stream := client.stream("endless", "task")).__anext__()
            with pytest.raises(asyncio.TimeoutError):  # so a flood lets the loop turn
                await asyncio.wait_for(read(stream, []), 0.1)
            await cancelled("task")
        async with mwpool.AsyncClient(endpoint, timeout=0.3) as client:
            with pytest.raises(mwpool.Error, match="timeout"):
                await read(client.stream("silent", "idle"), [])

    _, endpoint = start(serve, streamers, kind)
    asyncio.run(asyncio.wait_for(main(), 3 * PATIENCE))


def test_a_server_that_ignores_the_window_cannot_fill_the_memory(folder):
    server = Flooder(folder, 200, 100_000)
    with mwpool.Client(server.endpoint, max_message=1 << 20) as client:
        stream = client.stream("flood")
        assert client.call("after")
        with pytest.raises(mwpool.Error, match="no room") as caught:
            (numbers := []).extend(int(item.strip()) for item in stream)
        assert caught.value.code == "overloaded"
        assert 0 < len(numbers) < 110 and numbers == list(range(len(numbers)))
        assert client.call("again")
        server.wait_cancelled()
