"""A reload changes everything or nothing, and no caller notices either."""

import json
import os
import re
import signal
import struct
import sys

import pytest
from harness import ROOT, Server, compile_module, find_module, holds_for, proc, wait_until
from harness.app import WAIT_AT_GATE, copy_programs, deploy
from harness.load import Load

SLOW_TO_LOAD = """
#include <mwpool/worker.h>
#include <unistd.h>

__attribute__((constructor)) static void load(void) { usleep(300000); }
MW_MODULE(.methods = NULL);
"""


def rewrite(server, **config):
    server.config_path.write_text(json.dumps(config))


def test_once_a_reload_has_answered_every_request_runs_the_new_code(serve, folder):
    pool = serve(modules=[deploy(folder, 1)], workers=3)
    client = pool.connect()
    old = pool.worker_pids() | set(pool.template_pids())
    deploy(folder, 2)
    assert client.call("app.version") == 1
    result = client.call("pool.reload")
    answers = client.gather([client.send("app.version") for _ in range(200)])
    assert {answer.unwrap() for answer in answers} == {2}
    assert result == {
        "pools": [{"name": "default", "generation": 2}],
        "needs_restart": [],
        "unserved_jobs": [],
    }
    wait_until(lambda: not any(map(proc.alive, old)), "the old generation to go")
    assert pool.incidents() == []


def test_reload_after_reload_under_load_fails_no_request_and_leaks_nothing(serve):
    pool = serve(workers=2)
    pool.call("test.ping")
    descriptors = len(proc.descriptors(pool.pid))
    with Load(pool, "test.work", 0.001, batch=8) as load:
        for _ in range(15):
            pool.call("pool.reload")
            load.wait_more()
    assert pool.pool()["generation"] == 16
    wait_until(lambda: len(proc.descriptors(pool.pid)) <= descriptors, "descriptors to close")


@pytest.mark.parametrize("preload", [True, False])
def test_the_old_workers_serve_for_as_long_as_the_new_code_takes_to_boot(serve, folder, preload):
    pool = serve(modules=[deploy(folder, 1)], preload=preload)
    client = pool.connect()
    deploy(folder, 2, WAIT_AT_GATE)
    (folder / "gate").touch()
    with Load(pool, "app.version") as load:
        reload = client.send("pool.reload")
        load.wait_more(300)
        assert set(load.results) == {1}
        (folder / "gate").unlink()
        client.answer(reload).unwrap()
        load.wait_more(20)
    assert load.results[-1] == 2


