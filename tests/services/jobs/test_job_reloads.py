"""Jobs while the settings change under them, with each driver."""

import signal

import pytest
from harness import find_module, wait_until
from harness.jobs import finish, reload

PROBE = find_module("probe")


def test_a_larger_max_message_applies_to_jobs(jobs):
    pool = jobs(max_message="64K")
    finish(jobs.connect(), "test.ping")
    reload(pool, max_message="1M")
    large = bytes(range(256)) * 800
    job = finish(jobs.connect(), "test.echo", large)
    assert (job["error"], job["result"]) == (None, large)


def test_a_method_can_be_a_job_as_soon_as_a_reload_has_added_it(jobs):
    pool = jobs()
    client = jobs.connect()
    assert client.error("job.submit", "probe.bytes", [1])["code"] == "not_found"
    reload(pool, pools={"default": {"workers": 1, "modules": ["test", PROBE]}})
    assert len(finish(client, "probe.bytes", 3)["result"]) == 3


def pools(**modules):
    return {name: {"workers": 1, "modules": each} for name, each in modules.items()}


@pytest.mark.parametrize("restart", [False, True], ids=["reload", "restart"])
@pytest.mark.parametrize(
    "after",
    [pools(renamed=["test", PROBE]), pools(default=["test"], other=[PROBE])],
    ids=["renamed", "moved"],
)
def test_queued_jobs_follow_their_method_to_another_pool(jobs, probe, after, restart):
    pool = jobs(pools=pools(default=["test", PROBE]))
    client = jobs.connect()

    def submit(name, action="answer", **options):
        client.call("job.submit", "probe.run", [name, action], {"id": name} | options)

    submit("cancelled", delay_ms=10**6)
    client.call("job.cancel", "cancelled")
    probe.raise_flag("running")
    submit("running", "hold")
    probe.wait_runs("running")
    submit("queued")
    submit("delayed", delay_ms=500)
    if restart:
        pool.signal(signal.SIGTERM)
        wait_until(lambda: pool.status()["state"] != "serving", "the stop to begin")
        probe.release("running")
        assert pool.wait_exit() == 0
        assert not probe.runs("queued")
        jobs(pools=after)
        client = jobs.connect()
    else:
        reload(pool, pools=after)
        probe.release("running")
    client.call("job.retry", "cancelled")
    for name in ("running", "queued", "delayed", "cancelled"):
        job = client.call("job.wait", name)
        assert (job["state"], job["attempts"], len(probe.runs(name))) == ("done", 1, 1)
