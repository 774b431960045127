"""Run the build's tools, and stop with the ways out if one fails."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[3]

_CLIENT_ALONE = """
The Python client alone needs nothing built. Install it with one of:
    pip install ./src/python
    pip install "git+URL#subdirectory=src/python"
"""
# A make that started us would pass on its variables, and a job server that pip has closed.
_UNWANTED = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")


def fail(why: str) -> NoReturn:
    sys.exit(f"\nCannot build mwpool's server: {why}\n{_CLIENT_ALONE}")


def run(*command: str | Path, cwd: Path | None = None) -> None:
    environment = {name: value for name, value in os.environ.items() if name not in _UNWANTED}
    if subprocess.run(command, cwd=cwd, env=environment, check=False).returncode != 0:
        fail(f"{Path(command[0]).name} failed, as it says above.")


def run_module(name: str, *arguments: str | Path) -> None:
    run(sys.executable, "-m", name, *arguments)
