"""The client commands, against a real server."""

import json
import os
import signal
import subprocess

import pytest
from harness import MWPOOL, PATIENCE, Stopwatch, run_cli, wait_until
from harness.build import environment

COMMANDS = [
    ["call", "test.ping"],
    ["map", "test.echo"],
    ["status"],
    ["top"],
    ["incidents"],
    ["stack", "1"],
    ["methods"],
    ["events"],
    ["fire", "tag"],
    ["reload"],
    ["scale", "2"],
    ["quarantine"],
    ["stop"],
]


def output(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def start_events(pool, *args):
    """`mwpool events`, writing to a file, once it has seen a first event."""
    path = pool.state_dir.with_name("events.txt")
    with path.open("w") as file:
        command = [MWPOOL, "events", "--connect", pool.control, "--timeout", str(PATIENCE), *args]
        process = subprocess.Popen(command, stdout=file, env=environment())
    wait_until(lambda: pool.call("event.fire", "app/hello", None) and path.read_text())
    return process, path


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_no_server_is_exit_status_3_and_names_the_socket(folder, command):
    done = run_cli(*command, "--state-dir", folder, input="")
    assert (done.returncode, done.stdout) == (3, "")
    assert f"{folder}/control.sock" in done.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["call"], "METHOD"),
        (["call", "m", "a=2", "1"], "positional"),
        (["call", "m", "a=1", "a=2"], "twice"),
        (["call", "m", "@absent"], "No such file"),
        (["call", "m", '{"$bytes": "*"}'], "base64"),
        (["call", "m", "--timeout", "soon"], "duration"),
        (["call", "m", "--timeout", "0"], "1ms"),
        (["call", "m", "--connect", "tcp://127.0.0.1"], "port"),
        (["map", "m", "--jobs", "0"], "--jobs"),
        (["events", "--count", "few"], "--count"),
        (["scale", "4..2"], "range"),
        (["quarantine", "empty"], "clear"),
    ],
)
def test_bad_usage_is_exit_status_2_and_names_the_cause(folder, command, cause):
    done = run_cli(*command, "--state-dir", folder, cwd=folder)
    assert done.returncode == 2
    assert cause in done.stderr


def test_an_argument_is_json_if_it_parses_and_else_a_string(serve):
    pool = serve()
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    strings = ["plain", "", "007", "@", "./a?b=c", uuid]
    values = ["-5", "0.1", str(2**64 - 1), '"7"', '{"k": [null, true]}', '{"$bytes": "AP8="}']
    for word in strings:
        assert json.loads(output(pool.cli("call", "test.echo", word))) == word
    for word in values:
        assert output(pool.cli("call", "test.echo", word)) == word + "\n"


def test_a_timestamp_is_rfc_3339_both_ways(serve):
    moment = '{"$timestamp": "2001-02-03T05:05:06+01:00"}'
    assert output(serve().cli("call", "test.echo", moment)) == '"2001-02-03T04:05:06Z"\n'


def test_key_value_words_are_named_arguments(serve):
    pool = serve(workers=1)
    assert json.loads(output(pool.cli("call", "test.echo", "x=a=b"))) == "a=b"
    assert json.loads(output(pool.cli("call", "test.sleep", "seconds=0"))) is True


def test_a_file_goes_there_and_back_byte_for_byte(serve, folder):
    pool = serve()
    data = bytes(range(256)) * 8192
    (folder / "data").write_bytes(data)
    call = ["call", "--raw", "test.echo"]
    assert output(pool.cli(*call, f"@{folder}/data", text=False)) == data
    assert output(pool.cli(*call, "@-", input=data, text=False)) == data
    assert output(pool.cli(*call, "text")) == "text"


def test_an_error_is_exit_status_1_and_json_on_request(serve):
    pool = serve()
    done = pool.cli("call", "no\x1b[2J.such")
    assert (done.returncode, done.stdout) == (1, "")
    assert "not_found" in done.stderr
    assert "\x1b" not in done.stderr
    done = pool.cli("call", "--json", "no.such")
    assert done.returncode == 1
    assert json.loads(done.stdout)["error"]["code"] == "not_found"


def test_a_frozen_router_costs_only_the_timeout(serve):
    pool = serve()
    router = pool.router_pid()
    os.kill(router, signal.SIGSTOP)
    watch = Stopwatch()
    done = pool.cli("status", "--timeout", "200ms")
    os.kill(router, signal.SIGCONT)
    watch.assert_at(0.2)
    assert done.returncode == 1
    assert "timeout" in done.stderr


