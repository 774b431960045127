"""Each failure ends in one record, which is kept whatever the disk does."""

import datetime
import errno
import json
import os
import signal

from harness import ROOT, confine, wait_until

# As the first release writes it. Every later one must still read it.
FORMAT_1 = (ROOT / "tests/fixtures/incident-1.json").read_text()


def start(serve, **settings):
    defaults = {"modules": ["test", "fault"], "workers": 1, "timeout": 0.3, "quarantine_after": 0}
    return serve(**defaults | settings)


def saved(pool):
    return sorted(path.stem for path in (pool.state_dir / "incidents").glob("*.json"))


def test_a_wedge_makes_one_record_and_one_log_line_that_say_what_and_where(serve):
    pool = start(serve)
    (pid,) = pool.worker_pids()
    error = pool.connect().error("fault.deadlock", meta={"trace": "t-1"})
    (incident,) = pool.incidents()  # at once, with no wait
    expected = {
        "id": error["incident"],
        "request": error["request"],
        "kind": "wedged",
        "diagnosis": "blocked",
        "pool": "default",
        "pid": pid,
        "method": "fault.deadlock",
        "meta": {"trace": "t-1"},
        "limit_ms": 300,
    }
    assert {key: incident[key] for key in expected} == expected
    assert incident["duration_ms"] >= 300
    assert incident["proc"]["state"] == "S"
    age = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(incident["time"])
    assert abs(age.total_seconds()) < 60
    pool.wait_log(error["incident"])
    (line,) = pool.log_lines(error["incident"])
    for word in ("fault.deadlock", error["request"], "duration=", "fault_deadlock (", "t-1"):
        assert word in line


def test_subscribers_hear_of_an_incident(serve):
    pool = start(serve)
    client = pool.connect()
    client.call("event.subscribe", "mwpool/incident")
    error = client.error("fault.crash")
    _, summary = client.event()
    assert (summary["id"], summary["kind"]) == (error["incident"], "crashed")
    assert summary["method"] == "fault.crash"
    assert "stack" not in summary


def test_parameters_are_never_recorded(serve):
    pool = start(serve, log_level="debug")
    for method in ("fault.block", "fault.crash"):
        pool.connect().error(method, "hunter2")
    assert "hunter2" not in json.dumps(pool.wait_incidents(2))
    assert pool.stop() == 0
    files = list((pool.state_dir / "incidents").iterdir())
    assert len(files) == 2
    for path in files:
        assert "hunter2" not in path.read_text()
        assert path.stat().st_mode & 0o077 == 0
    assert "hunter2" not in pool.log


def test_an_incident_just_before_a_stop_survives_the_restart(serve):
    pool = start(serve)
    first = pool.connect().error("fault.block")["incident"]
    assert pool.stop() == 0
    pool = start(serve, state_dir=pool.state_dir)
    second = pool.connect().error("fault.crash")["incident"]
    old, new = pool.incidents()
    assert (old["id"], new["id"]) == (first, second)
    assert old["method"] == "fault.block"
    assert "Thread " in old["stack"]


def test_a_saved_record_has_the_members_of_its_format(serve):
    def members(value):
        nested = isinstance(value, dict)
        return {key: members(each) for key, each in value.items()} if nested else None

    pool = start(serve)
    name = pool.connect().error("fault.block", meta={"trace": "t"})["incident"]
    wait_until(lambda: saved(pool) == [name], "the record to be saved")
    written = json.loads((pool.state_dir / f"incidents/{name}.json").read_text())
    assert written["format"] == 1
    assert members(written) == members(json.loads(FORMAT_1))


def test_unreadable_records_are_skipped_by_name_and_left_alone(serve, folder):
    store = folder / "state/incidents"
    store.parent.mkdir(mode=0o700)
    store.mkdir()
    files = {
        "20260102-030405-7": FORMAT_1,
        "20260102-030405-8": FORMAT_1.replace('"format": 1', '"format": 2'),
        "20260102-030405-9": FORMAT_1[:200],
        "20260102-030405-10": "",
    }
    for name, text in files.items():
        (store / f"{name}.json").write_text(text)
    pool = start(serve, state_dir=store.parent)
    assert pool.incidents() == [json.loads(FORMAT_1)["incident"]]
    pool.wait_log("030405-8.json", "newer version")
    pool.wait_log("030405-9.json", "not valid JSON")
    pool.wait_log("030405-10.json", "not valid JSON")
    assert "build at report.c:12" in pool.cli("incidents", "20260102-030405-7").stdout
    new = pool.connect().error("fault.crash")["incident"]
    wait_until(lambda: saved(pool) == sorted([*files, new]), "the new record beside the old")


