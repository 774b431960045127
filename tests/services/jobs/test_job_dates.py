"""The date is set while jobs wait, or are kept. Spans stay as long as they were; dates are true."""

import pytest
from harness import Stopwatch, holds_for, wait_until
from harness.date import FakeDate
from harness.jobs import SqliteDriver, finish

HOUR = 3600
STEPS = pytest.mark.parametrize("step", [-HOUR, HOUR])


@pytest.fixture
def date(folder):
    return FakeDate(folder)


@STEPS
def test_a_delay_lasts_as_long_as_it_was_given(jobs, date, step):
    jobs(env=date.env)
    client = jobs.connect()
    finish(client, "test.ping")
    watch = Stopwatch()
    name = client.call("job.submit", "test.ping", [], {"delay_ms": 1500})
    date.set(step)
    finish(client, "test.ping")  # so that the store has cause to look at the date
    job = client.call("job.wait", name)
    watch.assert_at(1.5)
    assert job["state"] == "done"
    assert job["submitted"] == pytest.approx(date.now() - step, abs=60)
    assert job["ended"] == pytest.approx(date.now(), abs=60)


@STEPS
def test_so_does_the_pause_before_a_retry(jobs, date, step):
    jobs(env=date.env, exec={"fail": "false"}, modules=["test"])
    client = jobs.connect()
    finish(client, "test.ping")
    watch = Stopwatch()
    name = client.call("job.submit", "fail", [], {"retries": 1, "backoff_ms": 1500})
    wait_until(lambda: client.call("job.get", name)["error"])
    date.set(step)
    finish(client, "test.ping")
    assert client.call("job.wait", name)["attempts"] == 2
    watch.assert_at(1.5)


@STEPS
def test_a_job_is_due_at_the_same_moment_after_a_restart(serve, date, step):
    jobs = SqliteDriver(serve)
    pool = jobs(env=date.env)
    pool.call("job.submit", "test.ping", [], {"id": "a", "delay_ms": 600_000})
    date.set(step)
    assert pool.call("job.get", "a")["due"] == pytest.approx(date.now() + 600, abs=60)
    pool.stop()
    job = jobs(env=date.env).call("job.get", "a")
    assert (job["state"], job["due"]) == ("queued", pytest.approx(date.now() + 600, abs=60))


def test_a_step_forward_drops_no_job_early_and_keeps_none_for_long(jobs, date):
    jobs(env=date.env, keep="4s")
    client = jobs.connect()
    finish(client, "test.ping")
    holds_for(2, lambda: client.call("job.list")["jobs"])  # so that a sweep falls within the age
    watch = Stopwatch()
    before = finish(client, "test.ping")["id"]
    date.set(HOUR)
    after = finish(client, "test.ping")["id"]
    wait_until(lambda: client.ask("job.get", before).code == "not_found")
    assert watch.elapsed >= 4
    wait_until(lambda: client.ask("job.get", after).code == "not_found")


def test_nor_does_a_store_that_is_replaced_after_it(serve, date):
    jobs = SqliteDriver(serve)
    pool = jobs(env=date.env, keep="10m")
    name = finish(pool, "test.ping")["id"]
    date.set(HOUR)
    jobs.kill_engine(pool)
    finish(pool, "test.ping")
    assert pool.call("job.get", name)["state"] == "done"


def test_a_full_store_still_makes_room_after_a_step_back(serve, date):
    client = serve(env=date.env, jobs={"max_size": "512K"}).connect()
    for _ in range(15):
        finish(client, "test.echo", bytes(20_000))
    date.set(-HOUR)
    names = [finish(client, "test.echo", bytes(20_000))["id"] for _ in range(5)]
    assert {client.call("job.get", name)["state"] for name in names} == {"done"}
