"""A real Salt master and minions that keep to loopback, for the Salt tests and benchmark."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Callable

import msgpack
import zmq

SOURCE = Path(__file__).resolve().parents[2]
PATIENCE = 180.0  # Salt takes seconds to start anything, and far longer on a busy machine
PING = {"cmd": "ping"}

# Salt's settings below turn off all that looks names up. This holds if a new version adds more.
NO_LOOK_UPS = """
import socket

def loopback_only(look_up):
    def guarded(host, *args, **keywords):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, f"{host!r} is not to be looked up")
        return look_up(host, *args, **keywords)
    return guarded

for name in ("getaddrinfo", "gethostbyaddr", "gethostbyname", "gethostbyname_ex"):
    setattr(socket, name, loopback_only(getattr(socket, name)))
"""


def install_package(target: Path) -> None:
    """contrib/salt, and the guard on look-ups, into a folder for PYTHONPATH."""
    options = ["--quiet", "--no-build-isolation", "--no-index", "--target", str(target)]
    command = [sys.executable, "-m", "pip", "install", *options, str(SOURCE / "contrib/salt")]
    env = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore"}
    subprocess.run(command, env=env, check=True, timeout=PATIENCE)
    (target / "sitecustomize.py").write_text(NO_LOOK_UPS)


class Site(contextlib.ExitStack):
    """A folder with a master's configuration. All that is started ends with the block."""

    def __init__(self, venv: Path, package: Path, mwpool: Path, /, **settings: Any) -> None:
        super().__init__()
        self.venv, self.package, self.mwpool = venv, package, mwpool
        self.folder = Path(tempfile.mkdtemp(prefix="mwsalt", dir="/tmp"))
        self.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self.callback(self._kill_leftovers)
        self.state_dir = self.folder / "master/var/cache/salt/master/mwpool"
        self.transport = settings.get("transport", "zeromq")
        self.port, self.publish_port = self._reserve_port(), self._reserve_port()
        self.env = {
            **{name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"},
            "PYTHONPATH": str(package),
            "PATH": f"{mwpool.parent}:{os.environ['PATH']}",
            "MWPOOL_SALT_SITE": str(self.folder),
        }
        self.settings = {
            **self._common("master"),
            "interface": "127.0.0.1",
            "ret_port": self.port,
            "worker_threads": 5,
            "file_roots": {"base": [str(self.folder / "states")]},
            "pillar_roots": {"base": [str(self.folder / "pillar")]},
            "extension_modules": str(self.folder / "master/extensions"),
            "loop_interval": 1,
            **settings,
        }
        self.write("master/master", json.dumps(self.settings))

    def _reserve_port(self) -> int:
        """It stays bound here, not listening, so that nobody else is given it."""
        sock = self.enter_context(socket.socket())
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", 0))
        return int(sock.getsockname()[1])

    def _common(self, name: str) -> dict[str, Any]:
        grains = self.venv.glob("lib/*/site-packages/salt/grains/*.py")
        return {
            "id": name,
            "root_dir": str(self.folder / name),
            "user": pwd.getpwuid(os.getuid()).pw_name,
            "transport": self.transport,
            "publish_port": self.publish_port,
            "discovery": False,
            "metadata_server_grains": False,
            "enable_fqdns_grains": False,
            # Even the core grains look the host's name up, so none is computed.
            "disable_grains": [path.stem for path in grains],
            "grains": {"id": name, "kernel": "Linux", "os": "Linux", "os_family": "Linux"},
        }

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def command(self, program: str, *args: object, config: str = "master") -> list[str]:
        home = self.package if program.startswith("mwpool") else self.venv
        words = (self.venv / "bin/python", home / "bin" / program, "-c", self.folder / config)
        return list(map(str, (*words, *args)))

    def run(self, program: str, *args: object, config: str = "master") -> Any:
        command = self.command(program, *args, config=config)
        return subprocess.run(
            command, env=self.env, capture_output=True, text=True, timeout=PATIENCE
        )

    def ask(self, program: str, *args: object) -> Any:
        """What one of Salt's commands prints. Its exit status says too little."""
        whole = ["--static"] if program == "salt" else []
        done = self.run(program, "--out=json", *whole, *args)
        try:
            return json.loads(done.stdout)
        except ValueError:
            raise RuntimeError(f"{program} {args}: {done.stdout}{done.stderr}") from None

    def _start(self, program: str, name: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"{name}.out").open("ab") as out:
            process = subprocess.Popen(
                self.command(program, config=name),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )
        self.callback(process.wait, PATIENCE)
        self.callback(process.kill)
        return process

    def start_master(self, program: str = "mwpool-salt-master") -> None:
        self.master = self._start(program, "master")

    def wait_for_master(self) -> None:
        def answers() -> bool:
            if self.master.poll() is not None:
                raise RuntimeError(f"the master has exited: {self.output('master')}")
            return self.answers_ping()

        self.wait_until(answers, "the master")

    def start_minion(self, name: str, **settings: Any) -> None:
        own = {
            "master": "127.0.0.1",
            "master_port": self.port,
            "acceptance_wait_time": 1,
            "random_reauth_delay": 1,
            "recon_default": 100,
            "recon_max": 500,
            "auth_tries": 1000,
            "master_tries": -1,
        }
        self.write(f"{name}/minion", json.dumps({**self._common(name), **own, **settings}))
        self._start("salt-minion", name)

    def wait_for_minions(self, *names: str) -> None:
        def all_answer() -> bool:
            done = self.run("salt", "--out=json", "--static", "-t", 3, "*", "test.ping")
            with contextlib.suppress(ValueError):
                return bool(json.loads(done.stdout) == dict.fromkeys(names, True))
            return False

        self.wait_until(all_answer, "the minions")

    def output(self, name: str) -> str:
        return (self.folder / f"{name}.out").read_text(errors="replace")

    def wait_until(self, condition: Callable[[], Any], what: str) -> Any:
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            if time.monotonic() > deadline:
                names = sorted(path.stem for path in self.folder.glob("*.out"))
                logs = "".join(f"\n--- {name}\n{self.output(name)[-4000:]}" for name in names)
                raise TimeoutError(f"gave up waiting for {what}{logs}")
            time.sleep(0.05)
        return value

    @contextlib.contextmanager
    def connect(self) -> Iterator[Caller]:
        with contextlib.closing(Caller(self.transport, self.port)) as caller:
            yield caller

    def answers_ping(self, seconds: float = 2) -> bool:
        with contextlib.suppress(ConnectionError), self.connect() as caller:
            caller.send(PING)
            return bool(caller.receive(seconds) == PING)
        return False

    def processes(self) -> dict[int, str]:
        """The title of each live process of this site, however it has detached."""
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                title = (entry / "cmdline").read_text(errors="replace").replace("\0", " ")
                if self._owns(entry, title):
                    found[int(entry.name)] = title
        return found

    def _owns(self, process: Path, title: str) -> bool:
        if title.strip() == "EventPublisher":  # its title has overwritten both other marks
            files = (Path(os.path.realpath(fd)) for fd in (process / "fd").iterdir())
            return any(self.folder in path.parents for path in files)
        mark = f"MWPOOL_SALT_SITE={self.folder}\0".encode()
        return f"-c {self.folder}/" in title or mark in (process / "environ").read_bytes()

    def _kill_leftovers(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while (pids := self.processes()) and time.monotonic() < deadline:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)


class Caller:
    """Clear requests to the request port, with none of a Salt client's retries."""

    def __init__(self, transport: str, port: int) -> None:
        self._is_tcp = transport == "tcp"
        self.socket: Any
        if self._is_tcp:
            self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE)
            self._unpacker = msgpack.Unpacker(raw=False, unicode_errors="replace")
        else:
            self.socket = zmq.Context.instance().socket(zmq.DEALER)
            self.socket.linger = 0
            self.socket.connect(f"tcp://127.0.0.1:{port}")

    def send(self, load: object, enc: str = "clear", version: int = 3) -> None:
        payload = {"enc": enc, "version": version, "load": load}
        if self._is_tcp:
            self.socket.sendall(msgpack.packb({"head": {"mid": 7}, "body": payload}))
        else:
            self.socket.send_multipart([b"", msgpack.packb(payload)])

    def receive(self, seconds: float = PATIENCE) -> Any:
        """The next reply, or None if none comes in time."""
        if not self._is_tcp:
            if not self.socket.poll(seconds * 1000):
                return None
            return msgpack.unpackb(self.socket.recv_multipart()[-1], unicode_errors="replace")
        self.socket.settimeout(seconds)
        while (reply := next(self._unpacker, None)) is None:
            try:
                data = self.socket.recv(1 << 16)
            except socket.timeout:
                return None
            if not data:
                raise ConnectionError("the master closed the connection")
            self._unpacker.feed(data)
        assert reply["head"] == {"mid": 7}, reply
        return reply["body"]

    def close(self) -> None:
        self.socket.close()
