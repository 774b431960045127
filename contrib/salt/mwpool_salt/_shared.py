"""What the master's processes share with the workers, which are not their forks.

It is all in files of one private folder, so a process that is killed leaves no lock held.
"""

from __future__ import annotations

import fcntl
import os
import pickle
import time
from dataclasses import dataclass
from pathlib import Path

from ._settings import Options, Plan

_LOCK_SECONDS = 60
_LOCK_POLL_SECONDS = 0.002


def _replace(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, and so needs no lock."""
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
    draft.replace(path)


class FileLock:
    """Stands in for a multiprocessing.Lock. The kernel releases it when its holder dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd = -1

    def acquire(self, timeout: float = _LOCK_SECONDS) -> bool:
        deadline = time.monotonic() + timeout
        fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            while not self._try(fd):
                if time.monotonic() > deadline:
                    return False
                time.sleep(_LOCK_POLL_SECONDS)
            self._fd = os.dup(fd)
            return True
        finally:
            os.close(fd)

    @staticmethod
    def _try(fd: int) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        fd, self._fd = self._fd, -1
        fcntl.flock(fd, fcntl.LOCK_UN)  # closing is not enough if a fork has a copy
        os.close(fd)

    def __enter__(self) -> None:
        if not self.acquire():
            raise TimeoutError(f"{self._path} has been locked for {_LOCK_SECONDS} s")

    def __exit__(self, *exception: object) -> None:
        self.release()


class Secret:
    """Stands in for the multiprocessing.Array that holds the AES key."""

    def __init__(self, private: Path) -> None:
        self._path = private / "aes"

    @property
    def value(self) -> bytes:
        return self._path.read_bytes()

    @value.setter
    def value(self, key: bytes) -> None:
        _replace(self._path, key)

    def get_lock(self) -> FileLock:
        return FileLock(self._path.with_suffix(".lock"))


def share_git_lock(private: Path) -> None:
    import salt.utils.gitfs

    salt.utils.gitfs.GitProvider._master_lock = FileLock(private / "git.lock")


@dataclass(frozen=True)
class Inheritance:
    """What a stock MWorker has from its fork, command-line options included."""

    plan: Plan
    opts: Options
    log_opts: Options
    user_keys: dict[str, str]

    def save(self) -> None:
        _replace(self.plan.private / "inheritance", pickle.dumps(self))

    @staticmethod
    def load(private: Path) -> Inheritance:
        loaded: Inheritance = pickle.loads((private / "inheritance").read_bytes())
        return loaded
