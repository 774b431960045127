"""For the scripts of harness/scripts.py, and their tasks: they meet by files in their folder."""

import contextlib
import os
import time

PATIENCE = float(os.environ["KIT_PATIENCE"])
FOLDER = os.path.dirname(os.path.abspath(__file__))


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
