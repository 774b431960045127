"""A stop answers everything, and is bounded in every phase."""

import contextlib
import os
import signal
import subprocess
import time

import pytest
from harness import MWPOOL, PATIENCE, Stopwatch, background, holds_for, proc, wait_until


def begin_stop(pool, client):
    pool.signal(signal.SIGTERM)
    wait_until(lambda: client.call("pool.status")["state"] == "stopping", "the stop to begin")


@pytest.mark.parametrize("kind", ["tcp", "zmq+tcp"])
def test_a_stop_finishes_started_work_and_refuses_the_rest(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], modules=probe.modules, workers=1)
    client = pool.connect(endpoint)
    held, pid = probe.hold(client)
    unstarted = [client.send("probe.run", "unstarted", "answer") for _ in range(10)]
    wait_until(lambda: pool.pool()["queued"] == 10, "the requests to be queued")
    begin_stop(pool, pool.connect())
    unstarted.append(client.send("probe.run", "unstarted", "answer"))
    for answer in client.gather(unstarted):
        assert (answer.code, answer.error["started"]) == ("unavailable", False)
    probe.release()
    assert client.answer(held).unwrap() == pid
    assert pool.wait_exit() == 0
    assert probe.runs("unstarted") == []


@pytest.mark.parametrize("way", ["TERM", "INT", "group", "pool.stop"])
def test_every_way_of_stopping_drains_and_exits_0(serve, probe, way):
    pool = serve(listen=[serve.endpoint("unix"), serve.endpoint("zmq+ipc")], modules=probe.modules)
    client = pool.connect()
    held, _ = probe.hold(client)
    if way == "pool.stop":
        client.send("pool.stop")
    elif way == "group":  # as a service manager does, to every process at once
        for pid in [*proc.descendants(pool.pid), pool.pid]:
            with contextlib.suppress(ProcessLookupError):  # such as the middle of a double fork
                os.kill(pid, signal.SIGTERM)
    else:
        pool.signal(signal.Signals[f"SIG{way}"])
    wait_until(lambda: client.call("pool.status")["state"] == "stopping", "the stop to begin")
    probe.release()
    assert client.answer(held).code == "ok"
    assert pool.wait_exit() == 0
    client.wait_closed()
    assert not client.pending


@pytest.mark.parametrize("method", ["fault.mask", "fault.stop", "fault.forget", "fault.orphan"])
def test_work_that_outlasts_shutdown_timeout_is_answered_worker_lost(serve, method):
    pool = serve(modules=["fault"], shutdown_timeout="300ms", close_timeout="300ms")
    client = pool.connect()
    msgid = client.send(method)
    pool.wait_busy(method)
    watch = Stopwatch()
    pool.signal(signal.SIGTERM)
    error = client.answer(msgid).error
    watch.assert_at(0.3)
    assert (error["code"], error["started"]) == ("worker_lost", True)
    assert pool.wait_exit() == 0
    watch.assert_within(0.6)


def test_started_work_has_its_own_timeout_and_no_more(serve):
    pool = serve(modules=["fault"], timeout="1s")
    client = pool.connect()
    watch = Stopwatch()
    msgid = client.send("fault.block")
    pool.wait_busy("fault.block")
    pool.signal(signal.SIGTERM)
    assert client.answer(msgid).code == "wedged"
    assert pool.wait_exit() == 0
    watch.assert_at(1)


@pytest.mark.parametrize(("settings", "limit"), [({}, "1h"), ({"shutdown_timeout": "5m"}, "5m")])
def test_the_log_the_status_and_the_command_say_what_is_awaited(serve, probe, settings, limit):
    pool = serve(modules=probe.modules, methods={"probe.run": {"timeout": "1h"}}, **settings)
    probe.hold(pool.connect())
    probe.raise_flag("job")
    pool.call("job.submit", "probe.run", ["job", "hold"])
    probe.wait_runs("job")
    words = "waiting for 1 call and 1 job, for at most "
    command = [MWPOOL, "stop", "--connect", pool.control]
    with background(command, stderr=subprocess.PIPE, text=True) as stop:
        assert words in stop.stderr.readline()
        awaited = pool.status()["awaited"]
        seconds = {"1h": 3600, "5m": 300}[limit]
        assert seconds - 2 * PATIENCE < awaited.pop("at_most") < seconds
        assert awaited == {"calls": 1, "jobs": 1, "method": "probe.run"}
        assert f"Stopping: {words}" in pool.cli("status").stdout
        assert len(pool.log_lines(words, "(probe.run)")) == 1
        probe.release()
        probe.release("job")
        assert stop.wait(PATIENCE) == 0
    assert pool.wait_exit() == 0


def test_a_handler_whose_caller_has_left_is_waited_for_too(serve, probe):
    pool = serve(modules=probe.modules, close_timeout="100ms")
    with pool.connect() as client:
        _, pid = probe.hold(client)
    begin_stop(pool, pool.connect())
    holds_for(0.7, lambda: proc.alive(pid))
    assert pool.status()["awaited"]["calls"] == 1
    probe.release()
    assert pool.wait_exit() == 0
    assert pool.log_lines(f"worker {pid} ", "status 0")


def test_a_second_signal_stops_at_once(serve, probe):
    pool = serve(modules=probe.modules)
    client = pool.connect()
    probe.hold(client)
    begin_stop(pool, client)
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_within(1)


def test_a_worker_that_hangs_on_its_way_out_does_not_hold_the_stop(serve):
    pool = serve(modules=["fault"], close_timeout="300ms")
    pool.call("fault.hang_on_close")
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_at(0.3)


@pytest.mark.parametrize(("flag", "step"), [("hold_load", "loads"), ("hold_birth", "births")])
def test_a_stop_during_a_hung_boot_is_bounded(serve, probe, flag, step):
    probe.raise_flag(flag)
    pool = serve(modules=probe.modules, shutdown_timeout="300ms", close_timeout="300ms", wait=False)
    probe.wait_runs(step)
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_within(0.9)


def test_a_stop_during_a_crash_loop_does_not_wait_for_the_next_try(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    probe.raise_flag("crash_at_birth")
    pool.connect().error("fault.exit")
    wait_until(lambda: pool.pool()["fault"], "the crash loop")
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_within(0)


@pytest.mark.parametrize("role", ["router", "template"])
def test_a_frozen_child_does_not_hold_the_stop(serve, role):
    pool = serve(shutdown_timeout="300ms", close_timeout="300ms")
    os.kill(pool.router_pid() if role == "router" else pool.template_pids()[0], signal.SIGSTOP)
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_within(2)


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_a_client_that_does_not_read_does_not_hold_the_stop(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], modules=probe.modules, workers=1)
    client = pool.connect(endpoint, **({} if kind == "unix" else {"rcvhwm": 1}))
    for _ in range(3):
        client.send("probe.bytes", 1 << 20)
    wait_until(lambda: pool.workers()[0]["served"] == 3, "the answers to pile up")
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_within(1)


def test_unread_input_at_a_stop_does_not_cost_a_tcp_client_its_last_answer(serve):
    endpoint = serve.endpoint("tcp")
    pool = serve(listen=[endpoint])
    client = pool.connect(endpoint)
    payload = bytes(1 << 20)  # more than the client's kernel takes, less than the server's
    sent = client.send("test.echo", payload)
    wait_until(lambda: sum(w["served"] for w in pool.workers()), "it")
    pool.signal(signal.SIGTERM)
    pool.wait_log("template", "exited")
    time.sleep(0.2)  # within the router's second; one that does not wait has closed by now
    client.notify("test.ping")
    assert client.answer(sent).unwrap() == payload
