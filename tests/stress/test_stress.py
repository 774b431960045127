"""Every scenario of mwpool-stress, briefly; and its use on a user's pool.

The `serve` fixture is there even when unused, to fail a test that leaves a process behind.
"""

import re
import signal
import subprocess
import time

import pytest
from harness import PATIENCE, SANITIZED, background, proc, run_cli, wait_until
from harness.stress import STRESS, run_stress, stress_figures

OUTCOMES = ("succeeded", "failed", "cut_off", "abandoned")


def scenario(folder, name, *args):
    figures = stress_figures(folder, "--scenario", name, "--seed", 1, *args)
    requests = figures["requests"]
    assert requests["sent"] == sum(requests[outcome] for outcome in OUTCOMES)
    assert requests["succeeded"] > 0
    assert not list(folder.glob("mwpool-stress.*"))
    return figures


def test_the_promise_holds_in_chaos(folder, serve):
    pool = serve(modules=["fault"], workers=1)
    faults = {each["name"] for each in pool.call("pool.methods") if each["pool"] == "default"}
    signals = {
        f"{how} {whom}" for how in ("KILL", "STOP") for whom in ("worker", "template", "router")
    }
    figures = scenario(folder, "chaos", "--requests", 60_000)
    deaths = {f"{how} {what}" for how in ("crashed", "wedged") for what in ("stream", "batch")}
    injected = set(figures["faults"]) - {"stalled reader"}  # too rare to be sure of here
    assert injected == faults | signals | deaths | {"miscounted batch"}
    assert figures["streams"]["items"] > figures["streams"]["count"] > 0
    assert figures["batches"]["together"] > 0
    assert figures["requests"]["cut_off"] > figures["requests"]["disconnected"] > 0


def test_the_promise_holds_for_nested_calls(folder, serve):
    assert scenario(folder, "nested", "--requests", 15_000)["faults"]["KILL worker"] > 0


def test_no_item_is_lost_when_sources_die_and_readers_lag_or_leave(folder, serve):
    figures = scenario(folder, "streams", "--requests", 3000, "--workers", 3)
    assert {"crashed stream", "wedged stream"} <= set(figures["faults"])
    assert figures["streams"]["items"] > 10_000


@pytest.mark.slow
def test_stalled_readers_are_cancelled_and_cost_the_others_nothing(folder, serve):
    load = ("--requests", 100_000, "--connections", 64, "--timeout", "2s")  # few are hung up on
    assert scenario(folder, "streams", *load)["streams"]["unread"] > 0


def test_only_the_guilty_member_of_an_idempotent_batch_fails(folder, serve):
    figures = scenario(folder, "batches", "--requests", 6000, "--workers", 3)
    assert set(figures["faults"]) == {"crashed batch", "wedged batch", "miscounted batch"}
    assert figures["batches"]["saved"] > 0


def test_streams_that_wait_for_each_other_are_told_before_they_time_out(folder, serve):
    scenario(folder, "pipes", "--requests", 1500, "--workers", 4, "--concurrency", 16)


def test_every_http_request_gets_one_reply(folder, serve):
    figures = scenario(folder, "web", "--requests", 4000, "--workers", 6, "--timeout", "2s")
    assert {"KILL worker", "KILL router"} <= set(figures["faults"])
    assert any(name.startswith("web.") for name in figures["faults"])
    assert figures["streams"]["count"] > 0


@pytest.mark.slow
def test_every_http_request_gets_one_reply_under_every_fault(folder, serve):
    figures = scenario(folder, "web", "--duration", "40s")
    views = {f"web.{verb}" for verb in ("crash", "hang", "stream_crash", "stream_hang", "await")}
    signals = {f"{how} {whom}" for how in ("KILL", "STOP") for whom in ("worker", "router")}
    assert set(figures["faults"]) >= views | signals | {"KILL gateway", "reload"}


def test_the_promise_holds_when_handlers_fork(folder, serve):
    scenario(folder, "fork", "--requests", 10_000)


