"""Jobs whose method no pool serves are named, for as long as that is so."""

import os
import signal

import pytest
from harness import Stopwatch, holds_for, wait_until
from harness.jobs import STORE, NatsClient, store_pid

LATER = {"delay_ms": 10**6}
ALL_BUT_ECHO = {"default": {"workers": 1, "serve": ["test.ping"]}}
ALL = {"default": {"workers": 1}}


def entry(jobs, service=STORE):
    return [{"method": "test.echo", "jobs": jobs, "service": service}]


def unserved(pool):
    return pool.status()["unserved_jobs"]


def test_a_start_without_the_method_names_it_until_its_jobs_are_cancelled(gateway, serve, folder):
    pool = serve(state_dir=folder / "state")
    ids = [pool.call("job.submit", "test.echo", [number], LATER) for number in range(3)]
    pool.call("job.submit", "test.ping", [], LATER)
    holds_for(0.4, lambda: not unserved(pool))
    pool.stop()

    http = gateway(state_dir=folder / "state", pool={"serve": ["test.ping"]})
    pool = http.pool
    assert wait_until(lambda: unserved(pool)) == entry(3)
    line = "No pool serves test.echo, for which 3 jobs wait in mwpool.store.\n"
    assert line in pool.cli("status").stdout
    assert http.metrics()['mwpool_unserved_jobs{pool="mwpool.store",method="test.echo"}'] == 3
    pool.call("job.cancel", ids[0])
    wait_until(lambda: unserved(pool) == entry(2))
    for name in ids[1:]:
        pool.call("job.cancel", name)
    wait_until(lambda: not unserved(pool))
    (complaint,) = pool.complaints()
    assert '3 jobs wait in mwpool.store for the method "test.echo"' in complaint


def test_a_reload_names_the_method_that_it_takes_away_and_not_one_that_it_gives_back(serve):
    pool = serve(workers=1)
    client = pool.connect()
    client.call("event.subscribe", "mwpool/reload")
    pool.reconfigure(pools=ALL_BUT_ECHO)
    for number in range(5):
        client.call("job.submit", "test.echo", [number], LATER)
    assert client.call("pool.reload")["unserved_jobs"] == entry(5) == unserved(pool)
    assert client.event()[1]["unserved_jobs"] == entry(5)
    assert pool.wait_log("warning", "test.echo", "no pool serves")
    assert "No pool serves test.echo, for which 5 jobs wait" in pool.cli("reload").stdout
    pool.reconfigure(pools=ALL)
    assert client.call("pool.reload")["unserved_jobs"] == [] == unserved(pool)


def test_a_new_router_is_told_and_a_frozen_store_holds_up_no_reload(serve):
    pool = serve(workers=1)
    pool.router_may_restart = True
    pool.call("job.submit", "test.echo", [1], LATER)
    pool.reload(pools=ALL_BUT_ECHO)
    store = store_pid(pool)
    os.kill(store, signal.SIGSTOP)
    watch = Stopwatch()
    assert pool.call("pool.reload")["unserved_jobs"] == entry(1)
    watch.assert_within(3)
    os.kill(store, signal.SIGCONT)
    os.kill(pool.router_pid(), signal.SIGKILL)
    pool.wait_ready(without=[store])
    wait_until(lambda: unserved(pool) == entry(1))


@pytest.mark.slow
def test_shared_jobs_that_no_server_takes_are_named(network):
    network.node(jetstream=True)
    pool = network.pool(workers=1)
    client = NatsClient(network)
    ids = [client.call("job.submit", "test.echo", [n], {"delay_ms": 3000}) for n in range(3)]
    pool.reload(pools=ALL_BUT_ECHO)
    wait_until(lambda: unserved(pool) == entry(3, "mwpool.nats"))
    client.call("job.cancel", ids.pop())
    wait_until(lambda: unserved(pool) == entry(2, "mwpool.nats"))
    assert pool.wait_log("warning", "mwpool.nats", "test.echo", "no pool serves")
    pool.reload(pools=ALL)
    assert unserved(pool) == []
    assert [client.call("job.wait", name)["result"] for name in ids] == [0, 1]


def test_jobs_that_are_ready_are_named_and_run_once_the_method_is_back(serve):
    pool = serve(workers=1)
    names = [pool.call("job.submit", "test.echo", [number], LATER) for number in range(3)]
    pool.reload(pools=ALL_BUT_ECHO)
    for name in names:
        pool.call("job.cancel", name)
    wait_until(lambda: not unserved(pool))
    for name in names:
        pool.call("job.retry", name)
    wait_until(lambda: unserved(pool) == entry(3))
    holds_for(0.5, lambda: unserved(pool) == entry(3))
    pool.reload(pools=ALL)
    assert [pool.call("job.wait", name)["result"] for name in names] == [0, 1, 2]


def test_a_reload_does_not_warn_of_jobs_that_have_just_ended(serve):
    pool = serve(workers=1)
    name = pool.call("job.submit", "test.echo", [1], LATER)
    pool.reload()
    pool.call("job.cancel", name)
    pool.reload(pools=ALL_BUT_ECHO)
    assert (unserved(pool), pool.complaints()) == ([], [])
