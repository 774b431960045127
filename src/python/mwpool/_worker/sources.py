"""Import from the generation's copy of the source, whatever is on disk by now."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import linecache
import mmap
import os
import pkgutil
import re
import sys
import time
from collections.abc import Iterator
from importlib import machinery
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from . import snapshot

# Names the copy, for the interpreters that multiprocessing starts.
_VARIABLE = "MWPOOL_SOURCE"
_CLOCK_OF_FILES = 5  # CLOCK_REALTIME_COARSE
_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)

_fd: int
_copy: mmap.mmap
_index: snapshot.Index
_is_first_boot = False
_unseen_ns = range(0)  # a new file from these times is not there for an import

_modules_of = vars(pkgutil)["iter_importer_modules"]
_data_on_disk = SourceFileLoader.get_data
_code_on_disk = SourceFileLoader.get_code
_write_bytecode = SourceFileLoader.set_data


def attach(fd: int) -> None:
    global _fd, _copy, _index
    _fd = fd
    _copy, _index = snapshot.read(fd)
    sys.path[:] = [_index.real_paths.get(entry, entry) for entry in sys.path]
    sys.path_hooks.insert(0, _Finder)
    sys.path_importer_cache.clear()
    _modules_of.register(_Finder, _list_modules)
    # On the class, to reach the loaders that editable installs and import hooks make themselves.
    for name, function in (("get_data", _data), ("get_code", _code), ("set_data", _cache)):
        setattr(SourceFileLoader, name, function)
    publish()


def publish() -> None:
    os.environ[_VARIABLE] = f"/proc/{os.getpid()}/fd/{_fd}"


def attach_to_parents() -> None:
    with contextlib.suppress(KeyError, OSError):  # then it is a program like any other
        attach(os.open(os.environ[_VARIABLE], os.O_RDONLY))


def directory() -> str:
    return _index.directory


def has(path: str) -> bool:
    return path in _index.files


def mention(pattern: bytes) -> bool:
    return re.search(pattern, _copy) is not None


@contextlib.contextmanager
def booting() -> Iterator[None]:
    """The first boot, which runs alone, settles what the code is: it may write a module and then
    import it, and the copy follows. The others find what it found, and what they write anew."""
    global _is_first_boot, _unseen_ns
    _catch_up()
    settled_ns = os.fstat(_fd).st_mtime_ns
    _is_first_boot = settled_ns == 0
    if not _is_first_boot:
        _unseen_ns = range(settled_ns + 1, time.clock_gettime_ns(_CLOCK_OF_FILES))
    try:
        yield
    finally:
        if _is_first_boot:
            os.utime(_fd)
        _is_first_boot, _unseen_ns = False, range(0)


def _catch_up() -> None:
    """With what the first boot has added to the copy."""
    global _copy, _index
    if os.fstat(_fd).st_size != len(_copy):
        _copy, _index = snapshot.read(_fd)


class _Finder(FileFinder):
    def __init__(self, entry: str) -> None:
        folder = os.path.abspath(entry)
        if folder not in _index.folders:
            raise ImportError("this folder is left to the next hook", path=entry)
        super().__init__(folder, *_LOADERS)

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        found = super().find_spec(fullname, target)
        if found and isinstance(found.loader, machinery.ExtensionFileLoader):
            return found
        base = os.path.join(self.path, fullname.rpartition(".")[2])
        for path in (f"{base}/__init__.py", f"{base}.py"):
            if path in _index.files:
                return importlib.util.spec_from_file_location(fullname, path)
        if found and not (found.origin and os.stat(found.origin).st_ctime_ns in _unseen_ns):
            return found
        if base not in _index.folders:
            return None
        portion = ModuleSpec(fullname, None)  # of a namespace package
        portion.submodule_search_locations = [base]
        return portion


def _list_modules(finder: _Finder, prefix: str = "") -> Iterator[tuple[str, bool]]:
    """For code that discovers its plugins: all that an import would find."""
    on_disk = _modules_of(FileFinder(finder.path))
    names = {name for name, _ in on_disk}
    names.update(name.removesuffix(".py") for name in _index.folders[finder.path])
    for name in sorted(names - {"__init__"}):
        spec = None if "." in name else finder.find_spec(name)
        if spec and spec.loader:
            yield prefix + name, spec.submodule_search_locations is not None


def _kept(path: str) -> tuple[int, int, int] | None:
    path = os.path.abspath(path)
    if _is_first_boot:
        if path in _index.files and not _is_unchanged(path):
            snapshot.amend(_fd, _index, path)
        elif path not in _index.files and _is_deployed(path):
            snapshot.extend(_fd, _index, path)
        _catch_up()
    return _index.files.get(path)


def _is_deployed(path: str) -> bool:
    """The user's own module, reached by an import hook or by a path that the code has added."""
    if not snapshot.is_module(path) or snapshot.is_installed(path) or snapshot.is_runtime(path):
        return False
    try:
        return os.stat(path).st_ctime_ns < _index.taken_ns
    except OSError:
        return False