def test_the_promise_holds_through_starts_and_stops(folder, serve):
    assert scenario(folder, "shutdown", "--duration", "8s", "--workers", 3)["starts"] > 1


def test_no_job_is_lost_or_run_twice_when_everything_is_killed(folder, serve):
    figures = scenario(folder, "jobs", "--requests", 1500, "--workers", 3)
    assert figures["faults"]["everything killed"] > 0


def test_the_promise_holds_through_reloads(folder, serve):
    assert scenario(folder, "reload", "--duration", "6s", "--workers", 3)["faults"]["reload"] > 0


def test_the_promise_holds_under_overload(folder, serve):
    assert scenario(folder, "overload", "--duration", "4s")["errors"]["overloaded"] > 0


@pytest.mark.parametrize("duration", ["3s", pytest.param("30s", marks=pytest.mark.slow)])
def test_oversized_and_stalled_callers_cost_the_others_nothing(folder, serve, duration):
    timeout = "6s" if SANITIZED else "3s"  # as the harness's own patience doubles there
    load = ("--duration", duration, "--timeout", timeout, "--workers", 3)
    figures = scenario(folder, "isolation", *load)
    assert len(figures["faults"]) == 5
    assert set(figures["errors"]) <= {"timeout"}  # of those with deadlines of a millisecond or so


@pytest.mark.slow
@pytest.mark.parametrize("flag, size", [("connections", 5000), ("workers", 256)])
def test_the_promise_holds_at_scale(folder, serve, flag, size):
    assert scenario(folder, "chaos", "--requests", 200_000, f"--{flag}", size)[flag] == size


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_server(folder, serve, number):
    command = [STRESS, "--scenario", "fork", "--duration", "1h"]
    with background(command, {"TMPDIR": folder}, stdout=subprocess.PIPE, text=True) as runner:
        wait_until(lambda: len(proc.descendants(runner.pid)) > 8, "its pool")
        descendants = proc.descendants(runner.pid)
        runner.send_signal(number)
        output = runner.communicate(timeout=3 * PATIENCE)[0]
    assert ("interrupted" in output) == (number == signal.SIGINT)
    wait_until(lambda: not any(map(proc.alive, descendants)), "the pool's end")


def test_a_server_that_cannot_start_is_explained(folder, serve):
    done = run_stress(folder, "--server", folder / "absent")
    assert done.returncode == 3
    assert "absent did not start" in done.stderr
    assert not list(folder.glob("mwpool-stress.*"))


@pytest.mark.parametrize("kind", ["unix", "tcp", "zmq+ipc", "zmq+tcp"])
def test_a_users_pool_is_loaded_and_not_harmed(folder, serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], workers=2)
    workers = set(pool.worker_pids())
    load = ("--method", "test.work", "--params", "[0.005]", "--requests", 100, "--concurrency", 2)
    figures = stress_figures(folder, "--connect", endpoint, *load)
    assert figures["requests"]["succeeded"] == 100
    wait_until(lambda: sum(worker["served"] for worker in pool.workers()) == 100, "100 served")
    assert set(pool.worker_pids()) == workers
    latency = list(figures["latency_ms"].values())
    assert latency == sorted(latency)
    assert latency[0] >= 5


def test_a_curve_listener_is_reached_with_its_keys_and_no_others(folder, serve):
    for name in ("server", "alice", "bob"):
        assert run_cli("keygen", name, cwd=folder).returncode == 0
    (folder / "clients.d").mkdir()
    (folder / "alice.pub").rename(folder / "clients.d/alice.pub")
    endpoint = serve.endpoint("zmq+tcp")
    listener = {"endpoint": endpoint, "auth": "curve", "key": "server.key", "clients": "clients.d"}
    serve(listen=[listener])
    load = ("--connect", endpoint, "--method", "test.ping", "--requests", 100)

    def keys(name):
        return "--key", folder / f"{name}.key", "--server-key", folder / "server.pub"

    assert stress_figures(folder, *load, *keys("alice"))["requests"]["succeeded"] == 100
    for args, status, words in [
        (keys("bob"), 3, "does not accept this client's CURVE key"),
        ((), 3, "check the kind of listener and the keys"),
        (keys("alice")[:2], 2, "both --key and --server-key"),
        (keys("nobody"), 2, "nobody.key: No such file"),
        ((*keys("alice"), "--connect", serve.endpoint()), 2, "with a ZeroMQ endpoint"),
    ]:
        done = run_stress(folder, *load, *args)
        assert (done.returncode, words in done.stderr) == (status, True), done.stderr