@pytest.mark.parametrize("kind", ["tcp", "zmq+ipc"])
def test_connect_reaches_other_listeners_and_a_flag_beats_the_environment(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint])
    env = {"MWPOOL_CONNECT": endpoint}
    assert output(run_cli("call", "test.ping", "--connect", endpoint)) == "true\n"
    assert "denied" in run_cli("status", env=env).stderr
    assert str(pool.pid) in output(run_cli("status", "--state-dir", pool.state_dir, env=env))


def test_status_and_methods_show_what_the_server_knows(serve):
    pool = serve(modules=["test"], workers=2)
    pool.call("test.ping")
    pool.connect().error("test.sleep", "not a number")
    lines = output(pool.cli("status")).splitlines()
    rows = {line.split()[0]: line for line in lines if line}
    assert all(str(pid) in rows for pid in pool.worker_pids())
    assert rows["test.ping"].split()[1:4] == ["0", "0", "1"]
    assert rows["test.sleep"].endswith("1 bad_request")
    assert json.loads(output(pool.cli("status", "--json")))["pid"] == pool.pid
    listed = [line.split()[0] for line in output(pool.cli("methods")).splitlines()[1:]]
    assert listed == [method["name"] for method in pool.call("pool.methods")]


@pytest.mark.parametrize("kind", ["control", "tcp"])
def test_stop_waits_for_started_work_and_for_the_server_to_go(serve, kind):
    endpoint = serve.endpoint("tcp")
    pool = serve(listen=[{"endpoint": endpoint, "allow": ["pool.stop"]}])
    client = pool.connect()
    watch = Stopwatch()
    work = client.send("test.work", 0.5)
    wait_until(lambda: pool.workers(state="busy") or watch.elapsed > 0.5)
    output(run_cli("stop", "--connect", pool.control if kind == "control" else endpoint))
    assert watch.elapsed >= 0.5
    assert (pool.process.poll() if kind == "control" else pool.wait_exit()) == 0
    assert client.answer(work).code == "ok"


def test_stop_says_so_when_the_server_outlasts_its_timeout(serve):
    pool = serve(modules=["fault"], workers=1, shutdown_timeout="2s")
    pool.connect().send("fault.block")
    pool.wait_busy("fault.block")
    done = pool.cli("stop", "--timeout", "500ms")
    assert done.returncode == 1
    assert "still stopping" in done.stderr
    pool.wait_exit()


def test_events_are_printed_at_once_escaped_and_until_the_server_goes(serve):
    pool = serve()
    process, path = start_events(pool, "app/*")
    output(pool.cli("fire", "other/unseen"))
    output(pool.cli("fire", "app/\x1b[2J", '{"n": 1}'))
    wait_until(lambda: path.read_text().endswith('app/\\x1b[2J {"n": 1}\n'))
    assert "unseen" not in path.read_text()
    assert pool.cli("fire", "mwpool/incident").returncode == 1
    pool.stop()
    assert process.wait(PATIENCE) == 3


def test_events_ends_at_its_count_or_its_timeout(serve):
    pool = serve()
    process, path = start_events(pool, "app/*", "--count", "1", "--json")
    assert process.wait(PATIENCE) == 0
    assert json.loads(path.read_text()) == {"tag": "app/hello", "data": None}
    assert pool.cli("events", "none", "--timeout", "500ms").returncode == 0
    assert pool.cli("events", "none", "--timeout", "500ms", "--count", "1").returncode == 1


def test_scale_changes_the_workers_and_refuses_an_unknown_pool(serve):
    pool = serve(workers=1)
    assert "3 workers" in output(pool.cli("scale", "3"))
    wait_until(lambda: len(pool.workers(state="idle")) == 3)
    scaled = json.loads(output(pool.cli("scale", "default", "1..2", "--json")))
    assert scaled == {"pool": "default", "min_workers": 1, "max_workers": 2}
    assert pool.cli("scale", "absent", "2").returncode == 1


def test_reload_waits_for_the_new_generation_or_gives_the_reason(serve):
    pool = serve(workers=1)
    printed = output(pool.cli("reload"))
    assert f"generation {pool.pool()['generation']}." in printed
    pool.config_path.write_text("shutdwon_timeout: 1s\n")
    done = pool.cli("reload")
    assert done.returncode == 1
    assert "shutdwon_timeout" in done.stderr


def test_quarantine_lists_and_releases(serve):
    pool = serve(modules=["fault"], workers=1, quarantine_after=1)
    assert "crashed" in pool.cli("call", "fault.crash").stderr
    assert "fault.crash" in output(pool.cli("quarantine"))
    assert "1 call " in output(pool.cli("quarantine", "clear"))
    assert json.loads(output(pool.cli("quarantine", "--json"))) == []
