"""Programs that use an executor, each run as a user would: a script in a process of its own.

    def test_a_sum(scripts):
        scripts.run('''
            with ProcessPoolExecutor(1) as pool:
                assert pool.submit(sum, [1, 2]).result() == 3
        ''')

A script begins with PRELUDE, and may import from `kit`, which is harness/kit.py.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from harness.build import BUILD, environment
from harness.python import interpreters, virtual_environment
from harness.waiting import PATIENCE

PRELUDE = "import os, sys, time, kit, mwpool; from mwpool import ProcessPoolExecutor\n"


class Scripts:
    def __init__(self, folder):
        self.folder = folder
        self._started = []
        shutil.copy(Path(__file__).with_name("kit.py"), folder)

    def write(self, source, name):
        path = self.folder / name
        path.write_text(textwrap.dedent(source))
        return path

    def _path_for(self, python):
        """Another Python has no packages, and borrows the newest of those that mwpool needs."""
        if python not in interpreters()[1:]:
            return BUILD / "python"
        borrowed = self.folder / "borrowed"
        if not borrowed.exists():
            borrowed.mkdir()
            for name in ("cloudpickle", "msgpack"):
                (package,) = virtual_environment("executors").glob(f"lib/*/site-packages/{name}")
                (borrowed / name).symlink_to(package)
        return f"{BUILD / 'python'}{os.pathsep}{borrowed}"

    def start(self, source, *, python=sys.executable, flags=(), env=None, prelude=PRELUDE, **popen):
        """In a session of its own, so that a signal to its group is as one from a terminal."""
        path = self.write(prelude + textwrap.dedent(source), f"script{len(self._started)}.py")
        own = {"PYTHONPATH": self._path_for(python), "KIT_PATIENCE": PATIENCE}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        script = subprocess.Popen(
            [python, *flags, path],
            cwd=self.folder,
            env=environment(own | (env or {})),
            text=True,
            start_new_session=True,
            **pipes | popen,
        )
        self._started.append(script)
        return script

    def run(self, source, *, stderr="", timeout=3 * PATIENCE, **keywords):
        """Its output. It must succeed, and write only `stderr` there, unless that is None."""
        script = self.start(source, **keywords)
        output, errors = script.communicate(timeout=timeout)
        assert script.returncode == 0, f"status {script.returncode}\n{output}\n{errors}"
        assert stderr is None or errors == stderr, errors
        return output

    def close(self):
        for script in self._started:
            if script.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(script.pid, signal.SIGKILL)
            with script:  # closes its pipes, and reaps it
                pass
