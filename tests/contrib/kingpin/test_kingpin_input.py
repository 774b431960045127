"""Hosted actors that ask questions, answered from a pipe, a file or a terminal."""

import contextlib
import os
import select
import signal
import subprocess
import termios

import pytest
from harness import MWPOOL, PATIENCE, SLACK, background, wait_until
from harness.build import environment
from harness.plans import act, hosting_planner, note, sync, together

ACTORS = """
    import asyncio, getpass, os, sys, time
    from kingpin.actors import base

    class Ask(base.BaseActor):
        desc = "Ask {name}"
        all_options = {"name": (str, "", ""), "how": (str, "input('Sure? ')", "")}

        async def until(self, file):
            while not os.path.exists(file):
                await asyncio.sleep(0.01)

        async def _execute(self):
            answer = eval(self.option("how"))
            if asyncio.iscoroutine(answer):
                answer = await answer
            with open(self.option("name"), "a") as file:
                file.write(repr(answer))
"""


@pytest.fixture
def plans(serve):
    return hosting_planner(serve, ACTORS)


def ask(name, how="input('Sure? ')", **keys):
    return act("mine.Ask", {"name": name, "how": how}, **keys)


def take_answers(plans, names):
    answers = [(plans.folder / name).read_text() for name in names]
    for name in names:
        (plans.folder / name).unlink()
    return answers


def feed(plans, plan, program=(MWPOOL, "run"), **keywords):
    command = [*program, "--script", plans.write("plan.json", plan)]
    keywords |= {"env": environment(plans.env), "cwd": plans.folder, "timeout": PATIENCE}
    return subprocess.run(command, capture_output=True, **keywords)


def test_actors_that_start_together_get_their_lines_in_order_as_in_kingpin(plans):
    plans.env["SKIP_DRY"] = "no"
    acts = [
        ask("a", "time.sleep(0.3) or [input('First? '), input('Again? ')]"),
        ask("b", "sys.stdin.readline()"),
        ask("c", "len(input())"),
        ask("d", "input('Zoë? ')"),
    ]
    lines = f"1\n2\n3\r\n{'x' * 50_000}\né\n".encode() + f"4\n\n5\n{'x' * 200_000}\nend".encode()
    runs = []
    for program in [(MWPOOL, "run"), (plans.env["VIRTUAL_ENV"] / "bin/kingpin",)]:
        done = feed(plans, together(*acts, contexts=[]), program, input=lines)
        runs.append((done.returncode, done.stdout.decode(), take_answers(plans, "abcd")))
    answers = ["['1', '2']['4', '']", r"'3\r\n''5\n'", "50000200000", "'é''end'"]
    assert runs == [(0, "First? Again? Zoë? " * 2, answers)] * 2


def test_an_actor_that_awaits_holds_up_no_question(plans):
    plan = together(ask("a", "self.until('b')"), ask("b", "asyncio.to_thread(input)"))
    assert feed(plans, plan, input=b"yes\n").returncode == 0
    assert take_answers(plans, "b") == ["'yes'"]


def test_a_question_that_an_actor_gave_up_on_blocks_no_later_one(plans):
    impatient = "asyncio.wait([asyncio.ensure_future(asyncio.to_thread(input))], timeout=0.2)"
    with on_terminal(plans, [ask("a", impatient), ask("b")], "--workers", "1") as (terminal, run):
        terminal.expect("[Ask b] Sure? ")
        terminal.type("yes\n")
        terminal.expect("the plan succeeded")
        assert run.wait(PATIENCE) == 0
    assert take_answers(plans, "b") == ["'yes'"]


def test_the_input_is_read_only_on_request_and_has_an_end(plans):
    with (plans.folder / plans.write("answers", "1\n2\n3")).open() as file:
        assert feed(plans, ask("a", "sys.stdin.isatty()"), stdin=file).returncode == 0
        assert file.tell() == 0
        done = feed(plans, [ask("b"), ask("c", "sys.stdin.read()"), ask("d")], stdin=file)
    assert take_answers(plans, "abc") == ["False", "'1'", r"'2\n3'"]
    assert done.returncode == 2 and b"[Ask d] unexpected: EOFError" in done.stderr


class Terminal:
    def __init__(self):
        self.master, self.slave = os.openpty()
        self.unread = self.shown = ""

    def expect(self, text):
        def arrived():
            while text not in self.unread and select.select([self.master], [], [], 0)[0]:
                more = os.read(self.master, 4096).decode()
                self.unread, self.shown = self.unread + more, self.shown + more
            return text in self.unread

        wait_until(arrived, f"{text!r} on the terminal")
        self.unread = self.unread.partition(text)[2]

    def type(self, text):
        os.write(self.master, text.encode())

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)


@contextlib.contextmanager
def on_terminal(plans, plan, *flags):
    terminal = Terminal()
    command = [MWPOOL, "run", "--script", plans.write("plan.json", plan), *flags]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.slave)
    try:
        with background(command, plans.env | {"TERM": "xterm"}, cwd=plans.folder, **streams) as run:
            yield terminal, run
    finally:
        os.close(terminal.master)
        os.close(terminal.slave)


def test_a_terminal_shows_one_question_at_a_time_below_the_log(plans):
    news = sync(ask("c", "self.until('go')"), note("news"))
    plan = together(ask("a"), ask("b", "sys.stdin.isatty(), getpass.getpass('Code: ')"), news)
    with on_terminal(plans, plan) as (terminal, run):
        terminal.expect("[Ask a] Sure? ")
        plans.write("go", "")
        terminal.expect("news\r\n[Ask a] Sure? ")
        assert "Code" not in terminal.shown
        terminal.type("yes\n")
        terminal.expect("yes\r\n")
        terminal.expect("[Ask b] Code: ")
        terminal.type("hunter2\n")
        terminal.expect("the plan succeeded")
        assert run.wait(PATIENCE) == 0
        assert terminal.echoes and "hunter2" not in terminal.shown
    assert take_answers(plans, "ab") == ["'yes'", "(True, 'hunter2')"]


def test_what_was_typed_for_a_question_that_timed_out_answers_no_other(plans):
    plan = [ask("a", timeout=2 * SLACK, warn_on_failure=True), ask("b"), ask("c")]
    with on_terminal(plans, plan, "--level", "error") as (terminal, run):
        terminal.expect("[Ask a] Sure? ")
        terminal.type("yes")
        terminal.expect("[Ask b] Sure? ")
        terminal.type("no\n")
        terminal.expect("[Ask c] Sure? ")
        terminal.type("\x04")
        terminal.expect("EOFError")
        assert run.wait(PATIENCE) == 2
    assert take_answers(plans, "b") == ["'no'"]


def test_ctrl_c_at_a_password_leaves_the_terminal_as_it_was(plans):
    plan = together(ask("a", "getpass.getpass()"), ask("b", "getpass.getpass()"))
    with on_terminal(plans, plan) as (terminal, run):
        terminal.expect("[Ask a] Password: ")
        assert not terminal.echoes
        run.send_signal(signal.SIGINT)
        terminal.expect("stopped by SIGINT")
        assert run.wait(PATIENCE) == 130
        assert terminal.echoes and "[Ask b] Password" not in terminal.shown
