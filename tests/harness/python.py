"""Pools that serve Python code, in the interpreters that this machine has."""

import os
import shutil
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

from harness.build import ROOT


def write_code(folder, source, name="tasks.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source).lstrip("\n"))
    return path


def serve_python(serve, source, **settings):
    """Starts one worker on `source`, as the file tasks.py. Other keywords go to `serve`."""
    path = write_code(serve.folder, source)
    return serve(**{"python": str(path), "interpreter": sys.executable, "workers": 1} | settings)


def from_every_worker(pool, method, *args):
    """The result of `method` in each worker. Its handler must first call `_meet(count)`."""
    client, count = pool.connect(), len(pool.workers())
    for mark in pool.log_path.parent.glob("met-*"):
        mark.unlink()
    answers = client.gather([client.send(method, count, *args) for _ in range(count)])
    return [answer.unwrap() for answer in answers]


# Holds each worker until all of them have a request.
MEET = """
import glob, os, time

def _meet(count):
    open(f"met-{os.getpid()}", "w").close()
    while len(glob.glob("met-*")) < count:
        time.sleep(0.005)
"""


def with_meeting(source):
    return textwrap.dedent(source).lstrip("\n") + MEET


def line_of(folder, text):
    """The number of the line of tasks.py that holds `text`."""
    lines = (folder / "tasks.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@cache
def _runs(program):
    """Version managers put names on PATH that lead nowhere."""
    return subprocess.run([program, "-V"], capture_output=True, timeout=60).returncode == 0


def interpreters():
    """Ours, those in $MWPOOL_TEST_PYTHONS (a list like PATH), and python3.9 if it is on PATH."""
    named = [path for path in os.environ.get("MWPOOL_TEST_PYTHONS", "").split(os.pathsep) if path]
    oldest = shutil.which("python3.9")
    return [sys.executable, *named, *([oldest] if oldest and _runs(oldest) else [])]


@cache
def virtual_environment(name):
    """The folder of one that holds tests/environments/NAME.txt. It is made on first use."""
    command = [ROOT / "contrib/environment", name]
    return Path(subprocess.check_output(command, text=True, timeout=1200).strip())
