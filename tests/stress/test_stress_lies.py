"""mwpool-stress can fail: a stand-in for the server tells one lie, and must be caught at it."""

import json
import shlex
import shutil
import sys

import pytest
from harness import MWPOOL, ROOT, SANITIZED
from harness.stress import run_stress, stress_figures

SMALL = ("--seed", 7, "--workers", 2, "--connections", 1, "--concurrency", 4)
USUAL = ("--scenario", "fork", "--requests", 1500)
STREAMS = ("--scenario", "streams", "--requests", 10_000)
BATCHES = ("--scenario", "batches", "--requests", 20_000)


def stand_in(folder, lie, script="liar.py"):
    """The arguments and the environment that put the liar in the server's place."""
    program = folder / "liar"
    liar = shlex.join([sys.executable, str(ROOT / "tests/harness" / script)])
    program.write_text(f'#!/bin/sh\nexec {liar} "$@"\n')
    program.chmod(0o755)
    env = {"LIE": lie, "REAL_SERVER": MWPOOL, "VICTIM_FILE": folder / "victim"}
    return ("--server", program, *SMALL), env


def altered(folder, edit):
    """A server that first edits the settings which it was given."""
    program = folder / "altered"
    program.write_text(f'#!/bin/sh\nsed -i {shlex.quote(edit)} "$3"\nexec {MWPOOL} "$@"\n')
    program.chmod(0o755)
    return "--server", program


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def violations(folder, lie, *args, method="stress.work"):
    common, env = stand_in(folder, lie)
    env["VICTIM_METHOD"] = method
    return stress_figures(folder, *common, *(args or USUAL), status=1, env=env)["violations"]


def test_an_honest_stand_in_passes(folder, serve):
    common, env = stand_in(folder, "none")
    assert stress_figures(folder, *common, *USUAL, env=env)["requests"]["sent"] == 1500


@pytest.mark.parametrize(
    "lie, kind",
    [
        ("drop", "missing_answer"),
        ("repeat", "repeated_answer"),
        ("delay", "late_answer"),
        ("swap", "wrong_answer"),
        ("invent", "wrong_answer"),
        ("deny_the_run", "false_not_started"),
        ("refuse_then_run", "false_not_started"),
        ("run_twice", "second_run"),
        ("fail_unrun", "unexplained_failure"),
        ("blame_the_worker", "unexplained_failure"),
        ("hang_up", "missing_answer"),
    ],
)
def test_a_lie_about_a_request_is_caught_and_the_request_named(folder, serve, lie, kind):
    found = {(each["kind"], each.get("request")) for each in violations(folder, lie)}
    assert (kind, int((folder / "victim").read_text())) in found


@pytest.mark.parametrize(
    "lie, kind, words",
    [
        ("skip_item", "lost_item", "never came"),
        ("repeat_item", "repeated_item", "a second time"),
        ("swap_items", "reordered_item", "came after item"),
        ("cross_items", "misdelivered_item", "an item of request"),
        slow("drop_last_item", "lost_item", "it succeeded after"),
        slow("shorten_list", "lost_item", "it succeeded after"),
        slow("drop_item_before_crash", "lost_item", "came before crashed"),
        slow("answer_before_item", "reordered_item", "after the answer"),
        slow("retry_after_item", "second_run", "after it had sent an item"),
        slow("delay_item", "late_answer", "an item came after"),
    ],
)
def test_a_lie_about_an_item_is_caught_and_the_stream_named(folder, serve, lie, kind, words):
    timeout = "1s" if lie == "delay_item" else "3s"
    found = violations(folder, lie, *STREAMS, "--timeout", timeout)
    victim = int((folder / "victim").read_text())
    details = [
        each["detail"] for each in found if (each["kind"], each["request"]) == (kind, victim)
    ]
    assert any(words in detail for detail in details), found


@pytest.mark.slow
def test_a_server_that_does_not_wait_for_a_reader_is_caught(folder, serve):
    found = violations(folder, "ignore_acks", *STREAMS)
    assert "stream_overrun" in {each["kind"] for each in found}


@pytest.mark.parametrize("lie", ["swap", slow("swap_error")])
def test_a_batch_member_that_gets_anothers_answer_is_caught(folder, serve, lie):
    (found,) = violations(folder, lie, *BATCHES, method="stress.batch")
    assert found["kind"] == "wrong_answer"
    assert found["request"] == int((folder / "victim").read_text())
    assert "is not this request's" in found["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method, idempotent, kind",
    [
        ("stress.batch_again", "false", "unexplained_failure"),
        ("stress.batch", "true", "second_run"),
    ],
)
def test_a_lost_batch_that_is_split_against_its_method_is_caught(
    folder, serve, method, idempotent, kind
):
    edit = f's/"methods": {{/&"{method}": {{"idempotent": {idempotent}}},/'
    load = (*BATCHES, "--seed", 7, "--workers", 2)
    found = stress_figures(folder, *altered(folder, edit), *load, status=1)["violations"]
    assert {(each["kind"], each["method"]) for each in found} == {(kind, method)}


