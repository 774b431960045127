"""Kept events, and `mwpool events --since`."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from harness import MWPOOL, PATIENCE, background, wait_until
from harness.jobs import reload, store_pid


def history(pool, **wanted):
    through = pool.call("event.mark", "test")
    found, page = [], {"cursor": 0, "more": True}
    while page["more"]:
        page = pool.call("event.history", wanted | {"cursor": page["cursor"], "through": through})
        found += page["events"]
    return found


def test_only_matching_events_are_kept_once_each_and_outlast_a_stop(serve, folder):
    settings = {"state_dir": folder / "state", "jobs": {"events": ["audit/*", "*/login"]}}
    pool = serve(**settings)
    for tag in ("audit/login", "noise", "web/login"):
        pool.call("event.fire", tag, None)
    pool.stop()
    cut = time.time()
    pool = serve(**settings)
    pool.call("event.fire", "audit/later", None)
    assert [each["tag"] for each in history(pool)] == ["audit/login", "web/login", "audit/later"]
    assert [each["tag"] for each in history(pool, since=cut)] == ["audit/later"]
    assert pool.cli("events", "web/*", "--since", "1h", "-n", 1).stdout == "web/login null\n"


def test_a_replay_hands_over_with_no_gap_or_repeat(serve, folder):
    pool = serve(jobs={"events": ["audit/*"]})
    client = pool.connect()
    output = folder / "events"
    fired = 0

    def fire(count):
        nonlocal fired
        for fired in range(fired + 1, fired + count + 1):  # noqa: B020
            client.notify("event.fire", "audit/n", fired)
        client.call("event.fire", "unkept", None)

    fire(3000)
    command = [MWPOOL, "events", "--since", "1h", "--json", "--connect", pool.control]
    with output.open("w") as file, background(command, stdout=file):
        deadline = time.monotonic() + PATIENCE
        while "unkept" not in output.read_text() and time.monotonic() < deadline:
            fire(20)
        fire(20)
        wait_until(lambda: f'"data": {fired}}}' in output.read_text())
    lines = [json.loads(line) for line in output.read_text().splitlines()]
    assert [line["data"] for line in lines if line["tag"] != "unkept"] == list(range(1, fired + 1))


def test_what_the_store_missed_is_replayed_as_a_gap(serve):
    pool = serve(jobs={"events": ["audit/*"]})
    client = pool.connect()
    history(pool)
    pid = store_pid(pool)
    os.kill(pid, signal.SIGSTOP)
    for _ in range(2000):
        client.notify("event.fire", "audit/big", bytes(8000))
    client.call("test.ping")
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: pool.call("event.history")["events"])
    events = history(pool)
    assert events[-1]["tag"] == "event.missed"
    assert sum(each.get("missed", 1) for each in events) == 2000

    os.kill(pid, signal.SIGKILL)
    pool.wait_ready(without=[pid])
    client.call("event.fire", "audit/after", 1)
    done = pool.cli("events", "audit/after", "--since", "1h", "--json", "-n", 1)
    *_, gap, event = map(json.loads, done.stdout.splitlines())
    assert (gap, event["tag"]) == ({"missed": None}, "audit/after")


def test_only_an_event_too_deep_for_a_page_is_replayed_as_a_gap(serve):
    pool = serve(jobs={"events": ["audit/*"]}, max_message="4K")
    deep = [json.loads("[" * levels + "]" * levels) for levels in (26, 27)]
    for data in (*deep, bytes(3900), bytes(4060), "last"):
        pool.call("event.fire", "audit/a", data)
    found = [each.get("missed") or each["data"] for each in history(pool)]
    assert found == [deep[0], 1, bytes(3900), bytes(4060), "last"]


def test_a_reload_changes_what_is_kept_with_no_gap_or_repeat(serve):
    pool = serve(jobs={"events": ["audit/*", "old/*"]})
    client, fired = pool.connect(), 0
    with ThreadPoolExecutor() as threads:
        for events in (["*/n", "new/*"], ["audit/*", "*/n", "new/*"], ["audit/n", "new/*"]):
            reloading = threads.submit(reload, pool, jobs={"events": events})
            while not reloading.done():
                client.gather([client.send("event.fire", "audit/n", fired + n) for n in range(5)])
                fired += 5
            reloading.result()
    for tag in ("old/a", "new/a"):
        client.call("event.fire", tag, tag)
    assert [each.get("data") for each in history(pool)] == [*range(fired), "new/a"]


def test_a_reload_can_begin_and_end_the_history(serve):
    pool = serve()
    for number, events in enumerate((["audit/*"], [], ["audit/*"])):
        reload(pool, jobs={"events": events})
        pool.call("event.fire", "audit/n", number)
    assert [each["data"] for each in history(pool) if "data" in each] == [0, 2]


def test_old_events_go(serve):
    pool = serve("--set", "jobs.keep=1s", "--set", "jobs.events=audit/*")
    pool.call("event.fire", "audit/a", 1)
    assert pool.call("event.mark", "written") > 0
    wait_until(lambda: pool.call("event.history")["events"] == [])


def test_a_replay_with_nothing_kept_names_the_setting(serve):
    done = serve().cli("events", "--since", "1h")
    assert done.returncode == 1
    assert "jobs.events" in done.stderr


def test_events_that_are_fired_while_the_server_starts_are_kept(serve, probe):
    probe.raise_flag("hold_birth")
    pool = serve(modules=probe.modules, jobs={"events": ["audit/*", "mwpool/worker/*"]}, wait=False)
    assert wait_until(pool.try_status)["state"] == "booting"
    for data in (1, bytes(5 << 20), 3):
        pool.call("event.fire", "audit/early", data)
    probe.lower_flag("hold_birth")
    pool.wait_ready()
    pool.call("event.fire", "audit/late", 4)
    first, gap, last = history(pool, glob="audit/*")
    assert (first["data"], gap["tag"], last["data"]) == (1, "event.missed", 4)
    assert gap["missed"] >= 2


def test_so_are_the_starts_of_its_first_workers(serve):
    pool = serve(jobs={"events": ["mwpool/worker/started"]})
    assert {each["data"]["pid"] for each in history(pool)} == pool.worker_pids() | {store_pid(pool)}
