"""A worker that never gets ready is reported once, and is given no request."""

from harness import Stopwatch, find_module, proc, wait_until


def test_a_worker_stuck_at_boot_on_an_inherited_lock_gets_no_request_and_makes_an_incident(serve):
    pool = serve(modules=["test", find_module("held")], workers=1)
    client = pool.connect()
    healthy = client.call("test.pid")
    settings = pool.config_path.read_text()
    locked = '"config": {"thread": true}, "strict_fork": false, "boot_timeout": "1s", "workers"'
    pool.config_path.write_text(settings.replace('"workers"', locked))
    watch = Stopwatch()
    reload = client.send("pool.reload")
    while reload not in client.answers:
        assert client.call("test.pid") == healthy
        watch.assert_within(2)
    assert "boot_timeout" in client.answer(reload).error["message"]
    (incident,) = pool.wait_incidents()
    assert (incident["kind"], incident["diagnosis"]) == ("boot_failed", "blocked")
    assert "open_one" in incident["stack"]
    wait_until(lambda: not proc.alive(incident["pid"]), "the stuck worker to be killed")


def test_each_death_at_birth_is_logged_once_with_its_signal(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    probe.raise_flag("crash_at_birth")
    pool.connect().error("fault.exit")
    stuck = probe.wait_runs("births", 4)[1:3]
    probe.lower_flag("crash_at_birth")
    pool.wait_ready()
    (last,) = pool.worker_pids()
    kinds = {incident["pid"]: incident["kind"] for incident in pool.incidents()}
    assert pool.stop() == 0
    for pid in stuck:
        (line,) = pool.log_lines(f"worker {pid} ")
        assert "SIGABRT" in line and "as asked" not in line
        assert kinds[pid] == "boot_failed"
    assert len(pool.log_lines(f"worker {last} ", "status 0, as asked")) == 1
