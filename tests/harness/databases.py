"""Real PostgreSQL and Redis servers, on loopback, for as long as a block lasts."""

import contextlib
import signal
import subprocess
from pathlib import Path

from harness import confine
from harness.server import background
from harness.waiting import PATIENCE, wait_until


@contextlib.contextmanager
def _running(command, probe, stop_signal, **popen):
    with background([str(word) for word in command], **popen) as server:
        try:
            wait_until(
                lambda: not subprocess.run(probe, capture_output=True).returncode, command[0]
            )
            yield
        finally:
            server.send_signal(stop_signal)
            server.wait(PATIENCE)


@contextlib.contextmanager
def postgresql(folder, port):
    """Yields the URL of an empty database."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    (data := folder / "postgresql").mkdir()
    folder.chmod(0o755)
    as_user = confine.unprivileged(data) | {"cwd": data}  # it refuses to run as root
    initdb = [programs / "initdb", "--no-sync", "--auth=trust", "--username=test", data]
    subprocess.run(initdb, check=True, capture_output=True, timeout=120, **as_user)
    command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", "-F"]
    probe = [programs / "pg_isready", "-h", "127.0.0.1", "-p", str(port), "-U", "test"]
    with _running(command, probe, signal.SIGINT, **as_user):
        yield f"postgresql://test@127.0.0.1:{port}/postgres"


@contextlib.contextmanager
def redis(folder, port):
    command = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with _running(command, ["redis-cli", "-p", str(port), "ping"], signal.SIGTERM, cwd=folder):
        yield f"redis://127.0.0.1:{port}"
