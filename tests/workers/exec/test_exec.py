"""Commands as methods: no shell, bounded input and output, and no process left behind."""

import math
import os
import signal

import pytest
from harness import Stopwatch, proc, wait_until
from harness.jobs import finish

COMMANDS = {
    "words": r"""printf '[%s]' "two words" back\ slash '' '$HOME' """,
    "cat": "cat",
    "sh": "sh -c",
    "missing": "/no/such/program",
}
# Notes three pids: its own, a background job's, and that of an orphan in a session of its own.
TREE = "echo $$ >>pids; sleep 60 & echo $! >>pids; setsid sh -c 'sleep 60 & echo $! >>pids'; "


@pytest.fixture
def start(serve):
    return lambda **settings: serve(exec=COMMANDS, workers=1, **settings)


def tree_pids(folder):
    def noted():
        path = folder / "pids"
        pids = [int(pid) for pid in path.read_text().split()] if path.exists() else []
        return pids if len(pids) == 3 else None

    return wait_until(noted, "the command to start its processes")


def assert_gone(pids):
    wait_until(lambda: all(proc.state(pid) is None for pid in pids), "the whole tree to end")


def test_a_flag_serves_a_command(serve):
    assert serve("--exec", "say=echo well,").call("say", "hello") == "well, hello\n"


def test_arguments_reach_the_command_as_they_are(start, folder):
    result = start().call("words", "; touch hacked", "$(id) *", "", 7, 0.1, True)
    assert result == "[two words][back slash][][$HOME][; touch hacked][$(id) *][][7][0.1][true]"
    assert not (folder / "hacked").exists()


def test_a_number_keeps_its_value_as_a_word(serve):
    numbers = [0.1 + 0.2, 1 / 3, 5e-324, 1.7976931348623157e308, 2.0**53 + 2, 1e15, -2.5, math.inf]
    client = serve(exec={"say": "printf %s,"}, methods={"say": {"allow_options": True}}).connect()
    assert [float(word) for word in client.call("say", *numbers).split(",")[:-1]] == numbers
    exact = client.call("say", 2**64 - 1, -(2**63), 10.0, -0.0, math.nan)
    assert exact == f"{2**64 - 1},{-(2**63)},10,-0,nan,"


def test_an_argument_that_could_be_an_option_is_refused(serve, folder):
    precious = folder / "precious"
    precious.write_text("kept")
    commands = {"sorted": "sort", "wrapped": "env -- sort", "script": """sh -c 'sort "$@"' sh"""}
    client = serve(exec=commands).connect()
    for method in commands:
        for word in ("--output=precious", "-oprecious", "-", "--", -7, -0.5, -math.inf):
            error = client.error(method, "precious", word)
            assert (error["code"], error["started"]) == ("bad_request", False)
            assert "end the command with --" in error["message"]
            assert f"--set methods.{method}.allow_options=true" in error["message"]
    job = finish(client, "sorted", "--output=precious")
    assert (job["state"], job["error"]["code"]) == ("failed", "bad_request")
    assert precious.read_text() == "kept"


def test_json_over_http_keeps_a_numbers_value_and_gives_no_option(gateway):
    http = gateway(exec={"say": "printf %s,"})
    numbers = [0.1 + 0.2, 2**64 - 1, 1e22, "1.10"]
    assert http.post("/call/say", numbers).result == f"0.30000000000000004,{2**64 - 1},1e+22,1.10,"
    assert http.post("/call/say", [-1]).refusal == (400, "bad_request")


def test_after_two_dashes_an_argument_with_a_dash_is_text(serve, folder):
    (folder / "-r").write_text("b\na\n")
    pool = serve(exec={"sorted": "sort --", "script": """sh -c 'sort "$@" | cat' sh --"""})
    assert pool.call("sorted", "-r") == pool.call("script", "-r") == "a\nb\n"


