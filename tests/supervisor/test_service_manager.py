"""The server under a service manager: notifications, activation, its user, and SIGKILL."""

import os
import pwd
import signal
import socket
from pathlib import Path

import pytest
from harness import PATIENCE, Server, proc, wait_until
from harness.app import copy_programs, deploy


@pytest.fixture
def manager(folder):
    """The socket on which systemd would listen."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
        sock.bind(str(folder / "notify"))
        sock.settimeout(PATIENCE)
        yield sock
    (folder / "notify").unlink()


def hear(manager, word):
    while word not in (news := manager.recv(4096).decode()):
        pass
    return news


def test_systemd_hears_of_each_change_and_workers_cannot_speak_for_us(serve, manager, probe):
    pool = serve(env={"NOTIFY_SOCKET": manager.getsockname()}, modules=probe.modules, wait=False)
    hear(manager, "READY=1")
    assert pool.call("probe.getenv", "NOTIFY_SOCKET") is None
    hear(manager, "STATUS=Serving with 2 workers")
    pool.signal(signal.SIGHUP)
    assert "MONOTONIC_USEC=" in hear(manager, "RELOADING=1")
    hear(manager, "READY=1")
    pool.signal(signal.SIGTERM)
    hear(manager, "STOPPING=1")


def test_systemd_is_told_to_wait_for_started_work_and_its_watchdog_is_fed(serve, manager, probe):
    env = {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": 800_000}
    pool = serve(env=env, modules=probe.modules, timeout="1h", wait=False)
    hear(manager, "READY=1")
    probe.hold(pool.connect())
    pool.signal(signal.SIGTERM)
    news = dict(line.split("=") for line in hear(manager, "waiting for 1 call").splitlines())
    assert 3600 - 2 * PATIENCE < int(news["EXTEND_TIMEOUT_USEC"]) / 1e6 < 3700
    hear(manager, "WATCHDOG=1")
    probe.release()
    assert "EXTEND_TIMEOUT_USEC=" in hear(manager, "closing")


def test_the_watchdog_is_fed_only_while_the_router_answers(serve, manager):
    env = {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": 800_000}
    pool = serve(env=env, router_timeout="60s", wait=False)
    hear(manager, "READY=1")
    router = pool.router_pid()
    hear(manager, "WATCHDOG=1")
    os.kill(router, signal.SIGSTOP)
    manager.settimeout(0.6)
    with pytest.raises(TimeoutError):  # after the pings that were already on their way
        [manager.recv(4096) for _ in range(12)]
    manager.settimeout(PATIENCE)
    os.kill(router, signal.SIGCONT)
    hear(manager, "WATCHDOG=1")


def test_an_activated_socket_serves_the_call_that_started_the_server(serve, folder):
    path = folder / "activated.sock"
    activate = ["systemd-socket-activate", f"--listen={path}", "--fdname=api"]
    activate += ["--setenv=ASAN_OPTIONS"]
    pool = serve(prefix=activate, listen=["systemd:api"], wait=False)
    pool.wait_log("Listening on")
    assert pool.connect(f"unix:{path}").call("test.ping") is True
    assert pool.stop() == 0
    path.unlink()  # it is systemd's, so the server has left it


def test_an_activated_socket_that_was_not_passed_is_named(serve):
    pool = serve(listen=["systemd:api"], wait=False)
    assert pool.wait_exit() == 1
    assert pool.log_lines("systemd:api", "passed no socket")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")
def test_every_process_runs_as_the_user_once_the_sockets_are_bound(serve, folder):
    folder.chmod(0o755)
    nobody, state = pwd.getpwnam("nobody"), folder / "state"
    command = [copy_programs(folder), "serve", "--state-dir", state, "--set", "user=nobody"]
    command += ["--listen", f"unix:{folder}/app.sock", "--module", deploy(folder, 1)]
    pool = Server(command, state, folder / "serve.log", None, cwd=folder)
    serve.servers.append(pool)
    pool.wait_ready()
    assert pool.connect(f"unix:{folder}/app.sock").call("app.version") == 1
    for pid in [pool.pid, *proc.descendants(pool.pid)]:
        assert set(proc.status(pid)["Uid"].split()) == {str(nobody.pw_uid)}
        assert set(proc.status(pid)["Gid"].split()) == {str(nobody.pw_gid)}
    assert pool.stop() == 0
    (folder / "app.sock").unlink()  # in root's folder, where the user could not remove it


def test_what_workers_started_does_not_outlive_a_killed_supervisor(serve):
    pool = serve(modules=["test", "fault"], exec={"nap": "sh -c 'setsid sleep 600; :'"}, workers=2)
    client = pool.connect()
    family = set(proc.descendants(pool.pid))
    client.send("nap")
    client.send("fault.orphan")

    def started():
        programs = set(proc.descendants(pool.pid)) - family
        sleeping = any(proc.title(pid) == "sleep 600" for pid in programs)
        return programs if sleeping and len(programs) == 3 else None

    family |= wait_until(started, "a shell, its child and a detached fork")
    pool.kill()
    wait_until(lambda: not any(map(proc.alive, family)), "all of them to die")


def test_the_temporary_folders_of_a_killed_server_go_at_the_next_start(serve, probe):
    first = serve(modules=probe.modules, private_tmp=True)
    scratch = Path(first.call("probe.getenv", "TMPDIR"))
    (scratch / "left").write_text("behind")
    first.kill()
    serve(state_dir=first.state_dir)
    wait_until(lambda: not scratch.exists(), "the old folder to go")
