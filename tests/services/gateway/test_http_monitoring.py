"""The gateway's probes and metrics."""

import os
import resource
import signal
import subprocess

from harness import PATIENCE, Stopwatch, holds_for, proc, wait_until
from harness.jobs import finish, store_pid, tampering


def obstacle(http):
    reply = http.get("/readyz")
    return None if reply.status == 200 else reply.error["message"]


def health(http):
    return http.pool.call("pool.health")


def test_readiness_holds_while_every_worker_is_on_a_long_request(gateway, probe):
    http = gateway(modules=probe.modules)
    client = http.pool.connect()
    probe.hold(client)
    holds_for(1.2, lambda: not obstacle(http), "readiness with one worker free")
    assert "default" not in health(http)["busy"]
    probe.hold(client)
    waiting = client.send("test.ping")
    holds_for(2.2, lambda: not obstacle(http), "readiness with none")
    assert health(http)["busy"]["default"] == "every worker is busy"
    metrics = http.metrics()
    assert metrics['mwpool_ready{pool="default"}'] == 1
    assert metrics['mwpool_workers{pool="default",state="busy"}'] == 2
    assert metrics['mwpool_queued{pool="default"}'] == 1
    probe.release()
    assert client.answer(waiting).code == "ok"


def test_readiness_fails_once_busy_workers_have_cost_a_call_its_answer(gateway, probe):
    http = gateway(modules=probe.modules, workers=1, queue_timeout="300ms")
    client = http.pool.connect()
    probe.hold(client)
    assert client.error("test.ping")["code"] == "overloaded"
    assert wait_until(lambda: obstacle(http)) == (
        'pool "default" cannot serve: every worker is busy, and calls wait past queue_timeout'
    )
    assert http.get("/readyz").status == 503 and http.get("/healthz").result
    assert http.metrics()['mwpool_ready{pool="default"}'] == 0
    probe.release()
    wait_until(lambda: not obstacle(http))


def test_readiness_holds_while_the_store_takes_seconds_to_sync(gateway, folder):
    http = gateway()
    client = http.pool.connect()
    finish(client, "test.ping")
    slow_sync = "fsync,fdatasync:delay_enter=3000000:when=1"
    with tampering(store_pid(http.pool), slow_sync, folder / "syncs"):
        submit = client.send("job.submit", "test.ping", [])
        holds_for(2.5, lambda: not obstacle(http) and not health(http)["troubles"])
        assert client.answer(submit).code == "ok"


def test_a_store_that_cannot_write_is_named_and_the_server_stays_ready(gateway):
    http = gateway()
    client, store = http.pool.connect(), store_pid(http.pool)
    finish(client, "test.ping")
    gauge = 'mwpool_service_trouble{pool="mwpool.store"}'
    assert (health(http)["troubles"], http.metrics()[gauge]) == ({}, 0)
    limits = resource.prlimit(store, resource.RLIMIT_FSIZE)
    resource.prlimit(store, resource.RLIMIT_FSIZE, (1, limits[1]))
    why = client.error("job.submit", "test.ping", [])["message"]
    assert wait_until(lambda: health(http)["troubles"]) == {"mwpool.store": why}
    assert (obstacle(http), http.metrics()[gauge]) == (None, 1)
    assert f"Trouble: {why}\n" in http.pool.cli("status").stdout
    resource.prlimit(store, resource.RLIMIT_FSIZE, limits)
    wait_until(lambda: not health(http)["troubles"])


def test_a_frozen_store_is_named_and_the_server_stays_ready(gateway):
    http = gateway()
    store = store_pid(http.pool)
    os.kill(store, signal.SIGSTOP)
    troubles = wait_until(lambda: health(http)["troubles"])
    assert (troubles, obstacle(http)) == ({"mwpool.store": "every worker is stuck"}, None)
    os.kill(store, signal.SIGCONT)
    wait_until(lambda: not health(http)["troubles"])


def test_readiness_holds_while_a_busy_pool_gets_through_its_queue(gateway):
    http = gateway(workers=1)
    client = http.pool.connect()
    for _ in range(100):
        client.send("test.work", 0.02)
    holds_for(1.5, lambda: not obstacle(http))


def test_a_pool_is_busy_when_deferred_requests_fill_every_place(gateway):
    http = gateway(workers=1, concurrency=1)
    call = http.start("test.sleep", 600)
    wait_until(lambda: "default" in health(http)["busy"])
    assert not obstacle(http)
    call.close()
    wait_until(lambda: "default" not in health(http)["busy"])


def test_readiness_fails_when_an_idle_worker_is_frozen(gateway):
    http = gateway(workers=1)
    (pid,) = http.pool.worker_pids()
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: obstacle(http), timeout=5)
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: not obstacle(http))


