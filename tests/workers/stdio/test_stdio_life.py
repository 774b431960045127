"""A warm program from its start to its end: boot, death, hang, memory, reload and close."""

import os
import shlex
import signal

import pytest
from harness import proc, run_cli, wait_until
from harness.jobs import finish
from harness.warm import warm


def assert_gone(pids):
    wait_until(lambda: not any(map(proc.alive, pids)), "the whole tree to end")


def check(mode, *flags):
    return run_cli("check", "--stdio", "echo=" + shlex.join(warm(mode)["command"]), *flags)


def test_a_program_that_cannot_start_fails_the_boot():
    done = run_cli("check", "--stdio", "a=/no/such/program")
    assert done.returncode == 1
    assert "cannot run /no/such/program: No such file" in done.stderr
    done = check("broken", "--set", "log_level=error")
    assert done.returncode == 1
    assert "exited with status 1 at its start" in done.stderr
    assert "no model here" in done.stderr


@pytest.mark.slow
def test_a_program_that_never_reads_fails_the_boot():
    done = check("stuck", "--set", "log_level=error", "--set", "boot_timeout=1s", "--workers", 1)
    assert done.returncode == 1
    assert "has not begun to read its standard input" in done.stderr
    assert "stuck here" in done.stderr


@pytest.mark.parametrize("mode", ["SelectSelector", "PollSelector", "EpollSelector"])
def test_a_program_is_ready_however_it_waits(mode):
    done = check(mode, "--workers", 1)
    assert done.returncode == 0
    assert "saw the end" in done.stderr, "it was sent a blank line"


def test_a_program_that_reads_while_it_loads_has_not_booted():
    done = check("eager", "--workers", 1)
    assert done.returncode == 1
    assert "the model is corrupt" in done.stderr


@pytest.mark.slow
def test_a_program_that_never_rests_still_boots(serve):
    pool = serve(stdio=warm("restless"), workers=1, boot_timeout="4s")
    assert pool.call("echo", 1) == [1]
    pool.wait_log("is still busy")


@pytest.mark.slow
def test_a_program_that_is_never_seen_to_wait_still_boots(serve):
    assert serve(stdio=warm("peeking"), workers=1, boot_timeout="4s").call("echo", 1) == [1]


def test_a_program_that_hides_from_proc_boots_at_once(serve):
    prefix = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
    pool = serve(stdio=warm("hidden"), workers=1, boot_timeout="1h", prefix=prefix)
    assert pool.call("as_sent").startswith(' {"jsonrpc"')


def test_a_reload_replaces_the_program_or_rolls_back(serve):
    pool = serve(stdio=warm(), workers=1)
    client = pool.connect()
    old, _ = client.call("whoami")
    pool.reconfigure(pools={"default": {"stdio": warm("broken"), "workers": 1}})
    assert "no model here" in client.error("pool.reload")["message"]
    assert client.call("whoami")[0] == old
    running = client.send("wait_for", "go")
    pool.wait_busy("wait_for")
    pool.reload(pools={"default": {"stdio": warm(), "workers": 1}})
    assert client.call("whoami")[0] != old
    (serve.folder / "go").touch()
    assert client.answer(running).unwrap() == "go"
    assert_gone([old])


def test_a_death_fails_only_its_request(serve):
    pool = serve(stdio=warm(), workers=1, methods={"die_once": {"idempotent": True}})
    client = pool.connect()
    for call, account in (
        (["die", 3], "exited with status 3"),
        (["die", -signal.SIGKILL], "was killed by SIGKILL"),
        (["die", 0, '{"id": ID, "result": "cut sh'], "exited with status 0"),
    ):
        pids = client.call("family")
        lost, after = client.gather([client.send(*call), client.send("echo", 1)])
        assert (lost.code, after.unwrap()) == ("crashed", [1])
        assert account in lost.error["message"]
        (incident,) = client.call("pool.incidents", lost.error["incident"])
        assert incident["method"] == "die"
        assert incident["detail"].endswith("last words\n")
        assert_gone(pids)
    assert client.call("die_once", "tried") == "again"


@pytest.mark.slow
def test_a_program_that_closes_its_output_is_lost(serve):
    error = serve(stdio=warm(), workers=1).connect().error("shut")
    assert error["code"] == "crashed"
    assert "closed its standard output" in error["message"]


@pytest.mark.parametrize("diagnosis", [pytest.param("blocked", marks=pytest.mark.slow), "spinning"])
def test_a_hang_fails_only_its_request(serve, diagnosis):
    client = serve(stdio=warm(), workers=1, methods={"hang": {"timeout": "300ms"}}).connect()
    pids = client.call("family")
    lost, after = client.gather([client.send("hang", diagnosis == "spinning"), client.send("echo")])
    assert (lost.code, after.unwrap()) == ("wedged", [])
    assert "buffers" not in lost.error["message"]
    (incident,) = client.call("pool.incidents", lost.error["incident"])
    assert incident["diagnosis"] == diagnosis
    assert incident["detail"].endswith("stuck here\n")
    assert_gone(pids)


