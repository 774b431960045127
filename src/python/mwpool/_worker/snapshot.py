"""Copy the Python source under the code's folders into memory, at a start or a reload."""

from __future__ import annotations

import itertools
import marshal
import mmap
import os
import time
from collections import deque
from typing import BinaryIO, NamedTuple

_BYTES_MAX = 256 << 20

# A folder that is no package holds code only sometimes, and may be a home folder or a store of a
# million images. Such folders are searched last, nearest first, and only so far.
_SEARCHED_BYTES_MAX = 64 << 20
_SEARCHED_ENTRIES_MAX = 100_000
_FOLDER_ENTRIES_MAX = 10_000

_RUNTIME_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INSTALLED = {"site-packages", "dist-packages"}
_NOT_SOURCE = {"__pycache__", "node_modules", *_INSTALLED}
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}

_TRAILER_BYTES = 8  # the last of the copy: where its index starts


class TooLarge(Exception):
    """The code's own packages are past the limit."""


class Index(NamedTuple):
    files: dict[str, tuple[int, int, int]]  # by path: offset, size and time of last change
    folders: dict[str, list[str]]  # those that were copied, with the names of what was in them
    skipped: set[str]  # folders that were past a limit
    real_paths: dict[str, str]  # the entries of sys.path that had links in them
    taken_ns: int
    directory: str  # the working directory then


class _Folder(NamedTuple):
    path: str
    searched: bool  # also below it, for code that is in no package
    essential: bool = True  # a root, or a package in an essential folder
    ancestors: tuple[tuple[int, int], ...] = ()  # their devices and inodes


def is_installed(path: str) -> bool:
    return not _INSTALLED.isdisjoint(path.split(os.sep)) or is_standard(path)


def is_module(path: str) -> bool:
    """No import can name such a file as page.html.py, which is a library's cache or a setting."""
    return os.path.basename(path).partition(".")[2] == "py"


def is_runtime(path: str) -> bool:
    return path.startswith(_RUNTIME_FOLDER)


def is_standard(path: str) -> bool:
    return f"{path}/".startswith(os.path.dirname(os.__file__) + "/")


def write(fd: int, roots: dict[str, bool], main: str | None, real_paths: dict[str, str]) -> None:
    """`roots` says for each folder whether to search it; `main` is a file of any name."""
    with open(fd, "wb", closefd=False) as out:
        copier = _Copier(out, Index({}, {}, set(), real_paths, time.time_ns(), os.getcwd()))
        copier.copy_trees([_Folder(path, searched) for path, searched in roots.items()])
        if main is not None:
            copier.copy_file(main)
        copier.finish()
    os.utime(fd, (0, 0))  # until the code has been loaded once


def amend(fd: int, index: Index, path: str) -> None:
    """Copy a file again, unless it cannot be read now."""
    with open(fd, "ab", closefd=False) as out:
        copier = _Copier(out, index)
        if copier.copy_file(path, again=True):
            copier.finish()


def extend(fd: int, index: Index, path: str) -> None:
    """Copy a module from outside the roots, with its package or else with its neighbours."""
    root = folder = os.path.dirname(path)
    while folder != os.sep and is_package(folder):
        root, folder = folder, os.path.dirname(folder)
    with open(fd, "ab", closefd=False) as out:
        copier = _Copier(out, index)
        copier.copy_trees([_Folder(root, searched=is_package(root))])
        copier.copy_file(path)
        copier.finish()


def read(fd: int) -> tuple[mmap.mmap, Index]:
    copy = mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
    start = int.from_bytes(copy[-_TRAILER_BYTES:], "big")
    return copy, Index(*marshal.loads(copy[start:]))


class _Copier:
    def __init__(self, out: BinaryIO, index: Index) -> None:
        self.index = index
        self._out = out
        self._queue: deque[_Folder] = deque()
        self._searched_entries = 0
        self._searched_bytes = 0

    def copy_trees(self, roots: list[_Folder]) -> None:
        self._queue.extend(roots)
        while self._queue:
            folder = self._queue.popleft()
            if folder.path not in self.index.folders:
                self._copy_folder(folder)

    def copy_file(self, path: str, again: bool = False) -> bool:
        """False if it cannot be read, which is for the import to report, if there is one."""
        if path in self.index.files and not again:
            return True
        try:
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
                source = file.read() if status.st_size <= self._room() else None
        except OSError:
            return False
        if source is None:
            raise TooLarge(
                f"the Python source passes {_BYTES_MAX >> 20}M at {path}, and a pool keeps a copy"
                " of it; move what the pool does not need out of the code's folder"
            )
        self.index.files[path] = (self._out.tell(), len(source), status.st_mtime_ns)
        self._out.write(source)
        return True

    def finish(self) -> None:
        start = self._out.tell().to_bytes(_TRAILER_BYTES, "big")
        self._out.write(marshal.dumps(tuple(self.index)) + start)

    def _room(self) -> int:
        return _BYTES_MAX - self._out.tell()

    def _copy_folder(self, folder: _Folder) -> None:
        try:
            status = os.stat(folder.path)
            identity = (status.st_dev, status.st_ino)
            entries = None if identity in folder.ancestors else self._list(folder, status.st_dev)
        except OSError:
            return
        if entries is None:
            return
        names = self.index.folders[folder.path] = []
        for entry in entries:
            if _is_source(entry) and self.copy_file(entry.path):
                names.append(entry.name)
            elif _may_hold_source(entry):
                names.append(entry.name)
                self._enqueue(entry.path, folder, (*folder.ancestors, identity))

    def _list(self, folder: _Folder, device: int) -> list[os.DirEntry[str]] | None:
        if folder.essential:
            return list(os.scandir(folder.path))
        entries = self._list_within_limits(folder, device)
        if entries is None:
            self.index.skipped.add(folder.path)
        elif not _ENVIRONMENT_MARKS.isdisjoint(entry.name for entry in entries):
            return None
        return entries

    def _list_within_limits(self, folder: _Folder, device: int) -> list[os.DirEntry[str]] | None:
        if self._searched_entries > _SEARCHED_ENTRIES_MAX or device != folder.ancestors[-1][0]:
            return None
        with os.scandir(folder.path) as listing:
            entries = list(itertools.islice(listing, _FOLDER_ENTRIES_MAX + 1))
        self._searched_entries += len(entries)
        size = sum(entry.stat().st_size for entry in entries if _is_source(entry))
        room = min(_SEARCHED_BYTES_MAX - self._searched_bytes, self._room())
        if len(entries) > _FOLDER_ENTRIES_MAX or size > room:
            return None
        self._searched_bytes += size
        return entries

    def _enqueue(self, path: str, parent: _Folder, ancestors: tuple[tuple[int, int], ...]) -> None:
        if is_package(path):
            self._queue.appendleft(_Folder(path, True, parent.essential, ancestors))
        elif parent.searched:
            self._queue.append(_Folder(path, True, False, ancestors))


def is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


def _is_source(entry: os.DirEntry[str]) -> bool:
    return is_module(entry.name) and os.path.isfile(entry)


def _may_hold_source(entry: os.DirEntry[str]) -> bool:
    """No package has a dot in its name; hidden folders, and those of interpreters, have."""
    if "." in entry.name or entry.name in _NOT_SOURCE:
        return False
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
