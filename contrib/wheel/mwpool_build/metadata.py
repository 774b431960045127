"""Describe the distribution, from pyproject.toml and the version in configure.ac."""

from __future__ import annotations

import re
import shutil
import sysconfig
from pathlib import Path
from typing import Any

from .tools import ROOT


def _project() -> Any:
    import pyproject_metadata
    import tomli

    found = re.search(r"AC_INIT\(\[mwpool\], \[(.+?)\]", (ROOT / "configure.ac").read_text("utf-8"))
    assert found
    tables = tomli.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    tables["project"].update(version=found[1], dynamic=[])
    return pyproject_metadata.StandardMetadata.from_pyproject(tables, ROOT)


def stem() -> str:
    return f"mwpool-{_project().version}"


def core() -> bytes:
    return bytes(_project().as_rfc822())


def write_dist_info(parent: Path) -> Path:
    folder = parent / f"{stem()}.dist-info"
    platform = re.sub(r"[-.]", "_", sysconfig.get_platform())
    scripts = "".join(f"{name} = {target}\n" for name, target in _project().scripts.items())
    (folder / "licenses").mkdir(parents=True)
    shutil.copy(ROOT / "LICENSE", folder / "licenses")
    (folder / "METADATA").write_bytes(core())
    (folder / "entry_points.txt").write_text(f"[console_scripts]\n{scripts}")
    (folder / "WHEEL").write_text(
        "Wheel-Version: 1.0\nGenerator: mwpool_build\nRoot-Is-Purelib: false\n"
        f"Tag: cp39-abi3-{platform}\n"
    )
    return folder
