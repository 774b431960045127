"""A wedged, crashed or merely slow worker shows where it is."""

import errno
import os
import re
import shutil
import signal

import pytest
from harness import ROOT, Stopwatch, confine, find_module, proc, wait_until

TIMEOUT = 0.3
SOURCE = (ROOT / "tests/modules/stuck.c").read_text().splitlines()
WAITING_LINE = next(n for n, line in enumerate(SOURCE, 1) if "the line that waits" in line)


def start(serve, module=None, **settings):
    modules = ["test", "fault", module or find_module("stuck")]
    return serve(**{"modules": modules, "workers": 1, "timeout": TIMEOUT} | settings)


def without_ptrace(error=errno.EPERM):
    # LeakSanitizer's check at exit needs ptrace itself.
    return {"popen": confine.denying("ptrace", error), "env": {"LSAN_OPTIONS": "detect_leaks=0"}}


def incident_of(pool, method, code="wedged"):
    error = pool.connect().error(method)
    assert error["code"] == code
    (incident,) = pool.call("pool.incidents", error["incident"])
    return incident


def assert_names_the_wait(stack):
    assert re.search(rf"wait_inlined at \S*stuck\.c:{WAITING_LINE} \[inlined\]", stack), stack
    assert re.search(r"wait_in_static at \S*stuck\.c:\d+ \[stuck\.so.*\+0x", stack), stack


def test_a_stack_names_static_and_inlined_functions_with_their_lines(serve):
    incident = incident_of(start(serve), "stuck.wait")
    assert_names_the_wait(incident["stack"])
    assert incident["place"].startswith("wait_in_static (stuck.c:")
    assert "on_stack_wanted" not in incident["stack"]


@pytest.mark.parametrize(
    ("name", "diagnosis"),
    [
        ("block", "blocked"),
        ("deadlock", "blocked"),
        ("spin", "spinning"),
        ("stop", "stopped"),
        ("mask", "blocked"),
    ],
)
def test_each_kind_of_wedge_yields_its_diagnosis_and_stack(serve, name, diagnosis):
    incident = incident_of(start(serve), f"fault.{name}")
    assert incident["diagnosis"] == diagnosis
    assert f"fault_{name} at " in incident["stack"]


@pytest.mark.parametrize("name", ["deadlock", "spin", "stop"])
def test_stacks_need_no_ptrace(serve, name):
    pool = start(serve, **without_ptrace())
    assert f"fault_{name} at " in incident_of(pool, f"fault.{name}")["stack"]


@pytest.mark.parametrize("error", [errno.EPERM, None], ids=["refused", "fatal"])
def test_with_signals_masked_and_no_ptrace_the_record_says_why_it_has_no_stack(serve, error):
    pool = start(serve, **without_ptrace(error))
    watch = Stopwatch()
    incident = incident_of(pool, "fault.mask")
    wait_until(lambda: not proc.alive(incident["pid"]), "the worker to die")
    watch.assert_at(TIMEOUT)
    reason = "no stack could be taken: the thread blocks signals, and ptrace is denied"
    assert reason in incident["stack"]


def test_every_thread_is_shown_and_equal_stacks_only_once(serve):
    stack = incident_of(start(serve), "stuck.join")["stack"]
    assert len(re.findall(r'^Thread \d+ "crew', stack, re.MULTILINE)) == 3
    assert "join_crew at " in stack
    assert stack.count("crew_waits at ") == 1
    assert stack.count("the same as thread") == 2
    assert "\033" not in stack


@pytest.mark.parametrize("preload", [True, False])
def test_an_ordinary_user_gets_names_from_a_module_that_a_deploy_replaced(serve, folder, preload):
    module = shutil.copy(find_module("stuck"), folder)
    pool = start(serve, module, preload=preload, popen=confine.unprivileged(folder))
    assert proc.status(pool.pid)["Uid"].split()[0] != "0"
    os.replace(shutil.copy("/bin/true", folder), module)
    assert_names_the_wait(incident_of(pool, "stuck.wait")["stack"])


