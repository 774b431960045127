"""The log: whole lines, users' text kept as text, and never in the server's way."""

import fcntl
import json
import os
import signal
import subprocess

from harness import wait_until

HOSTILE = 'x\nforged line\x1b[2J"\\'


def records(pool):
    return [json.loads(line) for line in pool.log.rpartition("\n")[0].splitlines()]


def test_each_exit_is_logged_once_with_its_cause(serve):
    pool = serve(modules=["test", "fault"], workers=1)
    client = pool.connect()
    deaths = {}
    for method, cause in (("fault.crash", "SIGSEGV"), ("fault.exit", "status")):
        deaths[client.call("test.pid")] = cause
        client.error(method)
    idle = client.call("test.pid")
    deaths[idle] = "SIGKILL"
    os.kill(idle, signal.SIGKILL)
    pool.wait_ready(without={idle})
    assert pool.stop() == 0
    for pid, cause in deaths.items():
        assert len(pool.log_lines(pid, cause)) == 1


def test_a_wedged_worker_costs_one_line(serve):
    pool = serve(modules=["test", "fault"], workers=1, timeout="200ms")
    pid = pool.call("test.pid")
    assert pool.connect().error("fault.block")["code"] == "wedged"
    pool.wait_ready(without={pid})
    assert pool.stop() == 0
    assert len(pool.log_lines(f"worker {pid} ")) == 1


def test_an_orderly_life_logs_no_warning(serve):
    pool = serve(log_format="json", listen=[serve.endpoint("zmq+ipc")])
    pool.call("test.ping")
    assert pool.stop() == 0
    assert {record["level"] for record in records(pool)} == {"info"}


def test_the_access_log_is_off_unless_asked_for(serve):
    pool = serve()
    pool.call("test.echo", 1)
    pool.stop()
    assert not pool.log_lines("test.echo")


def test_the_access_log_has_one_line_a_request_with_meta_and_no_parameters(serve):
    pool = serve(access_log=True, modules=["test", "fault"])
    client = pool.connect()
    client.call("test.echo", "top secret", meta={"trace": "trace-one"})
    error = client.error("fault.exit", "top secret", meta={"trace": "trace-two"})
    pool.stop()
    assert len(pool.log_lines("test.echo", "trace-one")) == 1
    assert pool.log_lines("fault.exit", "trace-two", error["request"], "crashed")
    assert "top secret" not in pool.log


def test_a_wedge_is_logged_with_its_request_and_meta(serve):
    pool = serve(modules=["fault"], timeout="200ms")
    error = pool.connect().error("fault.block", meta={"trace": "trace-one"})
    assert len(pool.wait_log("fault.block", error["request"], "trace-one")) == 1


def test_a_callers_text_cannot_forge_a_line_or_drive_a_terminal(serve):
    pool = serve(access_log=True)
    client = pool.connect()
    client.call("test.ping", meta={HOSTILE: HOSTILE})
    client.error(HOSTILE)
    pool.stop()
    lines = pool.log_lines("forged line")
    assert lines
    assert not any(line.startswith("forged") for line in lines)
    assert "\x1b" not in pool.log


def test_json_lines_carry_meta_intact_and_meta_cannot_replace_a_field(serve):
    pool = serve(access_log=True, log_format="json")
    pool.call("test.ping", meta={"trace": HOSTILE, "level": "forged"})
    pool.stop()
    (record,) = [each for each in records(pool) if "test.ping" in json.dumps(each)]
    assert json.dumps(HOSTILE) in json.dumps(record)
    assert record["level"] == "info"


def test_signals_and_deaths_under_verbose_logging_tear_no_line(serve):
    pool = serve(
        modules=["test", "fault"], workers=3, log_format="json", log_level="debug", access_log=True
    )
    client = pool.connect()
    for number in range(8):
        sent = [client.send("test.work", 0) for _ in range(100)]
        crash = client.send("fault.exit", number)
        pool.signal(signal.SIGHUP)
        assert {answer.code for answer in client.gather(sent)} == {"ok"}
        assert client.answer(crash).code == "crashed"
    assert pool.stop() == 0
    assert len(records(pool)) > 100


def test_a_log_that_nobody_reads_stops_nothing_and_its_losses_are_counted(serve):
    pool = serve(
        modules=["test", "fault"],
        access_log=True,
        methods={"fault.block": {"timeout": "200ms"}},
        popen={"stderr": subprocess.PIPE},
    )
    with pool.process.stderr as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4096)
        client = pool.connect()
        for _ in range(20):
            client.gather([client.send("test.ping", meta={"pad": "x" * 200}) for _ in range(1000)])
        assert client.error("fault.block")["code"] == "wedged"
        os.set_blocking(pipe.fileno(), False)
        text = bytearray()
        wait_until(lambda: text.extend(pipe.read() or b"") or b"dropped" in text, "the count")
    assert client.error("fault.exit")["code"] == "crashed"  # and now the pipe is broken
    assert pool.stop() == 0
