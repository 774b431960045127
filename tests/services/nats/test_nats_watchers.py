"""NATS says "no responders" only if nobody at all is subscribed. A watcher costs no call."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import holds_for, wait_until
from harness.nats_callers import each_caller, python_client, refusal


def held_pool(network, probe, name="held"):
    pool = network.pool(modules=probe.modules, workers=1, log_level="debug")
    probe.hold(pool.connect(), name)
    pool.wait_log("cannot start a call now")
    return pool


def sent(watched, method="probe.run"):
    return [each for each in watched if each.subject == f"app.{method}" and each.data]


@each_caller
@pytest.mark.parametrize("subject", [">", "app.probe.run"])
def test_a_call_waits_for_a_busy_pool_and_runs_once(network, probe, call, subject):
    node = network.node()
    held_pool(network, probe)
    watched = network.client(served=False).listen(subject)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(call, node.endpoint(), "probe.run", "once", "answer")
        wait_until(lambda: sent(watched), "the call to be sent")
        holds_for(0.3, lambda: not waiting.done())
        probe.release()
        assert [waiting.result()] == probe.runs("once")


def test_a_plain_clients_call_waits_in_the_last_servers_queue(network, probe):
    network.node()
    pool = held_pool(network, probe)
    client = network.client(served=False)
    client.listen(">")
    wait_until(lambda: client.try_call("pool.methods"))
    waiting = client.send("probe.run", "once", "answer")
    wait_until(lambda: pool.pool()["queued"] == 1)
    probe.release()
    assert [waiting.result()["result"]] == probe.runs("once")


def test_busy_servers_never_all_leave_and_a_call_goes_to_the_first_that_is_free(network, probe):
    node = network.node()
    client = network.client(served=False)
    watched = client.listen(">")
    pools = [held_pool(network, probe, f"held{number}") for number in range(3)]

    def is_taken():
        return client.request("app.probe.run", b"[]", {"Mwpool-Resend": "1"}, timeout=5).headers

    holds_for(2, is_taken)
    with python_client(node.endpoint()) as python, ThreadPoolExecutor() as threads:
        before = len(sent(watched))
        waiting = threads.submit(python.call, "probe.run", "once", "answer")
        wait_until(lambda: len(sent(watched)) > before)
        probe.release("held1")
        assert {waiting.result()} == pools[1].worker_pids()
    assert len(probe.runs("once")) == 1
    probe.release("held0")
    probe.release("held2")


def test_a_busy_server_comes_back_when_the_one_that_relieved_it_stops(network, probe):
    network.node()
    client = network.client(served=False)
    watched = client.listen(">")
    held = held_pool(network, probe)
    free = network.pool(modules=probe.modules)
    held.wait_log("leaves the queue group")
    free.signal(signal.SIGTERM)
    held.wait_log("joins the queue group")
    wait_until(lambda: any("farewell" in each.subject for each in watched), "the farewell")
    probe.release()


@each_caller
def test_a_call_that_no_server_can_have_taken_is_not_reported_as_started(network, call):
    node = network.node()
    watched = network.client(served=False).listen(">")
    assert call(node.endpoint(), "test.ping", timeout=1) == ("disconnected", False)
    assert not sent(watched, "test.ping")


@each_caller
def test_a_call_waits_for_the_first_server_and_runs_once(network, probe, call):
    node = network.node()
    watched = network.client(served=False).listen(">")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(call, node.endpoint(), "probe.run", "once", "answer")
        wait_until(lambda: watched)
        network.pool(modules=probe.modules)
        assert [waiting.result()] == probe.runs("once")


def test_a_flush_does_not_vouch_for_a_notification_that_no_server_heard(network):
    node = network.node()
    network.client(served=False).listen(">")
    with python_client(node.endpoint()) as client:
        client.fire("unheard", 1)
        assert refusal(client.flush)[0] == "disconnected"
        network.pool()
        network.client()
        client.fire("heard", 1)
        client.flush()


def test_shared_jobs_run_once_under_a_watcher(network, probe):
    network.node(jetstream=True)
    client = network.client(served=False)
    client.listen(">")
    network.pool(modules=probe.modules)
    wait_until(lambda: client.try_call("test.ping"))
    job = client.call("job.wait", client.call("job.submit", "probe.run", ["once", "answer"]))
    assert [job["result"]] == probe.runs("once")
