"""Remember the files that the import read or looked for, to tell later whether an import would
still find the same."""

from __future__ import annotations

import builtins
import contextlib
import fcntl
import io
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import snapshot
from .spies import spy

# The longest step of the clock that dates files. Two writes within one step may get the same date.
_TICK_NS = 10_000_000
_CODE = (".py", ".pyc", "__pycache__")  # which only a reload deploys
_KERNELS = ("/proc/", "/sys/")

_stat, _listdir = os.stat, os.listdir
_seen: dict[tuple[Callable[[str], object], str], object] = {}  # by the way of looking, and path


@contextlib.contextmanager
def watching() -> Iterator[None]:
    with contextlib.ExitStack() as spies:
        for owner, name, note in _SPIES:
            spies.enter_context(spy(owner, name, note))
        finder: Any = _SqliteFinder(spies)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path[:] = [each for each in sys.meta_path if each is not finder]
    _note_descriptors()


def exist() -> bool:
    return any(look is _listing or found != stat.S_IFDIR for (look, _), found in _seen.items())


def find_changed() -> str:
    return next((path for (look, path), found in _seen.items() if look(path) != found), "")


def _version(path: str) -> object:
    """Of anything but a file, only the kind: a folder's date changes with each file made in it."""
    try:
        status = _stat(path)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return stat.S_IFMT(status.st_mode)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _listing(path: str) -> object:
    try:
        return hash(frozenset(name for name in _listdir(path) if not name.endswith(_CODE)))
    except OSError:
        return None


def _note(look: Callable[[str], object], path: Any, creates: bool = False) -> None:
    """Before the code reads, so that no change can fall between the two."""
    path = os.path.abspath(os.fsdecode(path))
    if (look, path) in _seen or path.startswith(_KERNELS) or snapshot.is_installed(path):
        return
    found = look(path)
    if found is None and creates:
        return
    _seen[look, path] = found
    if isinstance(found, tuple) and 0 <= (age_ns := time.time_ns() - found[-1]) < _TICK_NS:
        time.sleep((_TICK_NS - age_ns) / 1e9)


def _on_open(file: Any, mode: str = "r", *args: Any, **keywords: Any) -> None:
    if "r" in mode or ("a" in mode and "+" in mode):
        _note(_version, file, creates="a" in mode)


def _on_os_open(path: Any, flags: int, *args: Any, dir_fd: Any = None, **keywords: Any) -> None:
    if dir_fd is None and not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        _note(_version, path, creates=bool(flags & os.O_CREAT))


def _on_stat(path: Any, *args: Any, dir_fd: Any = None, **keywords: Any) -> None:
    if dir_fd is None and not os.fsdecode(path).endswith(_CODE):
        _note(_version, path)


def _on_list(path: Any = None) -> None:
    _note(_listing, "." if path is None else path)


def _on_connect(database: Any, *args: Any, **keywords: Any) -> None:
    path = os.fsdecode(database)
    if path.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        path = unquote(urlsplit(path).path)
    if path not in ("", ":memory:"):
        _note(_version, path, creates=True)
        _note(_log_version, f"{path}-wal")


def _log_version(path: str) -> object:
    """SQLite makes an empty log for a reader, and removes it after the last."""
    found = _version(path)
    return found if isinstance(found, tuple) and found[1] > 0 else None


class _SqliteFinder:
    """Finds nothing, but learns that sqlite3, which opens its files in C, is about to be used."""

    def __init__(self, spies: contextlib.ExitStack) -> None:
        self._spies = spies

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "sqlite3.dbapi2":
            self._spies.enter_context(spy(__import__("_sqlite3"), "connect", _on_connect))

    def invalidate_caches(self) -> None:
        pass


def _note_descriptors() -> None:
    """Of what other C code has read, only what it keeps open can be known."""
    for fd in map(int, _listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # such as the listing's own
            status, path = _stat(fd), os.readlink(f"/proc/self/fd/{fd}")
            is_named_file = stat.S_ISREG(status.st_mode) and status.st_nlink > 0
            is_read = not fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_WRONLY
            if is_named_file and is_read and not path.endswith(("-shm", "-wal")):
                _note(_version, path)


_SPIES: list[tuple[object, str, Callable[..., None]]] = [
    (builtins, "open", _on_open),
    (io, "open", _on_open),
    (os, "open", _on_os_open),
    (os, "stat", _on_stat),
    (os, "lstat", _on_stat),
    (os, "access", _on_stat),
    (os, "listdir", _on_list),
    (os, "scandir", _on_list),
]
