"""A warm program streams its answer, or takes a batch."""

import pytest
from harness import holds_for, wait_until
from harness.warm import warm

ITEM = '{"jsonrpc": "2.0", "method": "stream.item", "params": [ID, 1]}\n'


def items_of(client):
    """Those that have come so far."""
    return [params[1] for method, params in client.notifications if method == "stream.item"]


def test_items_arrive_in_order_and_then_the_answer(serve):
    client = serve(stdio=warm(), workers=1).connect()
    assert client.call("items", 3) == [[0, ""], [1, ""], [2, ""]]
    assert client.call("items", 5000, 0, True, "last", stream=True) is None
    assert items_of(client) == [[number, ""] for number in range(5000)] + ["last"]


def test_an_item_arrives_while_the_program_works(serve):
    client = serve(stdio=warm(), workers=1, close_timeout="200ms").connect()
    msgid = client.send("raw", ITEM, stream=True)
    assert client.notification() == ("stream.item", [msgid, 1])
    client.close()


def test_items_before_a_death_arrive(serve):
    client = serve(stdio=warm(), workers=1, methods={"items": {"idempotent": True}}).connect()
    assert client.error("items", 2000, 500, True, "die", stream=True)["code"] == "crashed"
    assert [number for number, _ in items_of(client)] == list(range(2000))


def test_an_item_that_cannot_be_read_ends_the_stream(serve):
    client = serve(stdio=warm(), workers=1).connect()
    pid, _ = client.call("whoami")
    for bad in ("[ID, NaN]", "[ID]", "[ID, 1, 2]"):
        lines = ITEM + ITEM.replace("[ID, 1]", bad) + ITEM + '{"id": ID, "result": null}\n'
        client.notifications.clear()
        assert client.error("raw", lines, stream=True)["type"] == "bad_result"
        assert items_of(client) == [1]
    assert client.call("whoami")[0] == pid


@pytest.mark.slow
def test_a_slow_reader_holds_the_program_and_is_no_wedge(serve):
    pool = serve(stdio=warm(), workers=1, timeout="500ms")
    client = pool.connect()
    msgid = client.send("items", 600, 50_000, stream=True)
    sent = serve.folder / "sent"
    wait_until(sent.exists, "the first item")
    holds_for(1, lambda: sent.stat().st_size < 300, "the program to be held")
    assert client.answer(msgid).unwrap() is None
    assert len(items_of(client)) == 600
    assert not pool.incidents()


def test_a_cancelled_stream_stops_the_program_or_replaces_it(serve):
    pool = serve(stdio=warm(), workers=1, close_timeout="600ms")
    pid, _ = pool.call("whoami")
    for heeds in (True, False):
        with pool.connect() as client:
            client.send("items", -1, 0, heeds, stream=True)
            client.notification()
        assert (pool.call("whoami")[0] == pid) == heeds
    assert pool.log_lines("has not answered after stream.cancel")
    assert not pool.log_lines("stream.item")
    assert not pool.incidents()


@pytest.mark.slow
def test_a_list_that_outgrows_max_message_stops_the_program(serve):
    client = serve(stdio=warm(), workers=1, max_message="64K").connect()
    pid, _ = client.call("whoami")
    assert client.error("items", -1, 1000)["code"] == "too_large"
    assert client.call("whoami")[0] == pid


def test_a_batch_is_one_request_with_an_answer_for_each(serve):
    settings = {"batch": 4, "batch_wait": "30s", "idempotent": True}
    client = serve(stdio=warm(), workers=1, methods={"double": settings}).connect()

    def ask(*values):
        return client.gather([client.send("double", value) for value in values])

    assert [each.unwrap() for each in ask(1, 2, 3, "a")] == [[2, 4], [4, 4], [6, 4], ["aa", 4]]
    answers = ask(1, "bad", 3, 4)
    assert [each.result for each in answers] == [[2, 4], None, [6, 4], [8, 4]]
    assert (answers[1].error["message"], answers[1].error["status"]) == ("no number", 400)
    assert [each.code for each in ask(1, "skip", 3, 4)] == ["handler"] * 4
    assert [each.code for each in ask(1, 2, "die", 4)] == ["ok", "ok", "crashed", "ok"]


@pytest.mark.slow
def test_a_batch_that_was_never_read_is_tried_again(serve):
    settings = {"batch": 2, "batch_wait": "30s"}
    client = serve(stdio=warm(), workers=1, methods={"double": settings}).connect()
    client.call("last", 0.2)
    answers = client.gather([client.send("double", 1), client.send("double", 2)])
    assert [each.unwrap()[0] for each in answers] == [2, 4]


def test_a_program_that_does_not_stream_is_sent_no_stream_cancel(serve):
    client = serve(stdio=warm("unaware"), workers=1).connect()
    pid, _ = client.call("whoami")
    assert client.error("bad_member")["type"] == "bad_result"
    assert client.call("whoami")[0] == pid


def test_a_program_that_dies_of_stream_cancel_costs_the_next_request_nothing(serve):
    pool = serve(stdio=warm("unaware"), workers=1)
    client = pool.connect()
    with pool.connect() as reader:
        reader.send("items_until_input", stream=True)
        reader.notification()
        after = client.send("echo", 1)
    assert client.answer(after).unwrap() == [1]
    assert "stream.cancel" in pool.wait_incidents()[0]["detail"]
