"""A limit on the size of files, which holds for shared memory too, kills none of our processes."""

import resource
import signal

from harness import proc
from harness.jobs import STORE

LIMIT = 32 << 20


def limit_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (LIMIT, LIMIT))


def ignores_the_signal(pid):
    return bool(int(proc.status(pid)["SigIgn"], 16) >> (signal.SIGXFSZ - 1) & 1)


def test_a_message_past_the_limit_is_answered_and_costs_no_process(serve, probe):
    pool = serve(modules=probe.modules, popen={"preexec_fn": limit_files})
    client = pool.connect()
    error = client.error("test.echo", bytes(LIMIT + 1))
    assert (error["code"], error["started"]) == ("overloaded", False)
    assert "File too large" in error["message"]
    error = client.error("probe.bytes", LIMIT + 1)
    assert error["code"] != "crashed" and error["started"]
    assert len(client.call("probe.bytes", LIMIT // 4)) == LIMIT // 4
    assert pool.incidents() == []


def test_our_processes_ignore_the_signal_and_users_code_and_commands_do_not(gateway):
    grow = f"dd if=/dev/zero of=grown bs=1 count=1 seek={LIMIT}"
    pool = gateway(modules=["test"], exec={"grow": grow}, popen={"preexec_fn": limit_files}).pool
    users = {*pool.worker_pids(), *pool.template_pids()}
    ours = {pool.pid, *proc.children(pool.pid)} - users
    assert ours > {pool.router_pid(), *pool.worker_pids(STORE)}
    assert [proc.title(pid) for pid in ours if not ignores_the_signal(pid)] == []
    assert not any(map(ignores_the_signal, users))
    assert "SIGXFSZ" in pool.connect().error("grow")["message"]
