"""For the scripts of harness/scripts.py, and their tasks: they meet by files in their folder."""

import contextlib
import os
import time

PATIENCE = float(os.environ["KIT_PATIENCE"])
FOLDER = os.path.dirname(os.path.abspath(__file__))
_PARCELS = ("/memfd:mwpool-pickle", "/memfd:mwpool-buffers")


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {condition}"
        time.sleep(0.003)
    return value


def mark(name):
    """Adds this process's id to the file."""
    with open(os.path.join(FOLDER, str(name)), "a") as file:
        file.write(f"{os.getpid()}\n")


def marks(name):
    """The ids of those who have marked it."""
    with contextlib.suppress(FileNotFoundError), open(os.path.join(FOLDER, str(name))) as file:
        return [int(line) for line in file]
    return []


def hold(name):
    """A task that marks NAME, and returns its process's id once NAME.go is marked."""
    mark(name)
    until(lambda: marks(f"{name}.go"))
    return os.getpid()


def held(pool, name):
    """The future of `hold`, once it is running."""
    future = pool.submit(hold, name)
    until(lambda: marks(name))
    return future


@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


def children(pid="self"):
    found = []
    for task in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{task}/children") as file:
            found += map(int, file.read().split())
    return found


def memory_files(pid="self"):
    """The size of each of an executor's parcels' files that a process has open, by its inode."""
    sizes = {}
    for name in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            path = f"/proc/{pid}/fd/{name}"
            if os.readlink(path).startswith(_PARCELS):
                status = os.stat(path)
                sizes[status.st_ino] = status.st_size
    return sizes


def mappings(pid="self"):
    """The addresses of each such file that it has mapped, and the file's inode."""
    with open(f"/proc/{pid}/maps") as file:
        rows = [line.split() for line in file if any(name in line for name in _PARCELS)]
    return {range(*(int(end, 16) for end in row[0].split("-"))): int(row[4]) for row in rows}


def file_under(array):
    """The inode of the memory file that a numpy array lies in, or None."""
    return next((inode for span, inode in mappings().items() if array.ctypes.data in span), None)


def peak_bytes():
    """The most memory that this process has had since the last call. Files count once mapped."""
    with open("/proc/self/status") as file:
        peak = next(int(line.split()[1]) << 10 for line in file if line.startswith("VmHWM"))
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    return peak
