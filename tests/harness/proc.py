"""Facts about processes, from /proc. A process may vanish at any moment."""

import ctypes
import os
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def read(pid, name):
    """The text of /proc/PID/NAME, or "" if the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _stat(pid):
    """The fields of stat from the state on."""
    return read(pid, "stat").rpartition(")")[2].split()


def _stat_number(pid, index):
    fields = _stat(pid)
    return int(fields[index]) if fields else None


def state(pid):
    """The kernel's letter, such as R, S, T or Z; None if there is no such process."""
    fields = _stat(pid)
    return fields[0] if fields else None


def alive(pid):
    return state(pid) not in (None, "Z", "X")


def parent(pid):
    return _stat_number(pid, 1)


def session(pid):
    return _stat_number(pid, 3)


def started(pid):
    """In clock ticks since the machine's boot."""
    return _stat_number(pid, 19)


def title(pid):
    return read(pid, "cmdline").replace("\0", " ").strip()


def cpu_seconds(pid):
    """From the clock that clock_getcpuclockid(3) names: /proc counts in steps of 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)


def status(pid):
    pairs = (line.partition(":") for line in read(pid, "status").splitlines())
    return {name: value.strip() for name, _, value in pairs}


def memory(pid, field="VmRSS"):
    """In bytes. VmHWM is the peak."""
    return int(status(pid)[field].split()[0]) * 1024


def descriptors(pid):
    return sorted(int(name) for name in os.listdir(f"/proc/{pid}/fd"))


def children(pid):
    """Zombies too."""
    try:
        tasks = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    return [int(child) for task in tasks for child in read(pid, f"task/{task}/children").split()]


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def adopt_orphans():
    """Whatever outlives a server becomes our child, so it is found however it detached."""
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")
