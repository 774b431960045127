"""Python handlers that wait for events."""

import pytest
from harness.python import serve_python

CODE = """
    import asyncio
    import mwpool

    def blocking(timeout):
        with mwpool.subscribe("door/*") as events:
            mwpool.fire("waiting")
            event = events.next(timeout)
        return [event.tag, event.data]

    async def awaiting(timeout):
        async with mwpool.subscribe("door/*") as events:
            mwpool.fire("waiting")
            event = await events.next(timeout)
        return [event.tag, event.data]

    def in_its_own_loop(timeout):
        return asyncio.run(awaiting(timeout))

    async def flooded(count):
        async with mwpool.subscribe("flood") as events:
            for _ in range(count):
                await mwpool.acall("event.fire", "flood", bytes(1 << 20))
            kept = 0
            while not (event := await events.next(10)).missed:
                kept += 1
        return [kept, event.missed]
"""
WAYS = ["tasks.blocking", "tasks.awaiting", "tasks.in_its_own_loop"]


@pytest.mark.parametrize("method", WAYS)
def test_a_handler_gets_the_event_that_it_waits_for_or_a_timeout(serve, method):
    client = serve_python(serve, CODE).connect()
    client.call("event.subscribe", "waiting")
    waiting = client.send(method, 20)
    client.event()
    client.call("event.fire", "window/open", 0)
    client.call("event.fire", "door/open", {"by": b"\xff"})
    assert client.answer(waiting).unwrap() == ["door/open", {"by": b"\xff"}]
    assert client.error(method, 0.05)["data"]["code"] == "timeout"


def test_a_coroutine_that_does_not_keep_up_is_told_what_it_missed(serve):
    assert serve_python(serve, CODE).call("tasks.flooded", 20) == [8, 12]
