"""What the scenario and interop tests share: a real server, plain clients, and waiting.

    def test_a_crash_is_answered(serve):
        pool = serve(modules=["test", "fault"], workers=1)
        error = pool.connect().error("fault.crash")
        assert error["code"] == "crashed"

The fixtures are in tests/conftest.py; `Launcher.__call__` lists the ways to start a server.
"""

from harness import proc
from harness.build import BUILD, MWPOOL, ROOT, SANITIZED, compile_module, find_module
from harness.clients import Answer, Client, StreamClient, ZmqClient, pack
from harness.server import Launcher, Server, background, run_cli
from harness.waiting import PATIENCE, SLACK, Stopwatch, holds_for, wait_until

__all__ = [
    "BUILD",
    "MWPOOL",
    "PATIENCE",
    "ROOT",
    "SANITIZED",
    "SLACK",
    "Answer",
    "Client",
    "Launcher",
    "Server",
    "Stopwatch",
    "StreamClient",
    "ZmqClient",
    "background",
    "compile_module",
    "find_module",
    "holds_for",
    "pack",
    "proc",
    "run_cli",
    "wait_until",
]