def _is_unchanged(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return (status.st_size, status.st_mtime_ns) == _index.files[path][1:]


def _data(loader: SourceFileLoader, path: str) -> bytes:
    kept = _kept(path)
    return _copy[kept[0] : kept[0] + kept[1]] if kept else _data_on_disk(loader, path)


def _code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
    path = loader.get_filename(fullname)
    kept = _kept(path)
    if kept is None:
        _refuse_if_changed(path)
        return _code_on_disk(loader, fullname)
    offset, size, changed_ns = kept
    source = _copy[offset : offset + size]
    if b"\0" in source:
        why = "it has NUL bytes, as UTF-16 has; Python reads source that is saved as UTF-8"
        raise SyntaxError(f"cannot import {path}: {why}")
    if b"cache" in source and b"jit" in source and not _is_unchanged(os.path.abspath(path)):
        _set_numbas_cache_aside()
    if _has_own_bytecode(os.path.abspath(path), changed_ns):
        code = _code_on_disk(loader, fullname)
    else:
        code = loader.source_to_code(source, path)
    # For tracebacks and `inspect`. With no time, the entry is never checked against the disk.
    lines = [f"{line}\n" for line in _lines_of(source)]
    linecache.cache[path] = (len(source), None, lines, path)
    return code


@functools.cache
def _set_numbas_cache_aside() -> object:
    """It files machine code under the date of the source on disk. So the next generation would
    take what was compiled from this one's source for its own."""
    import tempfile

    folder = tempfile.TemporaryDirectory(prefix="numba-")
    os.environ["NUMBA_CACHE_DIR"] = folder.name
    if config := sys.modules.get("numba.core.config"):
        config.reload_config()
    return folder  # which the cache holds until the exit


def _lines_of(source: bytes) -> list[str]:
    """Split as bytes, since a string also splits at form feeds and their like."""
    return importlib.util.decode_source(b"\n".join(source.splitlines())).split("\n")


def _has_own_bytecode(path: str, changed_ns: int) -> bool:
    """Python matches bytecode by size and whole seconds, which could hide an edit."""
    try:
        compiled_ns = os.stat(importlib.util.cache_from_source(path)).st_mtime_ns
    except OSError:
        return False
    return compiled_ns > changed_ns and _is_unchanged(path)


def _refuse_if_changed(path: str) -> None:
    """A file that was left out of the copy for its folder's size must not deploy itself either."""
    if not _index.skipped or _is_first_boot or snapshot.is_installed(path):
        return
    folder = os.path.dirname(os.path.abspath(path))
    while folder not in _index.skipped and folder != os.sep:
        folder = os.path.dirname(folder)
    if folder in _index.skipped and os.stat(path).st_ctime_ns > _index.taken_ns:
        raise ImportError(
            f"{path} has changed since the pool's code was loaded, and the pool has no copy of it,"
            f" because {folder} is too large or on another file system; reload the pool"
        )


def _cache(loader: SourceFileLoader, path: str, data: bytes, **options: Any) -> None:
    """Only for installed packages, which each worker would otherwise compile again."""
    if snapshot.is_installed(path):
        _write_bytecode(loader, path, data, **options)
