"""The state folder, or a file in it, is taken from under a running server; or its disk is small."""

import contextlib
import os
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest
from harness import run_cli, wait_until
from harness.jobs import STORE, finish, hold, kill_everything, release, runs, serve_tasks
from harness.system import require_mount_namespace

LATER = {"delay_ms": 10**6}


def ids_in(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        return {name for (name,) in database.execute("SELECT id FROM jobs")}


def ids_of(client):
    return {job["id"] for job in client.call("job.list")["jobs"]}


def submit_later(client, name):
    return client.call("job.submit", "test.ping", [], {"id": name} | LATER)


def trouble(client):
    return client.call("pool.health")["troubles"].get(STORE, "")


def kill_store(client):
    def store():
        pools = client.call("pool.status")["pools"]
        workers = next(pool["workers"] for pool in pools if pool["name"] == STORE)
        return {worker["pid"] for worker in workers if worker["state"] == "idle"}

    (pid,) = wait_until(store)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: store() - {pid})


def stop(pool):
    assert pool.stop() == 0


def test_a_server_whose_folder_is_deleted_keeps_out_of_the_next_ones(serve, folder):
    state = folder / "state"
    first = serve(state_dir=state, modules=["test", "fault"], private_tmp=True)
    client = first.connect()
    shutil.rmtree(state)
    second = serve(state_dir=state)
    submit_later(second, "theirs")
    refusal = client.error("job.submit", "test.ping", [])
    assert (refusal["code"], "has been deleted" in refusal["message"]) == ("unavailable", True)
    kill_store(client)
    assert "has been deleted" in client.error("job.get", "theirs")["message"]
    assert "has been deleted" in wait_until(lambda: trouble(client))
    client.error("fault.crash")
    first.wait_log("cannot save incidents")
    stop(first)
    assert ids_of(second) == {"theirs"}
    assert not {"incidents", "tmp"} & set(os.listdir(state))


def test_it_runs_the_jobs_that_it_had_and_says_how_many_are_lost(serve, folder):
    pool = serve_tasks(serve)
    client = pool.connect()
    hold(pool, folder, "once", "running")
    client.call("job.submit", "once", ["queued"], {"id": "queued"})
    client.call("job.submit", "once", ["later"], LATER)
    shutil.rmtree(pool.state_dir)
    assert "has been deleted" in client.error("job.submit", "echo", [1])["message"]
    assert "has been deleted" in wait_until(lambda: trouble(client))
    release(folder, "running")
    assert client.call("job.wait", "queued")["result"] == "queued"
    stop(pool)
    assert pool.log_lines("error", "lost with it: 1")


def rename(state, elsewhere):
    state.resolve().rename(elsewhere)
    state.unlink()


def switch_link(state, elsewhere):
    elsewhere.symlink_to(state.resolve())
    state.unlink()


@pytest.mark.parametrize("take_away", [rename, switch_link])
def test_a_server_follows_its_folder_and_not_the_name(serve, folder, take_away):
    state, own = folder / "state", folder / "elsewhere"
    (folder / "real").mkdir()
    state.symlink_to("real")
    settings = {"modules": ["test", "fault"], "exec": {"tmp": "printenv TMPDIR"}, "workers": 1}
    first = serve(state_dir=state, private_tmp=True, **settings)
    client = first.connect()
    submit_later(client, "before")
    take_away(state, own)
    second = serve(state_dir=state)
    submit_later(second, "theirs")

    submit_later(client, "after")
    kill_store(client)
    submit_later(client, "in a new store")
    client.error("fault.crash")
    scratch = Path(client.call("tmp").strip())
    assert scratch.is_dir() and scratch.parent == own.resolve() / "tmp"
    stop(first)
    assert ids_in(own / "jobs.db") == {"before", "after", "in a new store"}
    assert list((own / "incidents").glob("*.json"))
    assert not (own / "control.sock").exists()
    assert ids_of(second) == {"theirs"}
    assert not {"incidents", "tmp"} & set(os.listdir(state))


def test_a_folder_that_is_emptied_is_still_locked(serve):
    pool = serve()
    (pool.state_dir / "lock").unlink()
    (pool.state_dir / "control.sock").unlink()
    done = run_cli("serve", "--state-dir", pool.state_dir, "--workers", "1", timeout=10)
    assert (done.returncode, "in use by another server" in done.stderr) == (1, True)


