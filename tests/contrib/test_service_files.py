"""The systemd unit, the run script and the service's first settings, under the real tools."""

import ctypes
import errno
import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys

import pytest
import seccomp
from harness import BUILD, MWPOOL, PATIENCE, ROOT, Server, proc, run_cli, wait_until
from harness.confine import NOBODY
from harness.system import copy_tree, require_mount_namespace

CLONE_NEWNS = 0x20000
SERVICE = ROOT / "contrib/service"
TASKS = """
import ctypes, multiprocessing, socket, subprocess, tempfile, threading

def chores():
    tempfile.TemporaryFile().close()
    ctypes.CFUNCTYPE(None)(lambda: None)()
    socket.getaddrinfo("127.0.0.1", 0, flags=socket.AI_ADDRCONFIG | socket.AI_NUMERICHOST)
    with multiprocessing.get_context("fork").Lock():
        return subprocess.check_output(["echo", "done"], text=True)

def size(data):
    return len(data)

def stuck_in_python():
    threading.Event().wait()
"""


def output(*command, **keywords):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False, **keywords
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def directive(name):
    (value,) = re.findall(f"^{name}=(.*)", (BUILD / "mwpool.service").read_text(), re.MULTILINE)
    return value


@pytest.fixture
def unit(folder):
    """The unit, with the program where the build has it."""
    text = (BUILD / "mwpool.service").read_text()
    path = folder / "mwpool.service"
    path.write_text(text.replace(directive("ExecStart").split()[0], str(MWPOOL)))
    return path


def test_systemd_finds_no_fault_in_the_unit(unit):
    assert output("systemd-analyze", "verify", unit, env=os.environ | {"MANPATH": man(unit)}) == ""


def man(unit):
    """A MANPATH with the pages to which the unit refers, since systemd looks them up."""
    for page in ("mwpool.1", "mwpool.yaml.5"):
        (unit.parent / f"man/man{page[-1]}").mkdir(parents=True)
        shutil.copy(BUILD / page, unit.parent / f"man/man{page[-1]}")
    return str(unit.parent / "man")


def test_systemd_rates_the_units_exposure_at_2_of_10_or_less(unit):
    output("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def test_systemd_makes_the_user_that_the_unit_names(folder):
    (folder / "etc").mkdir()
    output("systemd-sysusers", "--dry-run", f"--root={folder}", BUILD / "mwpool.conf")
    assert (BUILD / "mwpool.conf").read_text().split()[1] == directive("User")


def expand(names):
    for name in names:
        if name.startswith("@"):
            listing = output("systemd-analyze", "syscall-filter", name)
            yield from expand(re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE))
        else:
            yield name


def seccomp_filters():
    """The unit's two filters, built as systemd builds them."""
    calls = seccomp.SyscallFilter(seccomp.ERRNO(getattr(errno, directive("SystemCallErrorNumber"))))
    for name in set(expand(["@default", *directive("SystemCallFilter").split()])):
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) >= 0:
            calls.add_rule(seccomp.ALLOW, name)
    families = seccomp.SyscallFilter(seccomp.ALLOW)
    allowed = {getattr(socket, name) for name in directive("RestrictAddressFamilies").split()}
    for family in set(range(64)) - allowed:
        refusal = seccomp.ERRNO(errno.EAFNOSUPPORT)
        families.add_rule(refusal, "socket", seccomp.Arg(0, seccomp.EQ, family))
    return families, calls


def confinement(state):
    """For `preexec_fn`: what the unit asks of systemd, which cannot be booted in a test."""
    filters = seccomp_filters()
    mounts = f"""
        mount --make-rprivate /
        mount --bind {state} {state}
        mount -t proc -o hidepid={directive("ProtectProc")} proc /proc
        mount -o remount,bind,ro /
        mount -t tmpfs none /var/tmp
    """
    assert directive("PrivateTmp") == "yes"  # that is /tmp too, where the test has its own files

    def confine():
        assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
        subprocess.run(["sh", "-ec", mounts], check=True, timeout=PATIENCE)
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        for each in filters:
            each.load()

    return confine


