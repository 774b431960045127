"""What the client commands draw on a real terminal, which is tmux."""

import os
import shlex
import signal
import subprocess

import pytest
from harness import MWPOOL, PATIENCE, proc, wait_until
from harness.build import environment
from harness.jobs import hold, release, serve_tasks, store_pid
from harness.plans import nap, together


class Terminal:
    """A tmux server of its own, with one pane that runs one command and then shows its status."""

    def __init__(self, socket):
        self.socket = socket

    def tmux(self, *args):
        command = ["tmux", "-f", os.devnull, "-u", "-S", self.socket, *args]
        env = environment({"LC_ALL": "C.UTF-8", "SHELL": "/bin/sh"})
        return subprocess.check_output(command, env=env, text=True, timeout=PATIENCE)

    def run(self, pool, arguments):
        program = shlex.join(["env", f"MWPOOL_CONNECT={pool.control}", str(MWPOOL)])
        line = f"{program} {arguments}; echo exit=$?; read ignored"
        self.tmux("new-session", "-d", "-x", "120", "-y", "30", line)

    def screen(self):
        return self.tmux("capture-pane", "-p")

    def wait_for(self, text):
        wait_until(lambda: str(text) in self.screen(), f"{text!r} on the screen")


@pytest.fixture
def terminal(folder, serve):
    """It needs `serve` so that it ends first: that fixture looks for processes left behind."""
    terminal = Terminal(folder / "tmux")
    yield terminal
    terminal.tmux("kill-server")
    terminal.socket.unlink(missing_ok=True)


def test_top_follows_the_pool_scrolls_and_quits(serve, terminal):
    pool = serve(workers=2)
    terminal.run(pool, "top --interval 50ms")
    for pid in pool.worker_pids():
        terminal.wait_for(pid)
    assert "test.ping" not in terminal.screen()
    pool.call("test.ping")
    terminal.wait_for("test.ping")

    terminal.tmux("resize-window", "-x", "40", "-y", "4")
    # tmux crops the old picture first; only a redrawn one has both its first line and its last.
    wait_until(lambda: all(text in terminal.screen() for text in (f"Server {pool.pid}", "q quits")))
    assert "test.ping" not in terminal.screen()
    assert "mwpool.store" not in terminal.screen()
    terminal.tmux("send-keys", "End")
    terminal.wait_for(store_pid(pool))
    terminal.tmux("send-keys", "q")
    terminal.wait_for("exit=0")


def test_top_outlives_a_restart_of_the_server(serve, terminal):
    pool = serve(workers=1)
    terminal.run(pool, "top --interval 50ms")
    terminal.wait_for(f"Server {pool.pid}")
    pool.stop()
    terminal.wait_for("NO ANSWER")
    terminal.wait_for(f"Server {serve(workers=1, state_dir=pool.state_dir).pid}")


def test_top_without_a_terminal_points_to_status(serve):
    done = serve(workers=1).cli("top")
    assert done.returncode == 2
    assert "mwpool status" in done.stderr


def test_a_raw_result_cannot_steer_the_terminal(serve, terminal):
    terminal.run(serve(workers=1), "call --raw test.echo " + shlex.quote('"a\\u001b[2Jb"'))
    terminal.wait_for("a\\x1b[2Jb")


def test_a_raw_item_cannot_steer_the_terminal(serve, terminal):
    terminal.run(serve(workers=1), "call --stream --raw test.echo " + shlex.quote('"a\\u001b[2Jb"'))
    terminal.wait_for("a\\x1b[2Jb\nexit=0")


def test_a_jobs_id_cannot_forge_a_line(serve, terminal):
    terminal.run(serve(workers=1), "job submit test.ping --id " + shlex.quote("a\nb\x1b[2J"))
    terminal.wait_for("a\\nb\\x1b[2J\nexit=0")


def test_map_shows_its_progress_beside_its_answers(serve, terminal, folder):
    (folder / "input").write_text("0\n0.3\nnever\n")
    terminal.run(serve(workers=1), f"map test.sleep < {folder}/input")
    terminal.wait_for("exit=1")
    assert terminal.screen().splitlines()[:2] == ['{"result": true}'] * 2
    assert "100%  3 done, 1 failed" in terminal.screen()


def test_run_draws_the_running_actors_and_clears_them_at_ctrl_c(serve, terminal, plans):
    acts = nap(0, desc="quick"), nap(600, desc="slow {N}", timeout=900)
    plan = together(*acts, contexts=[{"N": n} for n in range(40)], desc="Fleet")
    terminal.run(serve(), f"run --script {plans.folder / plans.write('plan.json', plan)}")
    for text in ("    Fleet  40/80", "      slow 0 ", "s of 15m", "and 29 more"):
        terminal.wait_for(text)
    assert "quick" not in terminal.screen()
    (pane,) = terminal.tmux("list-panes", "-F", "#{pane_pid}").split()
    os.kill(proc.children(pane)[0], signal.SIGINT)
    terminal.wait_for("exit=130")
    assert "Fleet" not in terminal.screen()


def test_job_wait_draws_a_bar_and_then_the_result(serve, terminal, folder):
    pool = serve_tasks(serve)
    hold(pool, folder, "steps", "report")
    terminal.run(pool, "job wait report")
    terminal.wait_for("[###############     ]  75%")
    release(folder, "report")
    terminal.wait_for('"report"\nexit=0')
