"""One NATS client, whatever it sends, costs no other its answer or its turn."""

import asyncio
import json

import pytest
from harness import holds_for, proc, wait_until
from harness.python import write_code

MIB = 1024 * 1024


def flood(client, method, data, count, inbox="_INBOX.flood"):
    """Publishes so many requests. Returns a list that fills with their replies."""

    async def publish():
        for number in range(count):
            await client.connection.publish(f"app.{method}", data, reply=f"{inbox}.{number}")
        await client.connection.flush()

    replies = client.listen(f"{inbox}.*")
    client.run(publish())
    return replies


@pytest.mark.parametrize(
    "style", [{}, {"old_style": True}, {"inbox_prefix": "team.red"}], ids=["new", "old", "prefix"]
)
def test_a_flood_does_not_hold_up_another_clients_call(network, style):
    network.node()
    network.pool(workers=1)
    flooder = network.client(inbox_prefix=style.get("inbox_prefix", "_INBOX"))
    other = network.client(inbox_prefix=style.get("inbox_prefix", "_INBOX"))

    def work(client):
        old_style = style.get("old_style", False)
        return client.start(client.connection.request("app.test.work", b"[0.05]", 30, old_style))

    calls = [work(flooder) for _ in range(200)]
    calls[20].result()  # by now the calls have waited for more than half a second
    assert "result" in json.loads(work(other).result().data)
    assert sum(call.done() for call in calls) < 100
    for call in calls:
        call.cancel()


def test_a_flood_with_large_answers_costs_no_other_client_its_turn(network, folder, probe):
    source = """
        import itertools
        _numbers = itertools.count()
        def count(size=0):
            number = next(_numbers)
            return bytes(size) if size else number
    """
    network.node()
    pool = network.pool(python=str(write_code(folder, source)), modules=probe.modules, workers=1)
    flooder, other = network.client(), network.client()
    probe.hold(pool.connect())
    replies = flood(flooder, "tasks.count", b"[%d]" % (5 * MIB), 20)
    wait_until(lambda: pool.pool()["queued"] == 20)
    place = other.send("tasks.count")
    wait_until(lambda: pool.pool()["queued"] == 21)
    probe.release()
    assert place.result()["result"] <= 2
    wait_until(lambda: len(replies) == 20)


def test_of_two_crowded_servers_one_stays_for_other_clients(network):
    network.node()
    pools = [network.pool(workers=1, log_level="debug") for _ in range(2)]
    flooder, other = network.client(), network.client()
    wait_until(lambda: len({other.call("test.pid") for _ in range(10)}) == 2, "both to serve")
    replies = flood(flooder, "test.work", b"[0.05]", 400)
    wait_until(lambda: any(each.log_lines("calls are waiting") for each in pools), "one to leave")
    wait_until(lambda: all(other.try_call("test.ping") for _ in range(10)), "the other to stay")
    assert len(replies) < 300


def test_a_flood_that_keeps_the_queue_full_does_not_shut_others_out(network):
    network.node()
    pool = network.pool(workers=1, queue_limit=10)
    flooder, other = network.client(), network.client()

    async def press():
        for _ in range(10_000):
            await flooder.connection.publish("app.test.work", b"[0.05]")
            await asyncio.sleep(0.002)

    pressing = flooder.start(press())
    wait_until(lambda: pool.call("pool.health")["obstacles"], "the queue to fill")
    holds_for(1.5, lambda: other.call("test.ping"))
    pressing.cancel()


@pytest.mark.parametrize(
    ("padding", "count", "held"),
    [(0, 8200, 8192), (8 * MIB - 1024, 34, 32)],
    ids=["calls", "bytes"],
)
def test_the_bridges_bounds_cost_the_caller_that_fills_them(network, padding, count, held):
    network.node("max_payload: 8MB")
    network.pool(workers=2, concurrency=8192)
    flooder, other = network.client(), network.client()
    replies = flood(flooder, "test.sleep", b"[60]" + b" " * padding, count)
    wait_until(lambda: len(replies) >= count - held, "the refusals")
    assert json.loads(other.request("app.test.ping", b"[]" + b" " * padding).data)["result"]
    errors = [json.loads(each.data)["error"] for each in replies]
    assert [(e["code"], e["started"]) for e in errors] == [("overloaded", False)] * (count - held)


def test_large_json_neither_holds_up_other_calls_nor_takes_many_times_its_size(network):
    network.node("max_payload: 8MB")
    pool = network.pool()
    flooder, other = network.client(), network.client()
    (bridge,) = pool.worker_pids("mwpool.nats")
    value = b"[" + b"{}," * (8 * MIB // 3 - 100) + b"{}]"
    before = proc.memory(bridge, "VmHWM")
    assert flooder.request("app.test.echo", b"[%s]" % value).data == b'{"result":%s}\n' % value
    assert proc.memory(bridge, "VmHWM") - before < 10 * len(value)

    replies = flood(flooder, "no.such", b"[%s]" % value, 8)
    assert other.call("test.echo", "x" * 100_000) == "x" * 100_000
    assert len(replies) < 8
    wait_until(lambda: len(replies) == 8, "the large calls")


def test_a_callers_calls_keep_their_order_and_their_deadlines(network):
    network.node("max_payload: 8MB")
    network.pool()
    client = network.client()
    replies = client.listen("_INBOX.own.*")

    async def publish():
        large = b"[" + b"0," * (4 * MIB - 100) + b"0]"
        for name, data, headers in [
            *[("large", large, None)] * 8,
            ("small", b"[]", None),
            ("hasty", b"[]", {"X-Timeout-Ms": "1"}),
        ]:
            await client.connection.publish("app.no.such", data, f"_INBOX.own.{name}", headers)

    client.run(publish())
    wait_until(lambda: len(replies) == 10, "the replies")
    codes = {e.subject.split(".")[2]: json.loads(e.data)["error"]["code"] for e in replies}
    assert codes == {"large": "not_found", "small": "not_found", "hasty": "timeout"}
    assert replies[-1].subject == "_INBOX.own.small"