def test_a_full_store_drops_its_oldest_record(serve, folder):
    store = folder / "state/incidents"
    store.parent.mkdir(mode=0o700)
    store.mkdir()
    for number in range(1, 1001):
        text = FORMAT_1.replace('-7"', f'-{number}"').replace(": 7,", f": {number},")
        (store / f"20260102-030405-{number}.json").write_text(text)
    pool = start(serve, state_dir=store.parent)
    new = pool.connect().error("fault.crash")["incident"]
    ids = [incident["id"] for incident in pool.incidents()]
    assert ids == [f"20260102-030405-{number}" for number in range(2, 1001)] + [new]
    wait_until(lambda: saved(pool) == sorted(ids), "the folder to follow")


def assert_serves_and_remembers(pool, reason):
    client = pool.connect()
    ids = [client.error(method)["incident"] for method in ("fault.block", "fault.crash")]
    assert [incident["id"] for incident in pool.incidents()] == ids
    assert client.call("test.ping") is True
    assert len(pool.wait_log("cannot save incidents", reason)) == 1
    assert saved(pool) == []
    return ids


def test_a_full_disk_stops_nothing(serve):
    pool = start(serve, popen=confine.denying("renameat", errno.ENOSPC))
    assert_serves_and_remembers(pool, "No space left on device")
    assert pool.stop() == 0
    assert list((pool.state_dir / "incidents").iterdir()) == []


def test_a_folder_that_cannot_be_written_stops_nothing_and_is_caught_up_later(serve, folder):
    pool = start(serve, popen=confine.unprivileged(folder))
    pool.state_dir.chmod(0o500)
    ids = assert_serves_and_remembers(pool, "Permission denied")
    pool.state_dir.chmod(0o700)
    assert pool.stop() == 0
    assert saved(pool) == sorted(ids)


def test_records_that_could_not_be_read_at_the_start_are_not_deleted_later(serve, folder):
    user = confine.unprivileged(folder)
    store = folder / "incidents"
    store.mkdir()
    kept = store / "20260102-030405-7.json"
    kept.write_text(FORMAT_1)
    os.chown(store, folder.stat().st_uid, -1)
    store.chmod(0)
    pool = start(serve, state_dir=folder, popen=user)
    pool.wait_log("cannot read earlier incidents")
    store.chmod(0o700)
    new = pool.connect().error("fault.crash")["incident"]
    assert pool.stop() == 0
    assert saved(pool) == sorted([kept.stem, new])


def test_the_routers_record_names_no_pool_and_no_generation(serve):
    pool = start(serve)
    pool.router_may_restart = True
    os.kill(pool.router_pid(), signal.SIGKILL)
    pool.wait_log("the router is being replaced")
    (incident,) = pool.wait_incidents()
    assert (incident["role"], incident["pool"], incident["generation"]) == ("router", None, None)


def test_a_storm_of_crashes_gives_one_record_each(serve):
    pool = start(serve, workers=4, timeout="30s")
    client = pool.connect()
    answers = client.gather([client.send("fault.crash", number) for number in range(100)])
    blamed = {answer.error["incident"]: answer.error["request"] for answer in answers}
    assert len(blamed) == 100
    assert {incident["id"]: incident["request"] for incident in pool.incidents()} == blamed


def test_the_command_lists_incidents_and_reports_one(serve):
    pool = start(serve)
    assert pool.cli("incidents").stdout == "No incidents.\n"
    error = pool.connect().error("fault.block", meta={"note": "a\033[2J\nb"})
    _, row = pool.cli("incidents").stdout.splitlines()
    for word in (error["incident"], "wedged", "blocked", "fault.block"):
        assert word in row
    report = pool.cli("incidents", error["incident"]).stdout
    for word in (error["request"], "300ms", "fault_block at ", "note", "Linux"):
        assert word in report
    assert "\033" not in report
    assert json.loads(pool.cli("incidents", "--json").stdout) == pool.incidents()
    missing = pool.cli("incidents", "../control.sock")
    assert missing.returncode == 1
    assert "no incident" in missing.stderr
