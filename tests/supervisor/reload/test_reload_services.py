"""A reload gives the running services their new settings, and does not replace them."""

import os
import signal

import pytest
from harness import holds_for, proc, wait_until
from harness.jobs import STORE

LARGE = "x" * 200_000


def store_processes(pool):
    return {pid for pid in proc.children(pool.pid) if STORE in proc.title(pid)}


def run_job(pool, *args):
    return pool.call("job.wait", pool.call("job.submit", "test.echo", args))


def test_a_reload_that_changes_nothing_for_a_service_starts_no_process_for_it(serve):
    pool = serve()
    before = store_processes(pool)
    assert pool.reload(send_timeout="7s") == []
    assert store_processes(pool) == before


def test_the_running_store_takes_a_larger_max_message_and_so_does_its_replacement(serve):
    pool = serve(max_message="64K")
    (worker,) = pool.worker_pids(STORE)
    assert pool.reload(max_message="1M") == []
    assert run_job(pool, LARGE)["result"] == LARGE
    assert pool.worker_pids(STORE) == {worker}
    wait_until(lambda: len(store_processes(pool)) == 2, "the old template to go")
    assert pool.incidents() == []

    os.kill(worker, signal.SIGKILL)
    pool.wait_ready(without=[worker])
    assert run_job(pool, LARGE)["result"] == LARGE


def test_a_reload_that_fails_leaves_a_service_as_it_was(serve):
    pool = serve(max_message="64K")
    before = store_processes(pool)
    pool.reconfigure(max_message="1M", pools={"default": {"modules": ["./absent.so"]}})
    assert pool.connect().error("pool.reload")["code"] == "unavailable"
    wait_until(lambda: store_processes(pool) == before, "the new template to go")
    assert run_job(pool, "small")["result"] == "small"


@pytest.mark.parametrize("lost", ["template", "worker"])
def test_a_reload_reaches_a_service_that_has_just_lost_a_process(serve, lost):
    pool = serve(max_message="64K")
    (pid,) = (pid for pid in store_processes(pool) if lost in proc.title(pid))
    os.kill(pid, signal.SIGKILL)
    assert pool.reload(max_message="1M") == []
    assert run_job(pool, LARGE)["result"] == LARGE


def start_reload_past_a_stopped_store(pool):
    (worker,) = pool.worker_pids(STORE)
    os.kill(worker, signal.SIGSTOP)
    pool.reconfigure(max_message="1M")
    client = pool.connect()
    return worker, client, client.send("pool.reload")


def test_a_reload_answers_only_once_the_services_have_applied_it(serve):
    pool = serve(max_message="64K")
    worker, client, reload = start_reload_past_a_stopped_store(pool)
    wait_until(lambda: pool.pool()["generation"] == 2, "the reload to commit")
    holds_for(0.3, lambda: client.poll() or not client.answers)
    os.kill(worker, signal.SIGCONT)
    client.answer(reload).unwrap()
    assert pool.worker_pids(STORE) == {worker}


@pytest.mark.slow
def test_a_service_that_does_not_apply_a_reload_is_replaced(serve):
    pool = serve(max_message="64K")
    worker, client, reload = start_reload_past_a_stopped_store(pool)
    client.answer(reload, timeout=60).unwrap()
    assert not proc.alive(worker)
    assert pool.wait_log("did not apply a reload within")
    assert run_job(pool, LARGE)["result"] == LARGE
