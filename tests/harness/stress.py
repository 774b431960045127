"""Runs mwpool-stress."""

import json
import subprocess

from harness.build import BUILD, SANITIZER_REPORT, environment

STRESS = BUILD / "mwpool-stress"


def run_stress(folder, *args, env=None):
    """Runs it to its end, with its private pool under `folder`."""
    done = subprocess.run(
        [STRESS, *map(str, args)],
        env=environment({"TMPDIR": folder} | (env or {})),
        capture_output=True,
        text=True,
        timeout=170,
    )
    assert not SANITIZER_REPORT.search(done.stderr), done.stderr
    return done


def stress_figures(folder, *args, status=0, env=None):
    """The figures of a run that must end with `status`."""
    done = run_stress(folder, "--json", *args, env=env)
    assert done.stdout, done.stderr
    figures = json.loads(done.stdout)
    assert done.returncode == status, (figures["violations"], done.stderr)
    return figures
