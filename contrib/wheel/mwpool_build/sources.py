"""Copy the sources out of a tree that may also hold a build, and need not be a git checkout."""

from __future__ import annotations

import fnmatch
import shutil
from pathlib import Path

from .tools import ROOT

_FILES = ("CHANGELOG.md", "LICENSE", "Makefile.am", "README.md", "configure.ac", "pyproject.toml")
_FOLDERS = ("contrib", "docs", "include", "m4", "src", "stress", "tests", "workers")
_PRODUCTS = (".*", "*~", "*.l[ao]", "*.log", "*.trs", "__pycache__", "libtool.m4", "lt*.m4")


def _is_product(path: Path) -> bool:
    if any(fnmatch.fnmatch(path.name, pattern) for pattern in _PRODUCTS):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _products(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if _is_product(Path(folder, name))]


def copy(target: Path) -> Path:
    for name in _FOLDERS:
        shutil.copytree(ROOT / name, target / name, ignore=_products, copy_function=shutil.copy)
    for name in _FILES:
        shutil.copy(ROOT / name, target)
    return target
