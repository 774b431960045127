"""`python -m mwpool`, and how the package finds its program."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BUILD, MWPOOL, PATIENCE, run_cli
from harness.build import environment

PACKAGE = BUILD / "python/mwpool"
LOOK = """
import os, sys
def look():
    return [sys.prefix, [name for name in os.environ if "LAUNCHING" in name]]
"""


def output_of(*command, env):
    return subprocess.check_output(command, env=env, text=True, timeout=PATIENCE)


def test_python_becomes_the_server_and_is_its_default_interpreter(serve, folder, monkeypatch):
    for name in ("own", "active"):
        command = [sys.executable, "-m", "venv", "--without-pip", folder / name]
        subprocess.run(command, check=True, timeout=60)
    (folder / "tasks.py").write_text(LOOK)
    monkeypatch.setattr("harness.server.MWPOOL", "mwpool")
    pool = serve(
        *("--python", "tasks.py", "--workers", "1"),
        prefix=[folder / "own/bin/python", "-m"],
        env={"PYTHONPATH": PACKAGE.parent, "VIRTUAL_ENV": folder / "active"},
    )
    assert Path(f"/proc/{pool.pid}/exe").resolve() == MWPOOL
    assert pool.call("tasks.look") == [str(folder / "own"), []]


def test_the_program_inherits_nothing_from_pythons_start(folder):
    """With cat for the program, to show what it was given. Python sets LC_CTYPE where none is."""
    shutil.copytree(PACKAGE, folder / "mwpool", ignore=shutil.ignore_patterns("_server", "*.so"))
    (folder / "mwpool/_server/bin").mkdir(parents=True)
    (folder / "mwpool/_server/bin/mwpool").symlink_to(shutil.which("cat"))
    env = {"PYTHONPATH": str(folder), "PATH": os.defpath}

    def inherited(*command):
        status = output_of(*command, "/proc/self/status", env=env).splitlines()
        variables = output_of(*command, "/proc/self/environ", env=env).split("\0")
        return {*variables, *(line for line in status if line.startswith(("SigIgn", "SigBlk")))}

    ours = f"MWPOOL_LAUNCHING_PYTHON={sys.executable}"
    assert inherited(sys.executable, "-m", "mwpool") == {*inherited("cat"), ours}


def test_testing_prefers_the_packages_own_program_to_one_on_path(folder):
    (folder / "mwpool").symlink_to(shutil.which("false"))
    env = environment({"PYTHONPATH": PACKAGE.parent, "PATH": folder, "MWPOOL_PROGRAM": ""})
    code = "import mwpool.testing as t\nwith t.serve(workers=1) as p: print(p.call('test.ping'))"
    assert output_of(sys.executable, "-c", code, env=env) == "True\n"


def test_the_build_has_bytecode_for_the_whole_package():
    compiled = {path.parents[1] / path.name.partition(".")[0] for path in PACKAGE.rglob("*.pyc")}
    assert compiled >= {path.with_suffix("") for path in PACKAGE.rglob("*.py")}


def test_the_prefix_is_the_folder_above_the_programs():
    assert run_cli("--prefix").stdout == f"{BUILD.parent}\n"