def test_a_death_between_requests_costs_none(serve):
    pool = serve(stdio=warm(), workers=1)
    client = pool.connect()
    pids = client.call("family")
    os.kill(pids[0], signal.SIGKILL)
    (incident,) = pool.wait_incidents()
    assert (incident["kind"], incident["method"]) == ("crashed", None)
    assert "was killed by SIGKILL" in incident["account"]
    assert_gone(pids)
    # These are written to a program that will never read them.
    leaving, after = client.gather([client.send("last", 0.1), client.send("whoami")])
    assert after.unwrap()[0] != leaving.unwrap()
    client.call("last", 0.2)
    assert finish(client, "echo", 1)["result"] == [1]
    assert pool.wait_incidents(3)[1]["detail"].endswith("leaving\n")


@pytest.mark.slow
def test_a_program_that_keeps_dying_is_a_crash_loop(serve):
    pool = serve("--stdio", "a=bash -c 'read -t 0.3'", "--workers", "1", wait=False)
    pool.wait_log("crash loop", "bash exited with status")


def test_a_caller_that_gives_up_leaves_the_program_warm(serve):
    client = serve(stdio=warm(), workers=1).connect()
    pid, _ = client.call("whoami")
    assert client.error("wait_for", "go", timeout_ms=200)["code"] == "timeout"
    after = client.send("whoami")
    (serve.folder / "go").touch()
    assert client.answer(after).unwrap()[0] == pid


def test_its_memory_counts_but_for_what_it_took_to_start(serve):
    command = ["sh", "-c", shlex.join(warm("heavy")["command"]) + "; exit"]  # so, a grandchild
    pool = serve(
        stdio=warm() | {"command": command}, workers=1, max_memory="32M", kill_memory="60M"
    )
    client = pool.connect()
    pid = client.call("grow", 1)
    wait_until(lambda: pool.workers()[0]["memory"]["private"] > 64 << 20, "its memory to show")
    assert client.call("grow", 40) == pid
    pool.wait_log("past max_memory")
    assert_gone([pid])
    error = client.error("grow", 80, True)
    assert error["code"] == "crashed"
    assert "past the kill_memory" in error["message"]


def test_recycling_closes_the_program_in_order(serve):
    pool = serve(stdio=warm(), workers=1, max_requests=2)
    pids = pool.call("family")
    pool.call("echo")
    assert_gone(pids)
    assert pool.log_lines("saw the end")
    assert pool.call("whoami")[1] == 1
    assert not pool.incidents()


@pytest.mark.slow
def test_a_stubborn_program_gets_term_and_then_kill(serve):
    pool = serve(stdio=warm("stubborn"), workers=1, close_timeout="1s")
    pids = pool.call("family")
    assert pool.stop() == 0
    assert pool.log.index("saw the end") < pool.log.index("got TERM") < pool.log.index("sent KILL")
    assert not pool.log_lines("close_hung")
    assert not any(map(proc.alive, pids))


def test_no_process_outlives_a_killed_server(serve):
    pool = serve(stdio=warm("stubborn"), workers=1)
    pids = pool.call("family")
    pool.kill()
    assert_gone(pids)


ASYNC_APP = """
import asyncio, os

async def wait():
    while not os.path.exists("go"):
        await asyncio.sleep(0.01)
    return "whole"
"""


def test_its_death_and_hang_spare_the_other_code_of_its_pool(serve):
    (serve.folder / "app.py").write_text(ASYNC_APP)
    limits = {"hang": {"timeout": "300ms"}, "app.wait": {"timeout": "2m"}}
    pool = serve(stdio=warm(), python="app.py", exec={"say": "echo"}, methods=limits, workers=1)
    client = pool.connect()
    waiting = client.send("app.wait")
    assert client.call("say", "x") == "x\n"
    assert client.error("die", 3)["code"] == "crashed"
    assert client.error("hang")["code"] == "wedged"
    (serve.folder / "go").touch()
    assert client.answer(waiting).unwrap() == "whole"
    assert {each["pool"] for each in pool.incidents()} == {"default.stdio"}


def test_only_a_reload_follows_a_release_link_and_an_edit_is_warned_of(serve):
    def replace():
        pid, _ = pool.call("whoami")
        assert pool.connect().error("die", 1)["code"] == "crashed"
        assert pool.call("whoami")[0] != pid

    for name in ("one", "two"):
        (serve.folder / name).mkdir()
        script = f"echo release {name}; exec {shlex.join(warm()['command'])}\n"
        (serve.folder / name / "main.sh").write_text(script)
    link = serve.folder / "current"
    link.symlink_to("one")
    pool = serve(stdio=warm() | {"command": ["sh", f"{link}/main.sh"]}, workers=1)
    link.unlink()
    link.symlink_to("two")
    replace()
    assert not pool.log_lines("release two") + pool.log_lines("has changed")
    pool.call("pool.reload")
    pool.wait_log("release two")
    with (link / "main.sh").open("a") as file:
        file.write("# edited\n")
    replace()
    pool.wait_log("two/main.sh has changed with no reload")


@pytest.mark.slow
def test_watch_follows_the_script_and_its_neighbours(serve):
    (serve.folder / "lib").mkdir()
    (serve.folder / "main.sh").write_text(f"exec {shlex.join(warm()['command'])}\n")
    pool = serve("--stdio", "whoami=sh main.sh data.db", "--workers", "1", "--watch")
    for name in ("main.sh", "lib/more.sh"):
        pid, _ = pool.call("whoami")
        with (serve.folder / name).open("a") as file:
            file.write("# changed\n")
        assert_gone([pid])