@pytest.mark.parametrize(
    "lie, kind",
    [
        ("leave_process", "process_left"),
        ("leave_socket", "socket_left"),
        ("skip_closing", "bad_close"),
        ("exit_badly", "server_failure"),
    ],
)
def test_an_unclean_end_is_caught(folder, serve, lie, kind):
    found = violations(folder, lie, "--scenario", "overload", "--duration", "2s")  # it kills none
    assert kind in {each["kind"] for each in found}
    shutil.rmtree(*folder.glob("mwpool-stress.*"))  # or the fixture would catch it too


@pytest.mark.parametrize("lie, kind", [("forget_jobs", "lost_job"), ("rerun_jobs", "second_run")])
def test_a_store_that_breaks_its_word_is_caught(folder, serve, lie, kind):
    found = violations(folder, lie, "--scenario", "jobs", "--requests", 200)
    assert kind in {each["kind"] for each in found}


def test_growth_is_caught(folder, serve):
    common, env = stand_in(folder, "hoard")
    for seconds in 6, 60:  # a busy machine needs longer for its samples
        load = ("--scenario", "fork", "--duration", seconds, "--json")
        done = run_stress(folder, *common, *load, env=env | {"GROW_FOR": seconds})
        figures = json.loads(done.stdout)
        if figures["growth_checked"]:
            break
    found = figures["violations"]
    assert done.returncode == 1
    expected = {"descriptor_growth"} if SANITIZED else {"descriptor_growth", "memory_growth"}
    assert {each["kind"] for each in found} == expected


def test_a_reload_that_changes_nothing_is_caught(folder, serve):
    found = violations(folder, "none", "--scenario", "reload", "--duration", "60s")
    assert {each["kind"] for each in found} == {"bad_reload"}


def test_a_reload_that_outlasts_the_load_is_checked_too(folder, serve):
    (found,) = violations(folder, "fail_reload_late", "--scenario", "reload", "--duration", "2s")
    assert found["kind"] == "bad_reload"


def test_a_failure_names_the_seed_and_keeps_the_log(folder, serve):
    common, env = stand_in(folder, "repeat")
    done = run_stress(folder, *common, *USUAL, "--report", folder / "page.html", env=env)
    assert done.returncode == 1
    for text in done.stdout, (folder / "page.html").read_text():
        assert "FAILED: 1 violation with --scenario fork --seed 7" in text
        assert f"request {(folder / 'victim').read_text()} (stress.work, stream)" in text
    (log,) = folder.glob("mwpool-stress.*/server.log")
    assert str(log.parent) in done.stdout


@pytest.mark.parametrize(
    "edit, words",
    [
        ('s/"send_timeout": [0-9.]*/"send_timeout": 3600/', "was not cut off"),
        ('s/"retries"/"max_requests": 5, &/', "a worker or the router was replaced"),
    ],
    ids=["hog", "worker"],
)
def test_a_hog_left_alone_or_a_replaced_worker_is_caught(folder, serve, edit, words):
    timeout = "2s" if SANITIZED else "1s"
    load = ("--scenario", "isolation", "--duration", timeout, "--timeout", timeout, *SMALL)
    found = stress_figures(folder, *altered(folder, edit), *load, status=1)["violations"]
    assert any(words in each["detail"] for each in found), found


def web_figures(folder, lie, *args, status):
    common, env = stand_in(folder, lie, "web_liar.py")
    return stress_figures(
        folder, *common, "--scenario", "web", "--concurrency", 1, *args, status=status, env=env
    )


@pytest.mark.slow
def test_an_honest_stand_in_for_a_site_passes(folder, serve):
    assert web_figures(folder, "none", "--requests", 300, status=0)["requests"]["sent"] == 300


@pytest.mark.parametrize(
    "lie, kind",
    [
        ("swap", "wrong_answer"),
        ("cut", "unexplained_failure"),
        slow("alter", "wrong_answer"),
        slow("shorten", "wrong_answer"),
        slow("garble", "wrong_answer"),
        slow("fail", "wrong_answer"),
        slow("repeat", "repeated_answer"),
        slow("blame_the_worker", "unexplained_failure"),
        slow("invite_a_retry", "false_not_started"),
        slow("hang_up", "missing_answer"),
        slow("drop", "missing_answer"),
        slow("delay", "late_answer"),
        slow("run_twice", "second_run"),
    ],
)
def test_a_lie_about_an_http_request_is_caught(folder, serve, lie, kind):
    timeout = "500ms" if lie in ("drop", "delay") else "3s"
    # A fault may excuse some of the lies. The first that is caught ends the run.
    figures = web_figures(folder, lie, "--requests", 1500, "--timeout", timeout, status=1)
    assert kind in {each["kind"] for each in figures["violations"]}