def test_a_request_that_has_started_ends_on_its_old_worker(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    client = pool.connect()
    held, old = probe.hold(client)
    pool.call("pool.reload")
    assert client.call("test.pid") != old
    probe.release()
    assert client.answer(held).code == "ok"
    wait_until(lambda: not proc.alive(old), "the old worker to go")


@pytest.mark.parametrize("preload", [True, False])
@pytest.mark.parametrize(
    ("at_load", "reason"),
    [("_exit(7)", "status 7"), ("*(volatile int *)8 = 0", "SIGSEGV"), ("pause()", "boot_timeout")],
    ids=["exits", "crashes", "hangs"],
)
def test_code_that_cannot_boot_is_rolled_back_with_the_reason(
    serve, folder, preload, at_load, reason
):
    pool = serve(modules=[deploy(folder, 1)], preload=preload)
    client = pool.connect()
    client.call("event.subscribe", "mwpool/reload")
    if not preload:
        pool.wait_spare()  # just after its fork it still has the template's title
    workers, templates = pool.worker_pids(), pool.template_pids()
    deploy(folder, 2, at_load)
    patience = "500ms" if at_load == "pause()" else "60s"
    settings = {"modules": ["./app.so"], "workers": 2, "preload": preload, "boot_timeout": patience}
    rewrite(pool, pools={"default": settings})
    with Load(pool, "app.version") as load:
        error = client.error("pool.reload")
    assert error["code"] == "unavailable"
    assert reason in error["message"]
    assert client.event() == ("mwpool/reload", {"ok": False, "reason": error["message"]})
    assert set(load.results) == {1}

    def as_before():
        return pool.worker_pids() == workers and pool.template_pids() == templates

    wait_until(as_before, "the failed generation to go")
    holds_for(0.2, as_before, "no further attempt")
    assert pool.pool()["generation"] == 1


def test_a_bad_file_changes_nothing(serve):
    pool = serve()
    workers = pool.worker_pids()
    rewrite(pool, pools={"default": {"workerz": 3}})
    done = pool.cli("reload")
    assert done.returncode == 1
    assert "workerz" in done.stderr
    assert pool.worker_pids() == workers


def test_one_pool_that_fails_holds_back_all_the_others(serve, folder):
    pools = {"a": {"modules": [deploy(folder, 1)], "workers": 1}, "b": {"modules": ["test"]}}
    pool = serve(pools=pools)
    deploy(folder, 2)
    rewrite(pool, pools=pools | {"b": {"modules": ["test"], "methods": {"test.pig": {"rate": 1}}}})
    assert 'did you mean "test.p' in pool.connect().error("pool.reload")["message"]
    assert pool.call("app.version") == 1


def test_pools_are_added_and_removed(serve, folder):
    pool = serve(pools={"old": {"modules": ["test"], "workers": 1}})
    gone = pool.call("test.pid")
    rewrite(pool, pools={"new": {"modules": [deploy(folder, 5)], "workers": 3}})
    assert pool.call("pool.reload")["pools"] == [{"name": "new", "generation": 1}]
    assert pool.call("app.version") == 5
    assert pool.connect().error("test.ping")["code"] == "not_found"
    wait_until(lambda: not proc.alive(gone), "the removed pool to go")
    assert len(pool.worker_pids("new")) == 3


def test_a_pool_put_back_while_its_old_worker_drains_keeps_its_size(serve, folder, probe):
    other = {"other": {"modules": ["test"], "workers": 1}}
    pool = serve(pools=other | {"back": {"modules": [find_module("probe")], "workers": 1}})
    client = pool.connect()
    held, old = probe.hold(client)
    rewrite(pool, pools=other)
    pool.call("pool.reload")

    slow = deploy(folder, 2, f'close(creat("loading", 0600)); {WAIT_AT_GATE}')
    (folder / "gate").touch()
    rewrite(pool, pools=other | {"back": {"modules": [slow], "workers": 1}})
    reload = client.send("pool.reload")
    wait_until((folder / "loading").exists, "the reload to load its code")
    probe.release()
    assert client.answer(held).code == "ok"
    wait_until(
        lambda: all(each["name"] != "back" for each in pool.status()["pools"]),
        f"worker {old} to go",
    )
    (folder / "gate").unlink()
    client.answer(reload).unwrap()
    assert (pool.pool("back")["min_workers"], pool.pool("back")["max_workers"]) == (1, 1)


def test_hup_applies_new_settings_and_names_those_that_need_a_restart(serve, probe):
    pool = serve(modules=probe.modules)
    client = pool.connect()
    client.call("event.subscribe", "mwpool/reload")
    settings = {"modules": probe.modules, "workers": 1, "env": {"COLOUR": "red"}}
    rewrite(pool, user="nobody", pools={"default": settings})
    pool.signal(signal.SIGHUP)
    _, news = client.event()
    assert (news["ok"], news["needs_restart"]) == (True, ["user"])
    assert client.call("probe.getenv", "COLOUR") == "red"


def test_a_reload_asked_for_during_another_sees_the_later_code(serve, folder):
    pool = serve(modules=[deploy(folder, 1)])
    client = pool.connect()
    deploy(folder, 2, f'close(creat("loading", 0600)); {WAIT_AT_GATE}')
    (folder / "gate").touch()
    first = client.send("pool.reload")
    wait_until((folder / "loading").exists, "the first reload to load its code")
    deploy(folder, 3)
    second = client.send("pool.reload")
    (folder / "gate").unlink()
    assert [answer.code for answer in client.gather([first, second])] == ["ok", "ok"]
    assert client.call("app.version") == 3


def test_a_daemon_that_the_code_starts_lasts_as_long_as_its_generation(serve, folder):
    daemon = "setsid sleep 600 & echo $! >> daemons"
    pool = serve(modules=[deploy(folder, 1, f'(void)system("sleep 0.02; {daemon}")')])
    pool.call("pool.reload")
    old, new = map(int, (folder / "daemons").read_text().split())
    wait_until(lambda: not proc.alive(old), "the old daemon to go")
    holds_for(0.3, lambda: proc.alive(new))


def test_a_daemon_of_a_slow_pool_survives_a_death_in_a_quick_one(serve, folder):
    daemon = "sleep 0.2; setsid sleep 600 & echo $! > daemon"
    slow = {"modules": [deploy(folder, 1, f'(void)system("{daemon}")')], "workers": 1}
    pool = serve(pools={"slow": slow, "quick": {"modules": ["fault"], "workers": 1}})
    assert pool.connect().error("fault.exit")["code"] == "crashed"
    holds_for(0.3, lambda: proc.alive(int((folder / "daemon").read_text())))


def test_a_daemon_goes_with_its_generation_though_another_pool_was_booting(serve, folder):
    daemon = "sleep 0.1; setsid sleep 600 & echo $! >> daemons"
    slow = compile_module(SLOW_TO_LOAD, folder / "slow.so")
    first = {"modules": [deploy(folder, 1, f'(void)system("{daemon}")')], "workers": 1}
    pool = serve(pools={"first": first, "slow": {"modules": [slow], "workers": 1}})
    (old,) = map(int, (folder / "daemons").read_text().split())
    (template,) = (pid for pid in pool.template_pids() if "first" in proc.title(pid))
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: not proc.alive(old), "the old daemon to go")