def test_the_units_confinement_leaves_stacks_python_and_large_messages_working(serve, folder):
    require_mount_namespace()
    state, endpoint = folder / "state", serve.endpoint("zmq+tcp")
    state.mkdir()
    os.chown(state, NOBODY, NOBODY)
    (folder / "tasks.py").write_text(TASKS)
    python = {"python": "tasks.py", "interpreter": sys.executable, "workers": 1}
    python["methods"] = {"tasks.stuck_in_python": {"timeout": "300ms"}}
    native = {"modules": ["fault"], "workers": 1, "timeout": "300ms"}
    settings = {"listen": [endpoint], "pools": {"default": native, "python": python}}
    (folder / "mwpool.yaml").write_text(json.dumps(settings))
    command = [copy_tree(folder) / "mwpool", "serve", "--state-dir", state, "-c", "mwpool.yaml"]
    confine = confinement(state)
    pool = Server(command, state, folder / "serve.log", None, cwd=folder, preexec_fn=confine)
    serve.servers.append(pool)
    pool.wait_ready()
    assert proc.status(pool.pid)["Seccomp"].strip() == "2"

    client = pool.connect(endpoint)
    assert client.call("tasks.chores") == "done\n"
    assert client.call("tasks.size", bytes(1 << 20)) == 1 << 20
    for method in ("fault.deadlock", "tasks.stuck_in_python"):
        incident = client.error(method)["incident"]
        name = method.replace("tasks.", "").replace(".", "_")
        wait_until(lambda: name in stack(pool, incident), f"the stack of {method}")  # noqa: B023
    assert pool.cli("reload").returncode == 0
    assert not pool.log_lines("not permitted")
    assert not pool.log_lines("Read-only")


def stack(pool, incident):
    return "".join(each["stack"] for each in pool.incidents() if each["id"] == incident)


@pytest.mark.skipif(os.geteuid() != 0, reason="the script changes its user")
def test_runit_starts_reloads_restarts_and_stops_the_server(folder):
    service, state, run = folder / "service", folder / "state", folder / "run"
    service.mkdir()
    shutil.copy(SERVICE / "run", service)
    settings = (SERVICE / "mwpool.yaml").read_text()
    (folder / "mwpool.yaml").write_text(settings.replace("/run/mwpool", str(run)))
    (service / "conf").write_text(
        f"PATH={copy_tree(folder)}:$PATH MWPOOL_USER=nobody MWPOOL_CONFIG={folder}/mwpool.yaml\n"
        f"MWPOOL_STATE_DIR={state} MWPOOL_RUNTIME_DIR={run}\n"
    )

    def status():
        done = run_cli("status", "--json", "--state-dir", state, "--timeout", "1s")
        found = json.loads(done.stdout) if done.returncode == 0 else {}
        return found if found.get("state") == "serving" else {}

    def generation():
        return next(each for each in status()["pools"] if each["name"] == "default")["generation"]

    runsv = Server(["runsv", service], state, folder / "log", None)
    try:
        first = wait_until(status, "the server")["pid"]
        assert f"(pid {first})" in output("sv", "status", service)
        assert proc.status(first)["Uid"].split() == [str(NOBODY)] * 4
        assert (run / "mwpool.sock").stat().st_gid == pwd.getpwnam("nobody").pw_gid
        done = run_cli("call", "--connect", f"unix:{run}/mwpool.sock", "test.ping")
        assert done.stdout == "true\n"

        before = generation()
        output("sv", "hup", service)
        wait_until(lambda: generation() > before, "the reload")

        output("sv", "kill", service)
        wait_until(lambda: status().get("pid", first) != first, "a new server")
        output("sv", "-w", str(int(PATIENCE)), "down", service)
        assert runsv.log_lines("stopped")
        assert not (run / "mwpool.sock").exists()
    finally:
        assert runsv.stop() == 0
        print(runsv.log)
