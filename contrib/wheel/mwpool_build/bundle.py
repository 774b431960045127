"""Put the libraries that the server links into the wheel, with their licences."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from . import licences
from .tools import fail, run_module


def is_wanted() -> bool:
    """Only dpkg is asked for licences, so elsewhere the wheel is for this machine alone."""
    has_dpkg = shutil.which("dpkg-query") is not None
    choice = os.environ.get("MWPOOL_BUNDLE") or str(int(has_dpkg))
    if choice not in ("0", "1"):
        fail(f"MWPOOL_BUNDLE is 0 or 1, not {choice!r}.")
    if choice == "1" and not has_dpkg:
        fail("bundling needs dpkg, for the licences; `pip install .` works without.")
    return choice == "1"


def repair(contents: Path, build: Path, work: Path) -> Path:
    """Returns the folder of the repaired wheel's contents."""
    plain, repaired, unpacked = work / "plain", work / "repaired", work / "unpacked"
    plain.mkdir()
    run_module("wheel", "pack", "--dest-dir", plain, contents)
    run_module("auditwheel", "repair", "-z", "0", "--wheel-dir", repaired, *plain.iterdir())
    run_module("wheel", "unpack", "--dest", unpacked, *repaired.iterdir())
    [result] = unpacked.iterdir()
    [target] = result.glob("*.dist-info/licenses")
    licences.write(target, sorted((result / "mwpool.libs").iterdir()), build)
    return result
