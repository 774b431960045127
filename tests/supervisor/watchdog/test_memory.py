"""What the server does to keep from running out of memory."""

import os
import signal

import pytest
from harness import holds_for, proc, wait_until
from harness.owner import Owner
from harness.python import serve_python
from harness.system import require_mount_namespace

MIB = 1 << 20

LEAKS = """
    import os, time
    model, leaked = b"x" * (%d << 20), []
    def leak(mib):
        leaked.append(b"x" * (mib << 20))
        return os.getpid()
    def hold():
        while os.path.exists("gate"):
            time.sleep(0.005)
        return os.getpid()
    """

MAPS = """
    import mmap, os, time
    kept = []
    def map_memfd(flag, writes):
        fd = os.memfd_create("argument")
        for _ in range(64):
            os.write(fd, bytes(1 << 20))
        kept.append(pages := mmap.mmap(fd, 0, getattr(mmap, flag)))
        pages.find(b"x")
        if writes:
            pages[:: mmap.PAGESIZE] = b"x" * (len(pages) // mmap.PAGESIZE)
            time.sleep(60)
        return os.getpid()
    """

# In a mount namespace of its own, the server reads its limits from files that the test writes.
WITH_LIMITS = """
mount --bind "$0/cgroup" /sys/fs/cgroup && mount --bind "$0/meminfo" /proc/meminfo && exec "$@"
"""


class Limits:
    """1000M of memory, as the machine or a cgroup of either version tells of it."""

    def __init__(self, folder, kind):
        self._folder, self._kind = folder, kind
        (folder / "cgroup/memory").mkdir(parents=True)
        self._write("meminfo", "MemTotal: 99000000 kB\nMemAvailable: 98000000 kB")
        self.use(100)
        self.prefix = ["unshare", "--mount", "sh", "-c", WITH_LIMITS, folder]

    def use(self, mib, cache=0):
        used, cache = (mib + cache) * MIB, cache * MIB
        if self._kind == "machine":
            free = (1000 - mib) * 1024
            self._write("meminfo", f"MemTotal: 1024000 kB\nMemFree: 0 kB\nMemAvailable: {free} kB")
        elif self._kind == "v2":
            self._write("cgroup/memory.max", 1000 * MIB)
            self._write("cgroup/memory.stat", f"anon 1\nactive_file 0\ninactive_file {cache}")
            self._write("cgroup/memory.current", used)
        else:
            self._write("cgroup/memory/memory.limit_in_bytes", 1000 * MIB)
            self._write("cgroup/memory/memory.stat", f"rss 1\ntotal_active_file {cache}")
            self._write("cgroup/memory/memory.usage_in_bytes", used)

    def _write(self, name, text):
        """In place and at one length, so that the server never sees half of it."""
        fd = os.open(self._folder / name, os.O_WRONLY | os.O_CREAT)
        os.write(fd, f"{text}\n".ljust(100).encode())
        os.close(fd)


@pytest.fixture(params=["machine", "v2", "v1"])
def limits(request, folder):
    require_mount_namespace()
    group = {"v2": "0::", "v1": ":memory:"}.get(request.param, "")
    if group not in proc.read("self", "cgroup"):
        pytest.skip(f"this machine has no cgroup {request.param}")
    return Limits(folder, request.param)


def test_the_oom_killer_prefers_a_worker(serve):
    pool = serve_python(serve, LEAKS % 0)

    def score(pid):
        return int(proc.read(pid, "oom_score_adj"))

    others = [pool.router_pid(), *pool.template_pids(), *pool.worker_pids("mwpool.store")]
    assert {score(pid) for pid in others} == {score(pool.pid)}
    workers = [*pool.worker_pids(), pool.wait_spare()]
    assert {score(pid) for pid in workers} == {min(score(pool.pid) + 500, 1000)}


@pytest.mark.parametrize("setting", ["max_memory", "kill_memory"])
def test_the_limits_do_not_count_what_loading_took(serve, setting):
    pool = serve_python(serve, LEAKS % 100, spares=0, **{setting: "50M"})
    worker = pool.call("tasks.leak", 20)
    holds_for(1.5, lambda: pool.call("tasks.leak", 0) == worker)
    pool.connect().ask("tasks.leak", 60)
    pool.wait_log(worker, setting)


def test_in_a_shortage_a_grown_worker_goes_before_its_replacement_starts(serve, limits):
    pool = serve_python(serve, LEAKS % 0, prefix=limits.prefix)
    client = pool.connect()
    pool.wait_spare()
    worker = client.call("tasks.leak", 100)
    limits.use(500, cache=490)
    holds_for(1.2, lambda: not pool.incidents())
    (serve.folder / "gate").touch()
    held = client.send("tasks.hold")
    pool.wait_busy("tasks.hold")
    limits.use(950)
    (incident,) = pool.wait_incidents()
    assert (incident["pid"], incident["diagnosis"]) == (worker, "out_of_memory")
    assert "was retired, because memory is nearly out (50M left of 1000M)" in incident["account"]
    waiting = client.send("tasks.leak", 0)
    holds_for(0.3, lambda: pool.worker_pids() == {worker})
    (serve.folder / "gate").unlink()
    assert client.answer(held).unwrap() == worker
    assert client.answer(waiting).unwrap() != worker
    assert not proc.alive(worker)
    holds_for(0.3, lambda: not pool.spare_pids())
    limits.use(100)
    pool.wait_spare()


def test_an_executors_task_gives_its_stack_in_a_shortage_and_goes_on(serve, probe, limits):
    with Owner(prefix=limits.prefix, cwd=serve.folder) as owner:
        worker = owner.call("fault.leak", 100 * MIB)
        held, _ = probe.hold(owner)
        limits.use(950)
        wait_until(lambda: owner.call("pool.incidents"))
        probe.release()
        assert owner.answer(held).unwrap() == worker

        limits.use(100)  # or the stack might be taken of this task
        assert owner.call("fault.leak", 30 * MIB) == worker
        blocked, behind = owner.send("fault.block"), owner.send("test.pid")
        limits.use(950)
        wait_until(lambda: len(owner.call("pool.incidents")) == 2)
        os.kill(worker, signal.SIGKILL)  # as the kernel would
        error = owner.answer(blocked).error
        assert error["code"] == "crashed"
        assert "SIGKILL after memory had nearly run out" in error["message"]
        assert "fault_block" in owner.incident(error)["stack"]
        assert owner.answer(behind).unwrap() != worker


def test_kill_memory_counts_what_is_written_to_a_mapping_and_not_what_is_read(serve):
    pool = serve_python(serve, MAPS, spares=0, kill_memory="40M")
    worker = pool.call("tasks.map_memfd", "MAP_PRIVATE", False)
    holds_for(1.5, lambda: pool.worker_pids() == {worker})
    for flag in ("MAP_PRIVATE", "MAP_SHARED"):
        error = pool.connect().error("tasks.map_memfd", flag, True)
        assert "past the kill_memory of 40M" in error["message"]


def test_a_shortage_that_no_worker_has_made_costs_none(serve, limits):
    pool = serve_python(serve, LEAKS % 200, prefix=limits.prefix, spares=0)
    worker = pool.call("tasks.leak", 40)
    limits.use(990)
    holds_for(1.5, lambda: pool.worker_pids() == {worker})
    assert pool.incidents() == []
    pool.call("tasks.leak", 100)
    wait_until(lambda: not proc.alive(worker), "the worker to go once it has grown")
