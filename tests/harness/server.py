"""Starts real servers, and checks that they leave nothing behind."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import proc
from harness.build import MWPOOL, SANITIZER_REPORT, environment
from harness.clients import StreamClient, connect
from harness.waiting import PATIENCE, SLACK, wait_until

SERVER_SETTINGS = {
    "access_log",
    "jobs",
    "listen",
    "log_format",
    "log_level",
    "max_message",
    "pools",
    "router_memory",
    "router_timeout",
    "send_timeout",
    "shutdown_timeout",
    "user",
}


def run_cli(*args, env=None, text=True, timeout=PATIENCE, **keywords):
    """Runs `mwpool ARGS` to its end. Other keywords, such as input, go to subprocess.run."""
    done = subprocess.run(
        [MWPOOL, *map(str, args)],
        env=environment(env),
        capture_output=True,
        text=text,
        timeout=timeout,
        check=False,
        **keywords,
    )
    complaints = done.stderr if text else done.stderr.decode(errors="replace")
    assert not SANITIZER_REPORT.search(complaints), complaints
    return done


@contextlib.contextmanager
def background(command, env=None, **popen):
    """Runs a command until the block ends. Leaving a bare Popen would wait for it without limit."""
    with subprocess.Popen(command, env=environment(env), **popen) as process:
        try:
            yield process
        finally:
            process.kill()


class Server:
    """One `mwpool serve`. Set `router_may_restart` if the test costs it a router."""

    def __init__(self, command, state_dir, log_path, env, **popen):
        self.state_dir = state_dir
        self.control = f"unix:{state_dir}/control.sock"
        self.config_path = None
        self.log_path = log_path
        self.router_may_restart = False
        self.killed = False
        self._first_router = None
        self._clients = []
        with log_path.open("ab") as log:
            usual = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            usual["start_new_session"] = True
            self.process = subprocess.Popen(command, env=environment(env), **(usual | popen))
        self.pid = self.process.pid

    def connect(self, endpoint=None, **options):
        """A client, of the control socket by default. It is closed when the test ends."""
        client = connect(endpoint or self.control, **options)
        self._clients.append(client)
        return client

    def call(self, method, *args, **keywords):
        """The result of one call on a connection of its own."""
        with StreamClient(self.control) as client:
            return client.call(method, *args, **keywords)

    def cli(self, *args, env=None, **keywords):
        """Runs a client command against this server."""
        return run_cli(*args, env={"MWPOOL_STATE_DIR": self.state_dir} | (env or {}), **keywords)

    def reconfigure(self, **settings):
        """Changes these top-level settings in the file, for a reload to find."""
        config = json.loads(self.config_path.read_text())
        self.config_path.write_text(json.dumps(config | settings))

    def reload(self, **settings):
        """The names of those that need a restart."""
        self.reconfigure(**settings)
        return self.call("pool.reload")["needs_restart"]

    def status(self):
        return self.call("pool.status")

    def pool(self, name="default"):
        return next(pool for pool in self.status()["pools"] if pool["name"] == name)

    def workers(self, pool="default", state=None):
        return [each for each in self.pool(pool)["workers"] if state in (None, each["state"])]

    def worker_pids(self, pool="default", state=None):
        return {worker["pid"] for worker in self.workers(pool, state)}

    def spare_pids(self, pool="default"):
        return {spare["pid"] for spare in self.pool(pool)["spares"]}

    def wait_spare(self, without=()):
        """The pid of a spare that has loaded the code."""
        return wait_until(lambda: self.spare_pids() - set(without), "a spare").pop()

    def router_pid(self):
        return self.status()["router_pid"]

    def template_pids(self):
        """Those of users' pools, not the services'."""
        titles = {pid: proc.title(pid) for pid in proc.children(self.pid)}
        templates = [pid for pid, title in titles.items() if "template" in title]
        return [pid for pid in templates if "template mwpool." not in titles[pid]]

    def incidents(self):
        return self.call("pool.incidents")

    def wait_incidents(self, count=1):
        """All the incidents, once there are at least so many."""
        wait_until(lambda: len(self.incidents()) >= count, f"{count} incidents")
        return self.incidents()

    def wait_busy(self, method, count=1, pool="default"):
        """The pids of the workers that are running `method`, once there are so many."""

        def running():
            pids = [each["pid"] for each in self.workers(pool, "busy") if each["method"] == method]
            return pids if len(pids) >= count else None

        return wait_until(running, f"{count} workers to run {method}")

    def wait_ready(self, without=()):
        """Waits until every pool has its workers, none of them with a pid in `without`."""

        def whole(pool):
            ready = [each for each in pool["workers"] if each["state"] in ("idle", "busy")]
            fresh = not any(each["pid"] in without for each in pool["workers"])
            return fresh and len(ready) >= pool["min_workers"]

        def serving():
            assert self.process.poll() is None, f"serve exited with {self.process.returncode}"
            status = self.try_status()
            if status and status["state"] == "serving" and all(map(whole, status["pools"])):
                return status
            return None

        status = wait_until(serving, "the server to be ready")
        self._first_router = self._first_router or status["router_pid"]
        return status

    def try_status(self):
        """The status, or None while no router answers."""
        with contextlib.suppress(OSError), StreamClient(self.control) as client:
            msgid = client.send("pool.status")
            client.poll(1.0)
            if msgid in client.answers:
                return client.answer(msgid).result
        return None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def log_lines(self, *words):
        """The lines that hold all of the words."""
        lines = self.log.splitlines()
        return [line for line in lines if all(str(word) in line for word in words)]

    def complaints(self):
        """The warnings and errors in the log."""
        return self.log_lines("Z warning ") + self.log_lines("Z error ")

    def wait_log(self, *words):
        return wait_until(lambda: self.log_lines(*words), f"a log line with {words}")

    def signal(self, number):
        self.process.send_signal(number)

    def wait_exit(self, timeout=PATIENCE):
        return self.process.wait(timeout)

    def stop(self):
        """Sends TERM and returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait_exit()

    def kill(self):
        """Kills the supervisor outright, which excuses its socket files."""
        self.killed = True
        self.process.kill()
        self.wait_exit()

    def finish(self):
        """Stops the server if the test has not, and returns what went wrong with it."""
        for client in self._clients:
            client.close()
        faults = []
        if self.process.poll() is None:
            status = self.try_status()
            replaced = status and self._first_router not in (None, status["router_pid"])
            if replaced and not self.router_may_restart:
                faults.append("the router was replaced")
            if (code := self._stop_firmly()) != 0:
                faults.append(f"serve ended with {code} when told to stop")
        elif self.process.returncode < 0 and not self.killed:
            faults.append(f"serve died of signal {-self.process.returncode}")
        if SANITIZER_REPORT.search(self.log):
            faults.append("a sanitizer reported an error")
        return faults

    def _stop_firmly(self):
        """The second TERM spares us the wait for work that the test has left running."""
        for timeout in (SLACK, PATIENCE):
            self.signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self.wait_exit(timeout)
        self.kill()
        return self.process.returncode


