"""For tests that run the server as a system service would."""

import os
import shutil
import subprocess

import pytest

from harness.build import BUILD


def copy_tree(folder):
    """A copy of the programs, the modules and the Python runtime that any user may run."""
    tree = folder / "tree"
    for part in ("modules/.libs", "python"):
        shutil.copytree(BUILD / part, tree / part, symlinks=True)
    for name in ("mwpool", "mwpool-template", "libbase.la"):
        shutil.copy(BUILD / name, tree)
    folder.chmod(0o755)
    return tree


def require_mount_namespace():
    trial = subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False)
    if os.geteuid() != 0 or trial.returncode != 0:
        pytest.skip("needs root and a private mount namespace")
