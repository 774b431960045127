"""The private server of an executor, and its tie to the process that owns it."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, PATIENCE, ROOT, Stopwatch, holds_for, proc, run_cli, wait_until
from harness.owner import Owner

# Its forked child holds both sockets until the test closes standard input.
OWNER_WITH_A_FORK = """
import os, sys
from harness.owner import Owner
owner = Owner(stdout=2)
pids = owner.start_orphan()
if os.fork() == 0:
    os.setsid()
    print(*pids, flush=True)
sys.stdin.read()
os._exit(0)
"""

OWNER_WITH_A_TASK = """
import pathlib
from harness import proc
from harness.owner import Owner
from harness.probe import Probe
with Owner("timeout=2s", stdout=2) as owner:
    held, _ = Probe(pathlib.Path()).hold(owner)
    print(owner.pid, *proc.descendants(owner.pid), flush=True)
    print(owner.answer(held).code)
"""


@pytest.fixture
def own(serve):
    """It needs `serve`, which looks for processes left behind."""
    with contextlib.ExitStack() as stack:
        yield lambda *settings, **how: stack.enter_context(
            Owner(*settings, **{"cwd": serve.folder} | how)
        )


@contextlib.contextmanager
def run_owner(script, folder, **how):
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", script], env=env, cwd=folder, **pipes, **how
    ) as it:
        try:
            yield it
        finally:
            it.kill()


def assert_all_end(pids):
    watch = Stopwatch()
    wait_until(lambda: not any(map(proc.alive, pids)), "the end of every process")
    watch.assert_within(0.1)


def test_it_leaves_no_file_prints_nothing_and_ignores_systemd(own, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0mwpool-test-{os.getpid()}")
        names = ("HOME", "TMPDIR", "MWPOOL_STATE_DIR", "STATE_DIRECTORY", "XDG_STATE_HOME")
        env = dict.fromkeys(names, tmp_path) | {"NOTIFY_SOCKET": f"@mwpool-test-{os.getpid()}"}
        owner = own(env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert "fault_crash" in owner.incident(owner.error("fault.crash"))["stack"]
        assert owner.call("probe.getenv", "NOTIFY_SOCKET") == env["NOTIFY_SOCKET"]
        assert [pool["name"] for pool in owner.call("pool.status")["pools"]] == ["default"]
        assert owner.error("pool.reload")["code"] == "denied"
        assert owner.call("pool.stop") is True
        assert owner.process.communicate(timeout=PATIENCE) == (b"", None)
        with pytest.raises(BlockingIOError):
            systemd.recv(100, socket.MSG_DONTWAIT)
    assert owner.wait_exit() == 0
    assert "was killed by SIGSEGV" in owner.read_log()
    assert list(tmp_path.iterdir()) == []


def test_the_interpreter_is_run_as_given(own, folder):
    (folder / "real").write_text('#!/bin/sh\necho "$0" "$@"')
    (folder / "real").chmod(0o700)
    (folder / "python").symlink_to("real")
    (folder / "bin").symlink_to(".")
    owner = own(python=[folder / "bin/python", "-X", "dev"], stdout=subprocess.PIPE)
    said = owner.process.communicate(timeout=PATIENCE)[0].decode()
    assert said == f"{folder}/bin/python -X dev {BUILD}/python/boot.py executor\n"


def test_workers_inherit_what_the_owner_has(own, folder):
    place = os.fsencode(folder) + b"/odd \xff\n"
    cpu = max(os.sched_getaffinity(0))

    def prepare():
        os.mkdir(place)
        os.chdir(place)
        os.rmdir(place)
        os.umask(0o057)
        os.nice(3)
        os.sched_setaffinity(0, {cpu})
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 500))
        os.close(1)

    near, far = socket.socketpair()
    with near, far:
        # The probe cannot take its notes there.
        owner = own(modules=["test"], preexec_fn=prepare, stdin=far)
        worker = owner.call("test.pid")
        assert os.stat(f"/proc/{worker}/fd/0").st_ino == os.fstat(far.fileno()).st_ino
        assert os.get_blocking(far.fileno())
    assert os.readlink(b"/proc/%d/cwd" % worker) == place + b" (deleted)"
    assert os.readlink(f"/proc/{worker}/fd/1") == "/dev/null"
    assert os.path.samefile(f"/proc/{worker}/fd/2", "/proc/self/fd/2")
    assert proc.status(worker)["Umask"] == "0057"
    assert os.getpriority(os.PRIO_PROCESS, worker) == min(os.nice(0) + 3, 19)
    assert os.sched_getaffinity(worker) == {cpu}
    assert resource.prlimit(worker, resource.RLIMIT_NOFILE) == (200, 500)


@pytest.mark.parametrize("which", ["socket", "log_socket"])
def test_closing_either_socket_ends_everything(own, which):
    owner = own()
    pids = owner.start_orphan()
    getattr(owner, which).close()
    assert_all_end(pids)
    assert owner.wait_exit() == 0


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_the_owners_death_ends_everything_though_its_fork_holds_the_sockets(serve, kill):
    with run_owner(OWNER_WITH_A_FORK, serve.folder, start_new_session=True) as owner:
        pids = [int(pid) for pid in owner.stdout.readline().split()]
        assert len(pids) >= 6
        kill(owner.pid, signal.SIGKILL)
        assert_all_end(pids)


@pytest.mark.parametrize("victim", ["pid", "router_pid"])
def test_the_death_of_the_supervisor_or_the_router_ends_everything(own, victim):
    owner = own()
    pids = owner.start_orphan()
    os.kill(owner.call("pool.status")[victim], signal.SIGKILL)
    owner.wait_closed()
    assert_all_end(pids)
    if victim == "router_pid":
        assert owner.wait_exit() == 1
        assert "was killed by SIGKILL" in owner.read_log()


def test_neither_signals_nor_the_end_of_the_starting_thread_stop_it(own):
    def start():
        owner = own()
        return owner, owner.call("test.pid")

    with ThreadPoolExecutor(1) as thread:
        owner, worker = thread.submit(start).result()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTSTP):
        owner.process.send_signal(number)
    holds_for(0.2, lambda: owner.call("test.pid") == worker)


def test_an_interrupt_goes_to_the_workers_process_groups(own):
    owner = own()
    worker = owner.call("test.pid")
    running = owner.send("probe.run_program")
    wait_until(lambda: [proc.title(pid) for pid in proc.children(worker)] == ["sleep 100"])
    owner.process.send_signal(signal.SIGINT)
    assert owner.answer(running).code == "ok"
    assert owner.call("test.pid") == worker


@pytest.mark.parametrize("sequel", [signal.SIGCONT, signal.SIGKILL])
def test_the_server_stands_still_while_its_owner_is_suspended(serve, probe, sequel):
    with run_owner(OWNER_WITH_A_TASK, serve.folder, process_group=0) as owner:
        pids = [int(pid) for pid in owner.stdout.readline().split()]
        [worker] = probe.runs("held")
        os.killpg(owner.pid, signal.SIGTSTP)
        wait_until(lambda: proc.state(worker) == "T")
        if sequel == signal.SIGCONT:
            holds_for(2.2, lambda: proc.state(worker) == "T")  # past the task's timeout
        probe.release()
        owner.send_signal(sequel)
        assert owner.stdout.read() == (b"ok\n" if sequel == signal.SIGCONT else b"")
        assert_all_end(pids)


def test_all_workers_boot_at_once_and_a_stop_lets_them_finish(own, probe):
    probe.raise_flag("hold_birth")
    owner = own(workers=12)
    waiting = owner.send("test.ping")
    workers = probe.wait_runs("births", 12)
    owner.call("pool.stop")
    assert owner.answer(waiting).code == "unavailable"
    holds_for(0.5, lambda: all(map(proc.alive, workers)))
    probe.lower_flag("hold_birth")
    assert owner.wait_exit() == 0
    assert owner.read_log() == ""


def test_the_first_worker_serves_while_another_boots(own, probe):
    probe.raise_flag("hold_birth")
    owner = own(workers=2)
    slow, quick = probe.wait_runs("births", 2)
    os.kill(slow, signal.SIGSTOP)
    probe.lower_flag("hold_birth")
    assert owner.call("test.pid") == quick


def test_a_worker_that_fails_the_first_boot_is_not_waited_for_by_the_rest(own, probe):
    probe.raise_flag("hold_birth")
    owner = own(workers=2)
    os.kill(probe.wait_runs("births", 2)[0], signal.SIGABRT)
    assert owner.wait_exit() == 1
    assert "was killed by SIGABRT while booting" in owner.read_log()


@pytest.mark.parametrize(
    ("settings", "how", "status", "reason"),
    [
        ([], {"python": ["/no/python"]}, 1, "cannot run /no/python: No such file"),
        (["retries=many"], {}, 2, "retries"),
        (["state_dir=/tmp"], {}, 2, "an executor has no state_dir"),
    ],
)
def test_the_reason_for_a_failed_start_goes_to_the_log_alone(own, settings, how, status, reason):
    owner = own(*settings, **how, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert owner.process.communicate(timeout=PATIENCE) == (b"", None)
    assert owner.wait_exit() == status
    assert reason in owner.read_log()


def test_it_is_of_no_use_by_hand():
    assert "executor" not in run_cli("--help").stdout
    assert run_cli("executor", "--socket=0", "--log=99", "python3").returncode == 2


def test_a_full_window_waits_for_the_boot_and_starts_in_order(own, probe):
    probe.raise_flag("hold_load")
    owner = own()
    large = [owner.send("test.ping", bytes(1 << 16)) for _ in range(4200)]
    numbered = [owner.send("probe.note", "order", number) for number in range(300)]
    probe.lower_flag("hold_load")
    assert "overloaded" not in {answer.code for answer in owner.gather(large + numbered)}
    assert probe.runs("order") == list(range(300))


def test_a_task_that_is_starved_past_its_timeout_gives_its_stack(own):
    owner = own("timeout=300ms")
    error = owner.error("probe.starve")
    assert (error["code"], owner.incident(error)["kind"]) == ("wedged", "wedged")
    assert "holds back" not in owner.log_socket.recv(1 << 16).decode()


def test_each_crash_of_a_storm_has_its_stack(own):
    owner = own(workers=4)
    pairs = [(owner.send("fault.crash"), owner.send("test.ping")) for _ in range(100)]
    for crash, other in pairs:
        assert "got SIGSEGV" in owner.incident(owner.answer(crash).error)["stack"]
        assert owner.answer(other).code == "ok"


def test_a_late_verdict_is_waited_for(own, probe):
    owner = own("timeout=200ms")
    owner.call("test.ping")
    owner.process.send_signal(signal.SIGSTOP)
    held, _ = probe.hold(owner)
    owner.poll(0.8)
    owner.process.send_signal(signal.SIGCONT)
    assert "hold_while" in owner.incident(owner.answer(held).error)["stack"]


def test_the_wait_for_the_boot_has_the_pools_own_queue_timeout(own, probe):
    probe.raise_flag("hold_load")
    assert "within 50ms (queue_timeout)" in own("queue_timeout=50ms").error("test.ping")["message"]