def test_a_crash_in_a_deleted_module_is_named_from_the_templates_copy(serve, folder):
    module = shutil.copy(find_module("stuck"), folder)
    pool = start(serve, module, timeout="30s", popen=confine.unprivileged(folder))
    os.unlink(module)
    assert "give_up at " in incident_of(pool, "stuck.abort", "crashed")["stack"]


@pytest.mark.parametrize(
    ("method", "heading", "function"),
    [
        ("fault.crash", "got SIGSEGV", "fault_crash"),
        ("stuck.abort", "got SIGABRT", "give_up"),
        ("stuck.crash_in_thread", "got SIGSEGV at address 0x40", "crash_here"),
        ("stuck.overflow", "more of the same", "recurse"),
    ],
)
def test_a_crash_leaves_its_stack(serve, method, heading, function):
    incident = incident_of(start(serve, timeout="30s"), method, "crashed")
    assert heading in incident["stack"]
    assert f"{function} at " in incident["stack"]


def test_a_worker_killed_outright_is_recorded_with_the_reason_for_no_stack(serve):
    pool = start(serve, timeout="30s")
    (pid,) = pool.worker_pids()
    os.kill(pid, signal.SIGKILL)
    (incident,) = pool.wait_incidents()
    assert incident["stack"].startswith("no stack could be taken: the process was gone")
    assert "SIGKILL" in incident["account"]


@pytest.mark.parametrize("ptrace", [True, False], ids=["ptrace", "signal"])
def test_a_slow_worker_carries_on_after_its_stack_is_taken(serve, folder, ptrace):
    pool = start(serve, timeout="60s", **({} if ptrace else without_ptrace()))
    client = pool.connect()
    nap = client.send("stuck.nap", str(folder / "wake"))
    (pid,) = pool.wait_busy("stuck.nap")
    for _ in range(2):
        done = pool.cli("stack", pid)
        assert (done.returncode, done.stderr) == (0, "")
        assert re.search(r"^  #\d+ +nap_until at ", done.stdout, re.MULTILINE), done.stdout
    (folder / "wake").touch()
    assert client.answer(nap).unwrap() <= (0 if ptrace else 2), "its sleeps were cut short"
    assert client.call("test.pid") == pid
    assert pool.incidents() == []


def test_many_askers_at_once_each_get_the_stack(serve):
    pool = start(serve, timeout="60s", **without_ptrace())
    pool.connect().send("stuck.wait")
    (pid,) = pool.wait_busy("stuck.wait")
    client = pool.connect()
    for answer in client.gather([client.send("pool.stack", pid) for _ in range(4)]):
        assert "[stuck.so+0x" in answer.unwrap()


def test_a_stopped_worker_stays_stopped_after_its_stack_is_taken(serve):
    pool = start(serve, timeout="60s")
    (pid,) = pool.worker_pids()
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: proc.state(pid) == "T", "the worker to stop")
    assert "ev_run" in pool.call("pool.stack", pid)
    assert proc.state(pid) == "T"
    os.kill(pid, signal.SIGCONT)
    assert pool.call("test.pid") == pid


def test_the_stack_of_a_process_outside_the_pool_is_refused(serve):
    pool = start(serve)
    done = pool.cli("stack", os.getpid())
    assert done.returncode == 1
    assert "not_found" in done.stderr
    for bad in ("worker", "-1", "0", "12x", "99999999999"):
        assert pool.cli("stack", bad).returncode == 2


def test_the_place_of_a_python_wedge_is_the_users_line_not_the_librarys(serve, folder):
    (folder / "tasks.py").write_text(
        "import threading\n\ndef wait():\n    threading.Event().wait()\n"
    )
    incident = incident_of(serve(python="tasks.py", workers=1, timeout=TIMEOUT), "tasks.wait")
    assert incident["place"] == "wait (tasks.py:4)"
    assert incident["stack"].count("Current thread") == 1
    assert "threading.py" in incident["stack"]
    assert "offers_run" in incident["stack"]
