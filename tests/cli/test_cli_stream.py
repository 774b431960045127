"""`mwpool call --stream`."""

import json
import signal
import subprocess

import pytest
from harness import MWPOOL, PATIENCE, background
from harness.streamers import Streamers


@pytest.fixture
def streamers(folder):
    return Streamers(folder)


def test_a_line_for_each_item_and_then_the_error(serve, streamers):
    def stream(*words):
        done = pool.cli("call", "--stream", *words)
        return done.returncode, done.stdout, done.stderr

    pool = serve(python=streamers.path, workers=1)
    assert stream("count", 40_000) == (0, "".join(f"{n}\n" for n in range(40_000)), "")
    assert stream("each", '"a\\n\\u001b"', "null", "x=[1]")[1] == '"a\\n\\u001b"\nnull\n[1]\n'
    assert stream("--raw", "each", "to", "ken", 7) == (0, "token7\n", "")
    assert stream("each") == (0, "", "")
    status, out, errors = stream("fail", 2)
    assert (status, out) == (1, "0\n1\n") and "no more" in errors
    *items, last = map(json.loads, stream("--json", "fail", 2)[1].splitlines())
    assert (items, last["error"]["status"]) == ([0, 1], 422)
    status, out, errors = stream("clash")
    assert (status, out) == (1, "0\n") and "bad_result" in errors
    status, out, errors = stream("--timeout", "200ms", "count", 1000, 0.02)
    assert status == 1 and errors.startswith("mwpool: timeout")
    pool.stop()
    assert stream("count", 1)[0] == 3


def test_a_closed_pipe_or_a_signal_cancels_even_a_silent_stream_over_tcp(serve, streamers):
    endpoint = serve.endpoint("tcp")
    serve(python=streamers.path, listen=[endpoint], workers=1)
    command = [MWPOOL, "call", "--stream", "--connect", endpoint]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    for method in ("silent", "endless"):
        for number in (signal.SIGPIPE, signal.SIGINT, signal.SIGTERM):
            with background([*command, method, name := f"{method}{number:d}"], **pipes) as process:
                assert process.stdout.readline()
                if number == signal.SIGPIPE:
                    process.stdout.close()
                else:
                    process.send_signal(number)
                assert (process.wait(PATIENCE), process.stderr.read()) == (-number, b"")
            streamers.wait_cancelled(name)


def test_a_full_pipe_holds_the_handler_until_send_timeout_and_loses_nothing(serve, streamers):
    pool = serve(python=streamers.path, workers=1, send_timeout="1s")
    command = [MWPOOL, "call", "--stream", "--connect", pool.control, "endless", "full", "10000"]
    with background(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        streamers.wait_cancelled("full")
        out, errors = process.communicate(timeout=PATIENCE)
    numbers = [json.loads(line)[0] for line in out.splitlines()]
    assert (
        numbers == list(range(len(numbers))) and 100 <= len(numbers) <= streamers.made("full") < 200
    )
    assert process.returncode == 1 and errors.startswith(b"mwpool: cancelled")


def test_output_that_cannot_be_written_is_a_failure(serve):
    pool = serve(workers=1)
    command = [MWPOOL, "call", "--stream", "--connect", pool.control, "test.count", "3"]
    with open("/dev/full", "w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, timeout=PATIENCE)
    assert done.returncode == 1 and b"No space left" in done.stderr