@pytest.mark.parametrize("kind", ["unix", "tcp"])
def test_a_run_fails_and_ends_when_the_users_pool_goes_away(folder, serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], workers=1)
    load = ["--connect", endpoint, "--method", "test.sleep", "--params", "[0.01]"]
    command = [STRESS, *load, "--requests", "1000000"]
    with background(command, stdout=subprocess.PIPE, text=True) as runner:
        wait_until(lambda: pool.workers()[0]["served"])
        pool.stop()
        output = runner.communicate(timeout=PATIENCE)[0]
    assert (runner.returncode, "the server has gone" in output) == (1, True)


def test_an_open_loop_counts_latency_from_the_intended_time(folder, serve):
    """Forty requests are due within 40 ms, but one at a time they take 800 ms."""
    endpoint = serve.endpoint()
    serve(listen=[endpoint], workers=1)
    load = ("--method", "test.work", "--params", "[0.02]", "--requests", 40, "--concurrency", 1)
    figures = stress_figures(folder, "--connect", endpoint, *load, "--rate", 1000)
    assert figures["latency_ms"]["max"] >= 760
    assert figures["latency_ms"]["p50"] >= 380


def test_an_open_loop_keeps_to_its_rate(folder, serve):
    endpoint = serve.endpoint()
    serve(listen=[endpoint], workers=1)
    began = time.monotonic()
    load = ("--method", "test.ping", "--requests", 101, "--rate", 100)
    assert stress_figures(folder, "--connect", endpoint, *load)["requests"]["succeeded"] == 101
    assert time.monotonic() - began >= 1


def test_errors_are_counted_by_code_and_stay_text_in_the_page(folder, serve):
    endpoint = serve.endpoint()
    serve(listen=[endpoint], workers=1)
    page = folder / "page.html"
    load = ("--method", "<script>\x1b[2J", "--requests", 30, "--report", page)
    assert stress_figures(folder, "--connect", endpoint, *load, status=1)["errors"] == {
        "not_found": 30
    }
    assert "no request succeeded" in page.read_text()
    assert not re.search("<script|\x1b|nan|inf", page.read_text())


def test_the_page_has_every_chart_and_fetches_nothing(folder, serve):
    page = folder / "page.html"
    scenario(folder, "nested", "--duration", "1s", "--report", page)
    assert page.read_text().count("<svg") == 4
    assert "<title>KILL worker</title>" in page.read_text()
    assert not re.search(r"src=|href=|url\(|@import", page.read_text())


@pytest.mark.parametrize(
    "args, status, words",
    [
        (["--scenario", "calm"], 2, "no scenario 'calm'"),
        (["--duration", "soon"], 2, "--duration takes"),
        (["--workers", "0"], 2, "--workers takes"),
        (["--rate", "5"], 2, "need --connect"),
        (["--report", "{}/absent/page.html"], 2, "cannot write"),
        (["--connect", "unix:{}/none"], 2, "needs --method"),
        (["--connect", "unix:{}/none", "--method", "m", "--params", "7"], 2, "array or an object"),
        (["--connect", "unix:{}/none", "--method", "m", "--scenario", "chaos"], 2, "injected only"),
        (["--connect", "unix:{}/none", "--method", "m"], 3, "no server at"),
        (["--connect", "zmq+ipc://{}/none", "--method", "m"], 3, "no server at"),
    ],
)
def test_a_run_that_cannot_be_made_says_why(folder, args, status, words):
    done = run_stress(folder, *(arg.format(folder) for arg in args))
    assert done.returncode == status
    assert words in done.stderr