def test_readiness_fails_while_no_worker_can_boot(gateway, probe):
    http = gateway(modules=probe.modules, workers=1)
    probe.raise_flag("crash_at_birth")
    http.call("fault.exit")
    holds_for(0.5, lambda: obstacle(http), "the probe's failure")
    assert (health(http)["ready"], list(health(http)["obstacles"])) == (False, ["default"])
    probe.lower_flag("crash_at_birth")
    wait_until(lambda: not obstacle(http))
    assert http.call("test.ping").result is True


def test_readiness_fails_while_the_queue_is_full(gateway, probe):
    http = gateway(modules=probe.modules, workers=1, queue_limit=1)
    client = http.pool.connect()
    probe.hold(client)
    client.send("test.ping")
    assert client.error("test.ping")["code"] == "overloaded"
    assert "queue" in obstacle(http)
    probe.release()
    wait_until(lambda: not obstacle(http))


def test_the_probes_fail_in_time_when_the_router_is_frozen(gateway):
    http = gateway(router_timeout="60s")
    router = http.pool.router_pid()
    os.kill(router, signal.SIGSTOP)
    watch = Stopwatch()
    reply = http.get("/healthz")
    os.kill(router, signal.SIGCONT)
    watch.assert_within(2.25)
    assert reply.refusal == (503, "unavailable")
    assert http.get("/healthz").result


def test_a_gateway_that_was_frozen_does_not_blame_the_router(gateway):
    http = gateway(router_timeout="60s")
    router, frozen = http.pool.router_pid(), http.pid
    os.kill(router, signal.SIGSTOP)
    waiting = [http.send("GET", path) for path in ("/healthz", "/readyz", "/metrics", "/events")]
    http.get("/nowhere")  # needs no router, and shows that the others have been read
    os.kill(frozen, signal.SIGSTOP)
    os.kill(router, signal.SIGCONT)
    holds_for(3, lambda: proc.alive(frozen), "a pause longer than their patience")
    os.kill(frozen, signal.SIGCONT)
    assert [sock.recv(12) for sock in waiting] == [b"HTTP/1.1 200"] * 4


def test_metrics_count_and_time_each_methods_requests(gateway):
    http = gateway(modules=["test", "fault"], workers=1)
    client = http.pool.connect()
    client.gather([client.send("test.work", 0.3), client.send("test.ping")])
    http.call("test.echo")
    http.call("fault.crash")
    http.pool.wait_incidents()
    metrics = http.metrics()

    def of(family, method, more=""):
        return metrics[f'mwpool_{family}{{pool="default",method="{method}"{more}}}']

    assert of("requests_total", "test.work", ',code="ok"') == 1
    assert of("requests_total", "test.echo", ',code="ok"') == 0
    assert of("requests_total", "test.echo", ',code="bad_request"') == 1
    assert of("request_seconds_bucket", "test.work", ',le="0.25"') == 0
    assert of("request_seconds_bucket", "test.work", ',le="120"') == 1
    assert 0.3 <= of("request_seconds_sum", "test.work") < PATIENCE
    assert of("queue_wait_seconds_count", "test.ping") == 1
    assert of("queue_wait_seconds_sum", "test.ping") > 0.1
    assert metrics['mwpool_incidents_total{kind="crashed"}'] == 1
    assert metrics['mwpool_http_responses_total{status="502"}'] == 1
    wait_until(lambda: http.metrics().get('mwpool_worker_memory_bytes{pool="default",worker="0"}'))


def test_made_up_names_make_no_labels(gateway):
    http = gateway()
    http.call("no.such")
    http.metrics()
    before = set(http.metrics())
    for number in range(50):
        http.call(f"made.up{number}")
    assert set(http.metrics()) == before


def test_promtool_accepts_the_metrics_whatever_a_method_is_called(gateway):
    http = gateway(exec={'a"b\\c': "true"})
    assert http.call("a%22b%5Cc").result == ""
    text = http.get("/metrics").body
    assert rb'method="a\"b\\c"' in text
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True, timeout=60)


def test_metrics_have_the_sizes_of_batches(gateway):
    http = gateway(workers=1)
    client = http.pool.connect()
    answers = client.gather([client.send("test.batch", n) for n in range(100)])
    sizes = [answer.unwrap()[1] for answer in answers]
    assert http.call("test.ping").result
    text, metrics = http.get("/metrics").body, http.metrics()
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True, timeout=60)
    labels = 'pool="default",method="test.batch"'

    def batches(most):
        return round(sum(1 / size for size in sizes if size <= most))

    buckets = {f'_bucket{{{labels},le="{most}"}}': batches(most) for most in (1, 2, 4, 8, 16, 32)}
    assert {
        series.removeprefix("mwpool_batch_size"): value
        for series, value in metrics.items()
        if series.startswith("mwpool_batch_size")
    } == buckets | {
        f'_bucket{{{labels},le="+Inf"}}': batches(32),
        f"_count{{{labels}}}": batches(32),
        f"_sum{{{labels}}}": 100,
    }
