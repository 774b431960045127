"""What release 0.1.0 stored opens whole.

The fixtures are what that release left when tests/fixtures/record_jobs.py ran and then killed it:
its jobs.db and log, byte for byte; its streams, messages and consumers, as JetStream gave them; and
its own answers about them. Jobs that stay as they are bear dates in 2100, and the others in 2001.
"""

import base64
import contextlib
import json
import sqlite3
import zipfile

import msgpack
import pytest
from harness import ROOT, proc, wait_until
from harness.jobs import SqliteDriver, finish, pages, runs, serve_tasks, store_pid, tampering

YEAR_2100 = 4102444800
VALUES = {"bytes": b"\0\xff", "text": "é\0😀", "numbers": [-(2**63), 2**64 - 1, 0.1], "nil": None}
LARGE = bytes(range(256)) * 1000
COUNTS = {"queued": 1, "running": 0, "done": 10, "failed": 3, "cancelled": 2}  # once all have run


def fixture(driver):
    return zipfile.ZipFile(ROOT / f"tests/fixtures/jobs-0.1.0-{driver}.zip")


def restore_file(folder):
    """Returns what the release showed."""
    (folder / "state").mkdir(mode=0o700, exist_ok=True)
    with fixture("sqlite") as archive:
        archive.extractall(folder / "state", set(archive.namelist()) - {"shown.msgpack"})
        return msgpack.unpackb(archive.read("shown.msgpack"))


def deliver(client, stream, consumer, count):
    """As to the server that was killed: they are never acknowledged."""
    delivered = client.listen("killed")
    subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
    client.run(client.connection.publish(subject, b"%d" % count, reply="killed"))
    wait_until(lambda: len(delivered) == count, f"{count} deliveries")


def restore_stream(client, config, messages, consumers):
    """Records name messages by their places, so the gaps between them are made again too."""
    name = config["name"]

    def ask(subject, body):
        reply = json.loads(client.request(f"$JS.API.{subject}", json.dumps(body).encode()).data)
        assert "error" not in reply, reply

    ask(f"STREAM.CREATE.{name}", config)
    filler = {"subject": config["subjects"][0].replace(">", "filler"), "data": ""}
    for place, message in enumerate(messages, 1):
        subject, data = ((message or filler)[member] for member in ("subject", "data"))
        assert json.loads(client.request(subject, base64.b64decode(data)).data)["seq"] == place
        if message is None:
            ask(f"STREAM.MSG.DELETE.{name}", {"seq": place})
    for consumer in consumers:
        body = {"stream_name": name, "config": consumer["config"]}
        ask(f"CONSUMER.DURABLE.CREATE.{name}.{consumer['name']}", body)
        deliver(client, name, consumer["name"], consumer["num_ack_pending"])


def restore(jobs):
    if isinstance(jobs, SqliteDriver):
        return restore_file(jobs.folder)
    client = jobs.network.client(served=False)
    with fixture("jetstream") as archive:
        for stream in json.loads(archive.read("streams.json")):
            restore_stream(client, **stream)
        return msgpack.unpackb(archive.read("shown.msgpack"))


def assert_whole(client, folder, shown):
    before = {job["id"]: job for job in shown["jobs"]}
    staying = [name for name, job in before.items() if job["submitted"] > YEAR_2100]
    ended = {name: client.call("job.wait", name) for name in before.keys() - staying}
    assert len(staying) == 9
    assert [client.call("job.get", name) for name in staying] == [before[name] for name in staying]
    assert pages(client) == [list(before)]
    for name, job in ended.items():
        assert job == job | {each: before[name][each] for each in ("id", "method", "submitted")}
    outcomes = {
        name: (job["attempts"], job["error"]["code"] if job["error"] else job["result"])
        for name, job in ended.items()
    }
    assert outcomes == {
        "retried": (2, "handler"),
        "due": (1, "due"),
        "once": (1, "worker_lost"),
        "again": (2, "again"),
        "queued": (1, VALUES),
        "queued large": (1, LARGE),
        "queued with meta": (1, ["queued with meta", {"trace": "t1"}]),
    }
    assert [len(runs(folder, name)) for name in ("once", "again", "interrupted")] == [0, 1, 0]


def test_the_jobs_of_the_release_are_unchanged_and_go_on(jobs, folder):
    shown = restore(jobs)
    serve_tasks(jobs, lease="1s", tracebacks=True)
    client = jobs.connect()
    assert_whole(client, folder, shown)

    assert client.call("job.submit", "echo", [LARGE], {"id": "large"}) == "large"
    assert client.error("job.submit", "echo", [1], {"id": "large"})["code"] == "bad_request"
    assert client.call("job.cancel", "delayed")["state"] == "cancelled"
    for name in ("delayed", "cancelled", "interrupted", "once"):
        client.call("job.retry", name)
        assert client.call("job.wait", name)["result"] == name
    assert finish(client, "echo", 1)["id"] == pages(client)[0][0]


def test_the_counts_and_event_history_of_the_release_are_unchanged(serve, folder):
    shown = restore_file(folder)
    pool = serve_tasks(serve, jobs={"events": ["audit/*"]})
    assert_whole(pool, folder, shown)
    assert pool.call("job.counts") == COUNTS
    pool.call("event.fire", "audit/today", 2)
    pool.call("event.mark", "written")
    *kept, death, today = pool.call("event.history")["events"]
    assert kept == shown["events"]
    assert [each.get("data", each.get("missed")) for each in kept] == [VALUES, 1, LARGE, None, 1]
    assert (death["missed"], today["data"]) == (None, 2)


@pytest.mark.parametrize(
    "fault",
    [
        "pwrite64:signal=KILL:when=4",
        "fsync,fdatasync:signal=KILL",
        "pwrite64:error=ENOSPC:when=4+",
        "fsync,fdatasync:error=EIO",
    ],
)
def test_a_migration_that_is_cut_short_loses_nothing(serve, folder, fault):
    """The store opens a file when it first finds one, and the migration is its first write."""
    pool = serve_tasks(serve)
    client, store, log = pool.connect(), store_pid(pool), folder / "faults"
    shown = restore_file(folder)
    with tampering(store, fault, log, "-P", pool.state_dir / "jobs.db-wal"):
        answer = client.ask("job.get", "failed")
    if "KILL" in fault:
        assert not proc.alive(store)
    else:
        assert answer.code == "unavailable"
        assert "jobs.db" in answer.error["message"]
    wait_until(lambda: client.ask("job.get", "failed").error is None, "the store to recover")
    assert_whole(client, folder, shown)
    assert client.call("job.counts") == COUNTS


def schema_of(pool):
    finish(pool, "echo", 1)
    assert pool.stop() == 0
    with contextlib.closing(sqlite3.connect(pool.state_dir / "jobs.db")) as database:
        version = database.execute("PRAGMA user_version").fetchone()
        return version, sorted(database.execute("SELECT name, sql FROM sqlite_master"))


def test_the_file_of_the_release_gets_the_schema_of_a_new_one(serve, folder):
    restore_file(folder)
    assert schema_of(serve_tasks(serve)) == schema_of(serve_tasks(serve, state_dir=folder / "new"))
