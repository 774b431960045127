"""Starts `mwpool web` as a user types it, with a home and temporary folders of the test's own."""

import http.client
import re
import socket
import sys
from pathlib import Path

from harness.build import MWPOOL
from harness.python import write_code
from harness.server import Server, run_cli
from harness.waiting import PATIENCE, wait_until

# Answers with the value of the Python expression in the header X-Ask.
MIRROR = """
import os, sys, time

def app(environ, start_response):
    start_response("200 OK", [])
    return [str(eval(environ.get("HTTP_X_ASK", "'hello'"))).encode()]
"""
ANNOUNCEMENT = re.compile(r"serving .* at (.*); watch it with: mwpool top --state-dir (.*)")


def ask(address, expression="'hello'", path="/", headers=None):
    """Asks MIRROR, at a port on loopback, a (host, port) or a socket's path."""
    host, port = address if isinstance(address, tuple) else ("127.0.0.1", address)
    client = http.client.HTTPConnection(host, port if isinstance(port, int) else 80, PATIENCE)
    try:
        if not isinstance(port, int):
            client.sock = socket.socket(socket.AF_UNIX)
            client.sock.settimeout(PATIENCE)
            client.sock.connect(str(address))
        client.request("GET", path, headers={"X-Ask": expression} | (headers or {}))
        response = client.getresponse()
        body = response.read().decode()
        return body if response.status == 200 else response.status
    finally:
        client.close()


class WebCommand:
    """The folder holds MIRROR as app.py."""

    def __init__(self, serve):
        self.serve = serve
        self.folder = serve.folder
        write_code(self.folder, MIRROR, "app.py")
        self.env = {
            "XDG_STATE_HOME": self.folder / "home",
            "TMPDIR": self.folder,
            "MWPOOL_LAUNCHING_PYTHON": sys.executable,
            "WEB_CONCURRENCY": 1,
        } | dict.fromkeys(("PORT", "GUNICORN_CMD_ARGS", "FORWARDED_ALLOW_IPS", "SCRIPT_NAME"), "")

    def launch(self, *args, env=None, prefix=(), command="web", **popen):
        """The Server, which may not be ready."""
        words = [str(word) for word in (*prefix, MWPOOL, command, *args)]
        log_path = self.folder / f"serve{len(self.serve.servers)}.log"
        popen = {"cwd": self.folder} | popen
        server = Server(words, None, log_path, self.env | (env or {}), **popen)
        self.serve.servers.append(server)
        return server

    def __call__(self, *args, log=None, **keywords):
        """The Server once it is ready, with the `urls` and the `state_dir` that it has logged."""
        server = self.launch(*args, **keywords)

        def announced():
            assert server.process.poll() is None, server.log
            return ANNOUNCEMENT.search(log.read_text() if log and log.exists() else server.log)

        found = wait_until(announced, "the site's address in the log")
        server.urls, server.state_dir = found[1].split(" and "), Path(found[2])
        server.control = f"unix:{server.state_dir}/control.sock"
        server.wait_ready()
        return server

    def on_port(self, *args, **keywords):
        """The same on a free port, which is its `port`."""
        port = self.serve.port()
        server = self(*args, "--bind", f"127.0.0.1:{port}", **keywords)
        server.port = port
        return server

    def run(self, *args, env=None, **keywords):
        """Any mwpool command, to its end."""
        return run_cli(*args, env=self.env | (env or {}), **{"cwd": self.folder} | keywords)

    def refusal(self, *args, **keywords):
        """What `mwpool web` says when it exits for bad usage."""
        done = self.run("web", "--check-config", *args, **keywords)
        assert done.returncode == 2, done.stderr
        return done.stderr
