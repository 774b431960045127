"""Waiting for conditions, and judging deadlines on a busy machine."""

import time

from harness.build import SANITIZED

# Seconds to wait for something that ought to happen. Only a failing test waits this long.
PATIENCE = 40.0 if SANITIZED else 20.0
# Seconds by which a deadline may be missed, since tests share their cores.
SLACK = 4.0 if SANITIZED else 2.0


def wait_until(condition, what=None, timeout=PATIENCE):
    """Polls until `condition()` is true, and returns that value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s in vain for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def holds_for(seconds, condition, what=None):
    """Asserts that `condition()` stays true: the way to show that something does not happen."""
    deadline = time.monotonic() + seconds
    while True:
        last_look = time.monotonic() > deadline
        assert condition(), f"{what or condition} stopped being true"
        if last_look:
            return
        time.sleep(0.05)


class Stopwatch:
    """Start it before the action that starts the product's own clock."""

    def __init__(self):
        self._start = time.monotonic()

    @property
    def elapsed(self):
        return time.monotonic() - self._start

    def assert_within(self, limit):
        assert self.elapsed <= limit + SLACK, f"took {self.elapsed:.3f} s; the limit is {limit} s"

    def assert_at(self, limit):
        """The limit has passed, and no more than the slack since."""
        assert self.elapsed >= limit - 0.01, f"took {self.elapsed:.3f} s, short of {limit} s"
        self.assert_within(limit)