_launchers = set()  # that have not finished; a module's fixtures may end in any order


class Launcher:
    """The `serve` fixture: starts servers in one short folder, which is their directory too."""

    def __init__(self, folder):
        self.folder = folder
        self.servers = []
        self._reservations = []
        self._elders = set(proc.children(os.getpid()))
        _launchers.add(self)

    def __call__(
        self, *flags, config=None, wait=True, env=None, prefix=(), state_dir=None, **settings
    ):
        """Starts a server and, unless `wait` is false, waits until all its workers are ready.

            serve("--workers", "2", "--module", "fault")        flags
            serve(config={"pools": {...}})                      a file, from a dict or from text
            serve(workers=2, timeout="1s", max_message="1M")    a file, with one pool `default`

        `prefix` goes before the command. `popen={...}` is handed to subprocess.Popen.
        The keyword `pool={...}` gives pool settings whose names are taken here, such as env.
        """
        number = len(self.servers)
        popen = {"cwd": self.folder} | settings.pop("popen", {})
        state_dir = state_dir or self.folder / f"state{number}"
        command = [*prefix, MWPOOL, "serve", "--state-dir", state_dir, *flags]
        if config is None and (settings or not flags):
            config = _config_from(settings)
        config_path = None
        if config is not None:
            config_path = self.folder / f"mwpool{number}.yaml"
            config_path.write_text(config if isinstance(config, str) else json.dumps(config))
            command += ["-c", config_path]
        log_path = self.folder / f"serve{number}.log"
        server = Server([str(word) for word in command], state_dir, log_path, env, **popen)
        server.config_path = config_path
        self.servers.append(server)
        if wait:
            server.wait_ready()
        return server

    def port(self, host="127.0.0.1"):
        """A free port. It stays bound here, not listening, so no parallel test is given it."""
        sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._reservations.append(sock)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((host, 0))
        return sock.getsockname()[1]

    def endpoint(self, kind="unix"):
        """A fresh endpoint: unix, tcp, tcp6, zmq+ipc, zmq+tcp, zmq+tcp6 or http."""
        if kind in ("unix", "zmq+ipc"):
            path = self.folder / f"{os.urandom(3).hex()}.sock"
            return f"unix:{path}" if kind == "unix" else f"zmq+ipc://{path}"
        if kind.endswith("6"):
            return f"{kind[:-1]}://[::1]:{self.port('::1')}"
        return f"{kind}://127.0.0.1:{self.port()}"

    def survivors(self):
        """Live processes that servers have left to us. Dead ones are reaped on the way."""
        supervisors = {server.pid for each in (self, *_launchers) for server in each.servers}
        found = []
        for pid in set(proc.children(os.getpid())) - self._elders - supervisors:
            if proc.session(pid) == os.getsid(0):
                continue  # the test's own child
            with contextlib.suppress(ChildProcessError):
                if os.waitpid(pid, os.WNOHANG)[0] != 0:
                    return self.survivors()  # its own children may have come to us since the list
                found += [pid, *proc.descendants(pid)]
        return found

    def finish(self):
        """Stops every server, clears up after them, and returns what went wrong."""
        faults = [fault for server in self.servers for fault in server.finish()]
        with contextlib.suppress(AssertionError):
            wait_until(lambda: not self.survivors(), timeout=SLACK)
        for pid in self.survivors():
            faults.append(f"process {pid} was left: {proc.title(pid)}")
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if not any(server.killed for server in self.servers):
            sockets = (path for path in self.folder.rglob("*") if path.is_socket())
            faults += [f"socket file {path} was left" for path in sockets]
        for sock in self._reservations:
            sock.close()
        _launchers.discard(self)
        return faults


@contextlib.contextmanager
def shared_launcher():
    """What the fixture `serve` is, for a fixture whose scope is the module."""
    launcher = Launcher(Path(tempfile.mkdtemp(prefix="mw", dir="/tmp")))
    try:
        yield launcher
    finally:
        faults = launcher.finish()
        for server in launcher.servers:
            print(server.log)
        shutil.rmtree(launcher.folder, ignore_errors=True)
    assert not faults, "; ".join(faults)


def _config_from(settings):
    config = {name: value for name, value in settings.items() if name in SERVER_SETTINGS}
    pool = {name: value for name, value in settings.items() if name not in SERVER_SETTINGS}
    pool |= pool.pop("pool", {})
    return {"pools": {"default": {"workers": 2} | pool}} | config