@pytest.mark.parametrize("pattern", ["jobs*", "jobs.db", "jobs.db-wal", "jobs.db-shm"])
def test_files_that_are_removed_are_written_again_with_every_job(serve, folder, pattern):
    pool = serve_tasks(serve, workers=2)
    client = pool.connect()
    hold(pool, folder, "once", "running")
    client.call("job.submit", "echo", [1], {"id": "before"} | LATER)
    waiter = client.send("job.wait", "running")
    for path in pool.state_dir.glob(pattern):
        path.unlink()
    client.call("job.submit", "echo", [1], {"id": "after"} | LATER)
    release(folder, "running")
    assert client.answer(waiter).unwrap()["state"] == "done"
    assert pool.wait_log("warning", "moved or removed")
    kill_everything(pool)
    assert ids_of(serve_tasks(serve)) == {"running", "before", "after"}
    assert len(runs(folder, "running")) == 1
    assert (pool.state_dir / "jobs.db").stat().st_mode & 0o077 == 0


def test_a_file_that_is_moved_from_an_idle_store_is_whole_and_is_back_at_the_stop(serve, folder):
    pool = serve()
    submit_later(pool, "a")
    (pool.state_dir / "jobs.db").rename(folder / "aside")
    stop(pool)
    assert ids_in(pool.state_dir / "jobs.db") == ids_in(folder / "aside") == {"a"}


def test_a_file_that_another_takes_the_place_of_is_kept_beside_it(serve, folder):
    pool = serve()
    submit_later(pool, "old")
    with contextlib.closing(sqlite3.connect(pool.state_dir / "jobs.db")) as database:
        database.execute("VACUUM INTO ?", [str(folder / "backup")])
    submit_later(pool, "newer")
    (folder / "backup").replace(pool.state_dir / "jobs.db")
    submit_later(pool, "newest")
    assert ids_of(pool) == {"old", "newest"}
    assert ids_in(pool.state_dir / "replaced-jobs.db") == {"old", "newer"}
    assert pool.wait_log("warning", "replaced-jobs.db")


# In a mount namespace of its own. Its state folder is then reached through /proc.
ON_A_SMALL_DISK = 'mount -t tmpfs -o size=3M none "$0" && exec "$@"'


@pytest.fixture
def small(serve, folder):
    """A client, and the state folder, of a server that has 3M of disk."""
    require_mount_namespace()
    state, endpoint = folder / "state", serve.endpoint()
    state.mkdir()
    pool = serve(
        prefix=["unshare", "--mount", "sh", "-c", ON_A_SMALL_DISK, state],
        state_dir=state,
        listen=[{"endpoint": endpoint}],
        wait=False,
    )
    seen = Path(f"/proc/{pool.pid}/root{state}")
    pool.control = f"unix:{seen}/control.sock"
    pool.wait_ready()
    return pool.connect(), seen


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as filler:
        for _ in range(1000):
            filler.write(bytes(4096))
    assert shutil.disk_usage(path).free == 0


def test_the_log_leaves_room_on_a_small_disk(small):
    client, state = small
    for _ in range(300):
        assert finish(client, "test.ping")["state"] == "done"
        assert shutil.disk_usage(state).free > 1 << 20


def test_the_logs_room_is_used_when_another_program_fills_the_disk(small):
    client, state = small
    for _ in range(30):
        finish(client, "test.ping")
    fill(state / "filler")
    for _ in range(10):
        assert finish(client, "test.echo", bytes(5000))["state"] == "done"


def test_a_disk_that_was_full_serves_again_as_soon_as_it_has_room(small):
    client, state = small
    kept = [submit_later(client, "first")]
    fill(state / "filler")
    while (answer := client.ask("job.submit", "test.echo", [bytes(20_000)])).error is None:
        kept.append(answer.result)
        assert len(kept) < 200
    assert (answer.code, "disk is full" in answer.error["message"]) == ("unavailable", True)
    assert "disk is full" in wait_until(lambda: trouble(client))
    (state / "filler").unlink()
    wait_until(lambda: not trouble(client))
    for _ in range(100):
        finish(client, "test.ping")
    assert all(client.call("job.get", name) for name in kept)


def test_a_job_too_large_for_the_disk_costs_no_other_and_the_last_ones_can_end(small):
    client, _ = small
    sizes = [10, 4 << 20, 10]
    answers = client.gather([client.send("job.submit", "test.echo", [bytes(n)]) for n in sizes])
    assert [answer.code for answer in answers] == ["ok", "unavailable", "ok"]
    kept = []
    while (answer := client.ask("job.submit", "test.echo", [bytes(50_000)], LATER)).error is None:
        kept.append(answer.result)
        assert len(kept) < 100
    assert len(kept) > 30
    assert {client.call("job.cancel", name)["state"] for name in kept} == {"cancelled"}
