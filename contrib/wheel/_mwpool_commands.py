"""The commands that mwpool's wheel installs. Each becomes the real program.

This is outside the package, so as not to pay for its import, nor to get another from the path.
"""

import os
from importlib.machinery import SourceFileLoader


def _become(name: str) -> None:
    path = os.path.join(os.path.dirname(__file__), "mwpool", "_program.py")
    program = type(os)("_mwpool_program")
    program.__file__ = path
    SourceFileLoader(program.__name__, path).exec_module(program)
    program.become(name)


def mwpool() -> None:
    _become("mwpool")


def mwpool_stress() -> None:
    _become("mwpool-stress")
