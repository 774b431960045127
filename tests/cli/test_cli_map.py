"""`mwpool map`: order, the window, failures and endless input."""

import json
import select
import subprocess

import pytest
from harness import MWPOOL, PATIENCE, background, holds_for, wait_until


def answers(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def running_map(pool, *args, stdin=subprocess.PIPE):
    command = [MWPOOL, "map", "--connect", pool.control, *args]
    return background(command, bufsize=0, stdin=stdin, stdout=subprocess.PIPE)


def next_answer(process):
    assert select.select([process.stdout], [], [], PATIENCE)[0], "map printed nothing"
    return json.loads(process.stdout.readline())


def test_lines_as_people_save_them_each_get_one_answer(serve):
    text = b'\xef\xbb\xbf1\r\nplain text\r\n\n[1, 2]\n"3"\n\xff\nlast'
    done = serve().cli("map", "test.echo", input=text, text=False)
    results = [1, "plain text", "", [1, 2], "3", {"$bytes": "/w=="}, "last"]
    assert answers(done) == [{"result": result} for result in results]
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_is_read_by_its_mark_and_refused_without_one(serve, encoding):
    pool = serve()
    lines = ["a" + "😀" * 40_000, "Zoë"]  # some read ends between the halves of a character
    text = "\r\n".join(lines)
    done = pool.cli("map", "test.echo", input=f"\ufeffb{text}".encode(encoding), text=False)
    assert answers(done) == [{"result": "b" + lines[0]}, {"result": lines[1]}]
    done = pool.cli("map", "test.echo", input=text.encode(encoding), text=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"UTF-16 with no byte order mark" in done.stderr


def test_many_answers_stay_in_order(serve):
    count = 20_000
    text = "".join(f"{number}\n" for number in range(count))
    done = serve(workers=3).cli("map", "test.echo", "--jobs", "64", input=text)
    assert answers(done) == [{"result": number} for number in range(count)]


def test_failures_keep_their_places_and_do_not_stop_the_rest(serve):
    text = '60\nsoon\n{"$bytes": 1}\n' + "x" * (65 << 20) + "\n0\n"
    done = serve().cli("map", "test.sleep", "--jobs", "5", "--timeout", "1s", input=text)
    codes = [each["error"]["code"] if "error" in each else "ok" for each in answers(done)]
    assert codes == ["timeout", "bad_request", "bad_request", "too_large", "ok"]
    assert done.returncode == 1


@pytest.mark.parametrize(("flags", "window"), [([], 4), (["-j", "7"], 7), (["-j", "50%"], 2)])
def test_no_more_calls_run_than_the_window_allows(serve, flags, window):
    pool = serve(workers=4)

    def unanswered():
        sleep = next(each for each in pool.pool()["methods"] if each["name"] == "test.sleep")
        return sleep["in_flight"] + sleep["queued"]

    with running_map(pool, "test.sleep", *flags) as process:
        process.stdin.write(b"60\n" * 20)
        wait_until(lambda: unanswered() >= window)
        holds_for(0.2, lambda: unanswered() == window)


def test_answers_come_before_the_input_ends_and_a_lost_server_ends_the_run(serve):
    pool = serve()
    with running_map(pool, "test.echo") as process:
        process.stdin.write(b"first\n")
        assert next_answer(process) == {"result": "first"}
        pool.stop()
        process.stdin.write(b"second\n" * 10)
        assert next_answer(process)["error"]["code"] == "disconnected"
        assert process.wait(PATIENCE) == 3


def test_input_is_not_read_far_ahead_of_a_slow_call(serve, folder):
    pool = serve()
    (folder / "input").write_text("60\n" + "0\n" * 1_000_000)

    def answered():
        return sum(each["answered"] for each in pool.pool()["methods"])

    with (folder / "input").open("rb") as file, running_map(pool, "test.sleep", "-j8", stdin=file):
        wait_until(lambda: answered() > 1000)
        holds_for(0.3, lambda: answered() < 1100 and file.tell() < 200_000)


def test_by_default_enough_calls_run_to_fill_a_batch(serve):
    pool = serve(workers=1, methods={"test.batch": {"batch_wait": "10s"}})
    done = pool.cli("map", "test.batch", input="".join(f"{n}\n" for n in range(64)))
    results = [json.loads(line)["result"] for line in done.stdout.splitlines()]
    assert results == [[n, 32] for n in range(64)]
