"""A date of the server's own, through libfaketime. The machine's is never touched."""

import time
from pathlib import Path

import pytest

from harness.build import SANITIZED


class FakeDate:
    """Start a server with `env`."""

    def __init__(self, folder):
        if SANITIZED:
            pytest.skip("ASan must be the first library loaded")
        (library,) = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
        self._path = folder / "offset"
        self.set(0)
        self.env = {
            # libfaketime deadlocks in jemalloc's start-up, so glibc's allocator goes before that.
            "LD_PRELOAD": f"{library} libc_malloc_debug.so.0",
            "FAKETIME_TIMESTAMP_FILE": self._path,
            "FAKETIME_NO_CACHE": 1,
            "FAKETIME_DONT_FAKE_MONOTONIC": 1,
        }

    def set(self, offset):
        """To so many seconds from the true date."""
        self._offset = offset
        whole = self._path.with_suffix(".next")
        whole.write_text(f"{offset:+}")
        whole.replace(self._path)

    def now(self):
        return time.time() + self._offset
