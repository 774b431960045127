"""Any process may die. Its work is answered and it is replaced."""

import ctypes
import os
import signal
import socket
import subprocess

import pytest
from harness import Stopwatch, holds_for, proc, wait_until

PIDFD_GETFD = 438
TEMPLATE_LINK_FD = 3


@pytest.mark.parametrize(
    ("method", "cause"), [("fault.crash", "SIGSEGV"), ("fault.exit", "status")]
)
def test_a_dead_worker_is_a_typed_error_on_a_connection_that_lives(serve, method, cause):
    pool = serve(modules=["test", "fault"], workers=1)
    client = pool.connect()
    pid = client.call("test.pid")
    error = client.error(method)
    assert (error["code"], error["started"]) == ("crashed", True)
    assert cause in error["message"]
    assert isinstance(error["request"], str)
    assert client.call("test.pid") != pid


def test_a_worker_killed_from_outside_blames_only_the_request_that_held_it(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    client = pool.connect()
    bystander = client.send("probe.defer", "bystander")
    probe.wait_runs("bystander")
    held, pid = probe.hold(client)
    waiting = [client.send("probe.run", "waiting", "answer") for _ in range(20)]
    os.kill(pid, signal.SIGKILL)
    assert client.answer(held).code == "crashed"
    lost = client.answer(bystander).error
    assert (lost["code"], lost["started"]) == ("worker_lost", True)
    assert {answer.code for answer in client.gather(waiting)} == {"ok"}
    assert len(probe.runs("waiting")) == 20


def test_crashes_amid_a_stream_of_calls_fail_no_other_call(serve, probe):
    client = serve(modules=probe.modules).connect()
    crashes, others = [], []
    for number in range(1000):
        others.append(client.send("probe.note", "ran", number))
        if number % 100 == 50:
            crashes.append(client.send("fault.exit", number))
    assert {answer.code for answer in client.gather(crashes)} == {"crashed"}
    assert {answer.code for answer in client.gather(others)} == {"ok"}
    assert sorted(probe.runs("ran")) == list(range(1000))


def test_an_answer_given_just_before_a_crash_is_not_lost(serve, probe):
    client = serve(modules=probe.modules, workers=1).connect()
    pid = client.call("probe.answer_then", "crash")
    assert client.call("test.pid") != pid


def test_a_worker_that_corrupts_its_channel_harms_only_itself(serve):
    pool = serve(modules=["test", "fault"], timeout="1s")
    client = pool.connect()
    for number in range(3):
        before = pool.worker_pids()
        answer = client.ask("fault.scribble", number)
        # Its answer may get through before the damage is seen. It must never pass for unstarted.
        assert answer.code in ("ok", "worker_lost", "crashed")
        assert answer.code == "ok" or answer.error["started"] is True
        wait_until(lambda before=before: len(pool.worker_pids() & before) == 1, "one worker to go")
        pool.wait_ready()
        assert client.call("test.ping") is True


def test_a_replacement_inherits_the_index_but_not_a_private_temporary_folder(serve, probe):
    client = serve(modules=probe.modules, workers=1, private_tmp=True).connect()
    index = client.call("probe.getenv", "MWPOOL_WORKER_INDEX")
    tmpdir = client.call("probe.getenv", "TMPDIR")
    assert os.path.isdir(tmpdir)
    client.error("fault.exit")
    assert client.call("probe.getenv", "MWPOOL_WORKER_INDEX") == index
    assert client.call("probe.getenv", "TMPDIR") != tmpdir
    wait_until(lambda: not os.path.exists(tmpdir), "the old folder to go")


def test_workers_are_replaced_where_no_temporary_folder_can_be_made(serve, folder, probe):
    state = folder / "state"
    state.mkdir(mode=0o700)
    (state / "tmp").touch()
    pool = serve(
        state_dir=state, env={"TMPDIR": folder / "absent"}, modules=probe.modules, private_tmp=True
    )
    pool.wait_log("no temporary folder could be made")
    client = pool.connect()
    for number in range(3):
        assert client.error("fault.exit", number)["code"] == "crashed"
    assert client.call("probe.getenv", "TMPDIR") == str(folder / "absent")


def test_a_dead_template_is_replaced_while_its_workers_serve(serve, probe):
    pool = serve(modules=probe.modules)
    client = pool.connect()
    generation = pool.pool()["generation"]
    held, _ = probe.hold(client)
    (template,) = pool.template_pids()
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: client.call("test.ping") and pool.pool()["generation"] > generation)
    probe.release()
    assert client.answer(held).code == "ok"
    assert client.error("fault.exit")["code"] == "crashed"
    pool.wait_ready()


def test_a_dead_router_is_replaced_behind_listeners_that_stay_open(serve, probe):
    stream, zeromq = serve.endpoint("tcp"), serve.endpoint("zmq+tcp")
    pool = serve(listen=[stream, zeromq], modules=probe.modules)
    pool.router_may_restart = True
    router, workers = pool.router_pid(), pool.worker_pids()
    victim = pool.connect(stream)
    probe.hold(victim)
    os.kill(router, signal.SIGKILL)
    victim.wait_closed()
    wait_until(lambda: not proc.alive(router))
    assert pool.connect(stream).call("test.pid") not in workers
    assert pool.connect(zeromq).call("test.pid") not in workers
    probe.release()
    wait_until(lambda: not any(map(proc.alive, workers)), "the old workers to go")