def test_options_are_allowed_for_one_method_by_a_flag_or_a_reload(serve):
    commands = ["--exec", "text.sort=sort", "--exec", "other=sort"]
    pool = serve(*commands, "--set", "methods.text.sort.allow_options=true", workers=1)
    assert pool.call("text.sort", "-r", b"a\nb\n") == "b\na\n"
    assert pool.connect().error("other", "-r")["code"] == "bad_request"
    pool.reload(pools={"default": {"workers": 1, "methods": {"other": {"allow_options": True}}}})
    assert pool.call("other", "-r", b"a\nb\n") == pool.call("text.sort", "-r", b"a\nb\n")


def test_a_binary_argument_is_the_input_and_the_output_is_text_if_it_can_be(start):
    client = start().connect()
    large = b"\xff" + os.urandom(3 << 20)
    assert client.call("cat", large) == large
    assert client.call("cat", "é".encode()) == "é"
    assert client.call("cat") == ""
    assert client.call("sh", "echo unread", large) == "unread\n"


def test_arguments_that_no_command_could_take_are_refused(start):
    client = start().connect()
    for params in ([[1]], [None], ["a\0b"], [b"a", b"b"], {"a": 1}, ["x" * 200_000], [""] * 10**6):
        error = client.error("cat", params=params)
        assert (error["code"], error["started"]) == ("bad_request", False)


def test_a_failure_carries_its_status_and_the_tail_of_standard_error(start):
    client = start().connect()
    error = client.error("sh", "seq 200000 >&2; echo last words >&2; exit 3")
    assert (error["code"], error["type"], error["data"]["status"]) == ("handler", "exit", 3)
    assert error["data"]["stderr"].endswith("200000\nlast words\n")
    assert len(error["data"]["stderr"]) == 4096
    assert error["message"].startswith("sh exited with status 3: ")
    assert error["message"].endswith("last words")
    error = client.error("sh", "kill -TERM $$")
    assert (error["type"], error["data"]["signal"]) == ("signal", signal.SIGTERM)
    error = client.error("missing")
    assert error["type"] == "spawn"
    assert "/no/such/program: No such file" in error["message"]


def test_endless_output_is_cut_off(start):
    pool = start(max_message="1M")
    (worker,) = pool.worker_pids()
    assert pool.connect().error("sh", "yes")["code"] == "too_large"
    assert proc.children(worker) == []


def test_a_timeout_ends_the_whole_tree(start, folder):
    client = start(timeout="1s").connect()
    watch = Stopwatch()
    assert client.error("sh", TREE + "wait")["code"] in ("timeout", "wedged")
    watch.assert_within(1)
    assert_gone(tree_pids(folder))
    assert client.call("sh", "echo next") == "next\n"


def test_a_cancel_ends_the_whole_tree_and_spares_the_worker(start, folder):
    pool = start()
    client, workers = pool.connect(), pool.worker_pids()
    msgid = client.send("sh", "trap '' TERM; " + TREE + "wait")
    pids = tree_pids(folder)
    client.call("pool.cancel", msgid)
    assert client.answer(msgid).code == "cancelled"
    assert_gone(pids)
    assert client.call("sh", "echo next") == "next\n"
    assert pool.worker_pids() == workers


def test_what_a_command_leaves_running_neither_delays_nor_outlives_its_answer(start, folder):
    assert start().call("sh", TREE + "echo done") == "done\n"
    assert [proc.state(pid) for pid in tree_pids(folder)] == [None] * 3


def test_commands_leak_no_descriptor(start):
    pool = start()
    client = pool.connect()
    (worker,) = pool.worker_pids()
    before = proc.descriptors(worker)
    client.gather([client.send(method) for method in ("cat", "missing", "sh") * 10])
    assert proc.descriptors(worker) == before


def test_an_unclosed_quote_fails_the_boot(serve):
    pool = serve(exec={"broken": "echo 'oops"}, wait=False)
    assert pool.wait_exit() == 1
    assert pool.log_lines("broken", "quote is not closed")
