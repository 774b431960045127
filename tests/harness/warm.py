"""The setting for a pool of tests/workers/stdio/warm.py."""

import re
import sys

from harness.build import ROOT

PROGRAM = ROOT / "tests/workers/stdio/warm.py"
METHODS = re.findall(r"^def (\w+)", PROGRAM.read_text(), re.MULTILINE)


def warm(*mode):
    return {"command": [sys.executable, "-IS", str(PROGRAM), *mode], "methods": METHODS}