def test_reloads_cannot_pile_up_generations_that_drain(serve):
    pool = serve(workers=1)
    client = pool.connect()
    sleeping = []
    for _ in range(16):
        sleeping.append(client.send("test.sleep", 60))
        client.call("test.ping")
        client.call("pool.reload")
    assert "16 earlier generations are still draining" in client.error("pool.reload")["message"]
    client.gather([client.send("pool.cancel", msgid) for msgid in sleeping])
    wait_until(lambda: not pool.workers(state="draining"), "the old workers to go")
    assert client.call("pool.reload")["pools"] == [{"name": "default", "generation": 18}]


def test_a_stop_ends_a_reload_that_hangs(serve, folder):
    pool = serve(modules=[deploy(folder, 1)])
    client = pool.connect()
    deploy(folder, 2, "pause()")
    reload = client.send("pool.reload")
    pool.wait_log("reloading")
    assert pool.stop() == 0
    assert client.answer(reload).code == "unavailable"


def test_watch_reloads_when_a_module_changes_and_outlasts_a_broken_one(serve, folder):
    pool = serve("--watch", "--workers", "1", "--module", deploy(folder, 1))
    (folder / "notes.txt").write_text("no code")
    holds_for(0.4, lambda: pool.pool()["generation"] == 1)
    deploy(folder, 2, "_exit(1)")
    pool.wait_log("the reload failed")
    assert pool.call("app.version") == 1
    deploy(folder, 3)
    wait_until(lambda: pool.call("app.version") == 3, "the new code")


def test_watch_follows_the_settings_to_new_code_that_is_mended_later(serve, folder):
    pool = serve("--watch", workers=1)
    (folder / "new").mkdir()
    rewrite(pool, pools={"default": {"modules": [deploy(folder / "new", 1, "_exit(1)")]}})
    pool.wait_log("the reload failed")
    assert pool.call("test.ping") is True
    deploy(folder / "new", 2)
    pool.wait_log("reloaded")
    assert pool.call("app.version") == 2


def test_watch_sees_through_a_link_to_the_settings(serve, folder):
    (folder / "real").mkdir()
    real = folder / "real/other-name.yaml"
    real.write_text("pools: {default: {workers: 1}}")
    (folder / "link.yaml").symlink_to(real)
    pool = serve("--watch", "-c", "link.yaml")
    real.write_text("pools: {default: {workers: 3}}")
    wait_until(lambda: pool.pool()["min_workers"] == 3, "the new size")


def test_watch_sees_python_in_old_folders_and_in_one_that_is_moved_in_whole(serve, folder):
    def put(path, text):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)

    put("app/tasks.py", "import parts.deep.it\ndef version(): return parts.deep.it.VERSION\n")
    put("app/parts/deep/it.py", "VERSION = 1")
    pool = serve("--watch", python="app/tasks.py", interpreter=sys.executable, workers=1)
    generation = pool.pool()["generation"]
    for other in (".venv/lib.py", "site-packages/lib.py", "data/notes.txt", ".#tasks.py"):
        put(f"app/{other}", "")
    holds_for(0.5, lambda: not pool.log_lines("reloading"))
    assert pool.pool()["generation"] == generation

    put("app/parts/deep/it.py", "VERSION = 2")
    wait_until(lambda: pool.call("tasks.version") == 2, "the edit")
    put("staged/deep/it.py", "VERSION = 3")
    (folder / "app/parts").rename(folder / "retired")
    (folder / "staged").rename(folder / "app/parts")
    wait_until(lambda: pool.call("tasks.version") == 3, "the new folder")
    put("app/parts/deep/it.py", "VERSION = 4")
    wait_until(lambda: pool.call("tasks.version") == 4, "an edit in the new folder")


@pytest.fixture
def installed(serve, folder):
    """A server that runs from a copy of the programs, which the test may replace."""
    state = folder / "state"
    command = [copy_programs(folder), "serve", "--state-dir", state, "--workers", "1"]
    server = Server([*command, "--module", deploy(folder, 1)], state, folder / "serve.log", None)
    serve.servers.append(server)
    server.wait_ready()
    return server


def test_a_router_is_restarted_from_the_running_program_not_the_upgraded_one(installed, folder):
    (folder / "mwpool").unlink()
    (folder / "mwpool").symlink_to("/bin/false")
    installed.router_may_restart = True
    workers = installed.worker_pids()
    os.kill(installed.router_pid(), signal.SIGKILL)
    installed.wait_ready(without=workers)
    assert installed.call("app.version") == 1


def test_an_upgraded_template_with_another_channel_layout_is_refused(installed, folder):
    path = folder / "mwpool-template"
    page_h = (ROOT / "src/channel/page.h").read_text()
    layout = int(re.search(r"CHANNEL_LAYOUT UINT64_C\((\w+)\)", page_h)[1], 16)
    program = path.read_bytes()
    upgraded = program.replace(struct.pack("Q", layout), struct.pack("Q", layout + 1))
    if upgraded == program:
        pytest.skip("this machine's code does not hold the number in one piece")
    path.unlink()
    path.write_bytes(upgraded)
    path.chmod(0o755)
    error = installed.connect().error("pool.reload")
    assert "restart" in error["message"]
    assert installed.call("app.version") == 1