def test_killing_many_workers_at_once_does_not_read_proc_once_for_each(serve):
    """That took time in the square of the pool's size, in which the watchdog stood still."""
    size = 120
    pool = serve(modules=["fault"], workers=size, close_timeout="200ms")
    pool.router_may_restart = True
    supervisor, client = pool.status()["pid"], pool.connect()
    for _ in range(size):
        client.send("fault.block")
    workers = pool.wait_busy("fault.block", size)

    def reads():
        return int(proc.read(supervisor, f"task/{supervisor}/io").split("syscr:")[1].split()[0])

    processes = sum(name.isdigit() for name in os.listdir("/proc"))
    before = reads()
    os.kill(pool.router_pid(), signal.SIGKILL)
    wait_until(lambda: not any(map(proc.alive, workers)), "the old workers to go")
    assert reads() - before < size * processes / 2


def test_nothing_outlives_a_killed_supervisor_and_its_successor_serves_alone(serve, probe):
    listen = [serve.endpoint(kind) for kind in ("tcp", "unix", "zmq+tcp", "zmq+ipc")]
    first = serve(listen=listen, modules=probe.modules, workers=3)
    client = first.connect(listen[0])
    client.send("fault.mask")
    client.send("fault.stop")
    first.wait_busy("fault.mask")
    first.wait_busy("fault.stop")
    family = proc.descendants(first.pid)
    watch = Stopwatch()
    first.kill()
    wait_until(lambda: not any(map(proc.alive, family)), "the family to die")
    watch.assert_within(0)
    second = serve(listen=listen, state_dir=first.state_dir)
    for endpoint in listen:
        assert second.connect(endpoint).call("test.pid") in second.worker_pids()


def test_a_crash_loop_backs_off_shows_in_status_and_ends_by_itself(serve, probe):
    pool = serve(modules=probe.modules, workers=1)
    client = pool.connect()
    probe.raise_flag("crash_at_birth")
    client.error("fault.exit")
    wait_until(lambda: pool.pool()["fault"], "status to show the fault")
    error = client.error("test.ping")
    assert (error["code"], error["started"]) == ("unavailable", False)
    holds_for(1.5, lambda: len(probe.runs("births")) < 30 and len(pool.log_lines()) < 100)
    probe.lower_flag("crash_at_birth")
    pool.wait_ready()
    assert client.call("test.ping") is True
    wait_until(lambda: not pool.pool()["fault"], "the fault to clear")


def test_a_crash_loop_refuses_nothing_while_a_worker_is_left(serve, probe):
    pool = serve(modules=probe.modules)
    client = pool.connect()
    probe.raise_flag("crash_at_birth")
    client.error("fault.exit")
    wait_until(lambda: client.call("test.ping") and len(probe.runs("births")) > 6)


def test_crashes_with_a_request_to_blame_are_no_crash_loop(serve):
    pool = serve(modules=["test", "fault"], workers=1)
    client = pool.connect()
    assert {client.error("fault.exit", n)["code"] for n in range(15)} == {"crashed"}
    assert not pool.pool()["fault"]


def test_inherited_children_are_reaped_and_not_mistaken_for_workers(serve, folder):
    script = 'for n in 0 1 3; do (until [ -e go ]; do sleep 0.05; done; exit $n) & done; exec "$@"'
    pool = serve(prefix=["sh", "-c", script, "-"], modules=["test", "fault"])
    workers = pool.worker_pids()
    strangers = [pid for pid in proc.children(pool.pid) if proc.title(pid).startswith("sh ")]
    assert len(strangers) == 3
    (folder / "go").touch()
    wait_until(lambda: not any(map(proc.state, strangers)), "the strangers to be reaped")
    assert pool.worker_pids() == workers
    assert pool.incidents() == []
    assert pool.connect().error("fault.exit")["code"] == "crashed"
    pool.wait_ready()


def test_as_pid_1_it_reaps_replaces_and_stops(serve, probe):
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("this user may not make a PID namespace")
    pool = serve(prefix=unshare, modules=probe.modules, timeout="500ms")
    assert pool.status()["pid"] == 1
    (init,) = proc.children(pool.pid)
    client = pool.connect()
    assert client.error("fault.orphan")["code"] == "wedged"
    assert client.error("fault.crash")["code"] == "crashed"
    pool.wait_ready()
    wait_until(lambda: len(proc.descendants(init)) == 6, "a router, two templates, three workers")
    os.kill(init, signal.SIGTERM)
    assert pool.wait_exit() == 0


def test_orders_to_a_dying_template_are_no_crash_loop(serve, probe):
    pool = serve(modules=probe.modules, workers=4, close_timeout="500ms")
    client = pool.connect()
    held = dict(probe.hold(client) for _ in range(4))
    (template,) = pool.template_pids()
    # Holds open the moment in which its link refuses requests and its death is not yet known.
    os.kill(template, signal.SIGSTOP)
    wait_until(lambda: proc.state(template) == "T", "the template to stop")
    with open(os.pidfd_open(template)) as pidfd:
        link_fd = ctypes.CDLL(None).syscall(PIDFD_GETFD, pidfd.fileno(), TEMPLATE_LINK_FD, 0)
    if link_fd < 0:
        pytest.skip("this machine does not lend a child's descriptors")
    with socket.socket(fileno=link_fd) as link:
        link.shutdown(socket.SHUT_RD)
    for pid in held.values():
        os.kill(pid, signal.SIGKILL)
    assert {answer.code for answer in client.gather(held)} == {"crashed"}
    assert client.call("test.ping") is True
    assert not pool.log_lines("crash loop")
