"""Our own two NATS clients, behind one face, for tests that hold for both."""

import json
import sys

import pytest

from harness.build import ROOT
from harness.nats import import_from_environment
from harness.server import run_cli
from harness.waiting import PATIENCE

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool


def python_client(endpoint, **options):
    import_from_environment("nats")
    return mwpool.Client(endpoint, **options)


def refusal(work, *args):
    """The code and `started` of the error that it must raise."""
    try:
        result = work(*args)
    except mwpool.Error as error:
        return error.code, error.started
    raise AssertionError(f"it succeeded: {result!r:.200}")


def _from_command(endpoint, method, *args, timeout=PATIENCE):
    options = ("--json", "--connect", endpoint, "--timeout", f"{timeout}s")
    done = run_cli("call", method, *map(json.dumps, args), *options, timeout=timeout + PATIENCE)
    assert done.stdout, done.stderr
    reply = json.loads(done.stdout)
    return (reply["error"]["code"], reply["error"]["started"]) if done.returncode else reply


def _from_python(endpoint, method, *args, timeout=PATIENCE):
    with python_client(endpoint, timeout=timeout) as client:
        try:
            return client.call(method, *args)
        except mwpool.Error as error:
            return error.code, error.started


# Each `call` makes one call, and returns its result, or its error's code and `started`.
each_caller = pytest.mark.parametrize(
    "call", [_from_command, _from_python], ids=["command", "python"]
)
