"""Real NATS servers on loopback, and a plain nats-py client that blocks."""

import asyncio
import concurrent.futures
import contextlib
import importlib
import json
import os
import re
import select
import shutil
import socket
import subprocess
import sys
import threading
import time
from functools import cache
from http.client import HTTPConnection
from signal import SIGHUP, SIGKILL
from typing import NamedTuple

import pytest

from harness.python import virtual_environment
from harness.waiting import PATIENCE, wait_until

NATS_SERVER = shutil.which("nats-server") or "/usr/sbin/nats-server"


def import_from_environment(name):
    """The environment is made from this interpreter, so its packages work here."""
    packages = str(next(virtual_environment("nats").glob("lib/python*/site-packages")))
    if packages not in sys.path:
        sys.path.append(packages)
    return importlib.import_module(name)


class Rig(NamedTuple):
    """What `network.node()` starts: this many nodes of this program."""

    program: str = NATS_SERVER
    size: int = 1

    @property
    def version(self):
        return tuple(map(int, re.findall(r"\d+", _version(self.program))[:3]))


def rigs(*words):
    """As pytest's parameters, with these words before their ids: the installed server and those in
    $MWPOOL_TEST_NATS_SERVERS (a list like PATH), each alone and, for --full, as a cluster."""
    named = os.environ.get("MWPOOL_TEST_NATS_SERVERS", "").split(os.pathsep)
    versions = {NATS_SERVER: []} | {path: [_version(path)] for path in named if path}
    return [
        pytest.param(
            Rig(path, size), id="-".join([*words, *version, *shape]) or "nats", marks=marks
        )
        for path, version in versions.items()
        for size, shape, marks in [(1, [], ()), (3, ["cluster"], pytest.mark.slow)]
    ]


@cache
def _version(program):
    return subprocess.check_output([program, "--version"], text=True, timeout=60).split()[-1]


class NatsServer:
    def __init__(self, program, folder, port, fixed):
        """`fixed` are the settings that `configure` leaves alone."""
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.name = f"n{port}"
        self.members = [self]
        self.process = None
        self._program = program
        self._path = folder / f"nats{port}.conf"
        self._fixed = f"listen: {self.address}\nserver_name: {self.name}\n{fixed}"

    def configure(self, settings):
        """For the next start, or the next SIGHUP."""
        self._path.write_text(f"{self._fixed}\n{settings}\n")

    def endpoint(self, prefix="app"):
        return f"nats://{self.address}/{prefix}"

    def _listens(self):
        with contextlib.suppress(OSError):
            socket.create_connection(("127.0.0.1", self.port), 1).close()
            return True
        return False

    def start(self):
        with self._path.with_suffix(".log").open("ab") as log:
            command = [self._program, "-c", self._path]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(self._listens, "nats-server to listen")
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def reload(self, settings):
        def count():
            return self._path.with_suffix(".log").read_text().count("Reloaded server configuration")

        before = count()
        self.configure(settings)
        self.signal(SIGHUP)
        wait_until(lambda: count() > before, "nats-server to reload")

    def stop(self, number=SIGKILL):
        if self.process:
            self.signal(number)
            self.process.wait(PATIENCE)


class NatsCluster:
    """Nodes that a test treats as one server. Its address is the first one's."""

    def __init__(self, program, serve, size, jetstream):
        listens = [f"127.0.0.1:{serve.port()}" for _ in range(size)]
        routes = ", ".join(f'"nats://{address}"' for address in listens)
        self._monitors = [serve.port() for _ in range(size)]
        self._has_jetstream = jetstream
        self.members = []
        for listen, monitor in zip(listens, self._monitors):
            fixed = f"cluster {{name: test, listen: {listen}, routes: [{routes}]}}"
            # A route would drop some of the floods that a single node lets through.
            fixed += f"\nhttp: 127.0.0.1:{monitor}\nmax_pending: 1GB\nwrite_deadline: 60s"
            self.members.append(_make_node(program, serve, jetstream, fixed))
        first = self.members[0]
        self.port, self.address, self.endpoint = first.port, first.address, first.endpoint

    def configure(self, settings):
        for member in self.members:
            member.configure(settings)

    @staticmethod
    def _report(monitor, name):
        with contextlib.closing(HTTPConnection("127.0.0.1", monitor, timeout=PATIENCE)) as http:
            http.request("GET", f"/{name}")
            return json.load(http.getresponse())

    def _has_formed(self):
        others = len(self.members) - 1
        for monitor in self._monitors:
            routes = self._report(monitor, "routez")["routes"]
            if len({route["remote_id"] for route in routes}) < others:
                return False
        if not self._has_jetstream:
            return True
        views = [self._report(each, "jsz").get("meta_cluster", {}) for each in self._monitors]
        followers = [peer for view in views for peer in view.get("replicas", [])]
        current = {p["name"] for p in followers if p["current"] and not p.get("offline")}
        return all(view.get("leader") for view in views) and len(current) >= others

    def start(self):
        for member in self.members:
            member.start()
        wait_until(self._has_formed, "the cluster to form", timeout=60)
        return self

    def reload(self, settings):
        for member in self.members:
            member.reload(settings)

    def signal(self, number):
        for member in self.members:
            member.signal(number)

    def stop(self, number=SIGKILL):
        for member in self.members:
            member.stop(number)


def _make_node(program, serve, jetstream, fixed=""):
    """`jetstream` is true, or further settings for it."""
    port = serve.port()
    if jetstream:
        further = "" if jetstream is True else jetstream
        fixed += f'\njetstream {{store_dir: "{serve.folder}/js{port}"\n{further}}}'
    return NatsServer(program, serve.folder, port, fixed)


class SlowLink:
    """One connection to a node. Once its client has sent `cue`, it hears nothing until `resume`.
    What follows the node's first PONG, as an account's limits do, is `late` by so many seconds."""

    def __init__(self, node, cue=None, late=0):
        self._late = late
        self.is_held = False
        self._cue = cue
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(PATIENCE)
        self.endpoint = f"nats://127.0.0.1:{self._listener.getsockname()[1]}/app"
        threading.Thread(target=self._carry, args=(node.port,), daemon=True).start()

    def _carry(self, port):
        with self._listener:
            client = self._listener.accept()[0]
        sent = b""
        with (
            client,
            socket.create_connection(("127.0.0.1", port), PATIENCE) as node,
            contextlib.suppress(OSError),
        ):
            while True:
                heard = [client] if self.is_held else [client, node]
                for source in select.select(heard, [], [], 0.05)[0]:
                    if not (data := source.recv(65536)):
                        return
                    if source is node and self._late and b"PONG" in data:
                        head, pong, data = data.partition(b"PONG\r\n")
                        client.sendall(head + pong)
                        time.sleep(self._late)
                        self._late = 0
                    if source is node:
                        client.sendall(self._from_node(data))
                    else:
                        node.sendall(data)
                    if source is client and self._cue and self._cue in (sent := sent + data):
                        self.is_held, self._cue = True, None
                        break

    def _from_node(self, data):
        return data

    def resume(self):
        self.is_held = False


class LossyLink(SlowLink):
    """One connection to a node, which loses each message for its client that has this header."""

    def __init__(self, node, header):
        self._lost = re.compile(
            rb"HMSG [^\r]*\r\nNATS/1.0\r\n(.+\r\n)*?%b(.+\r\n)*?\r\n.*\r\n" % header
        )
        super().__init__(node)

    def _from_node(self, data):
        return self._lost.sub(b"", data)


class NoResponders(Exception):
    pass


class PlainClient:
    """nats-py as anybody would use it, on a loop of its own."""

    def __init__(self, servers, **options):
        async def ignore(_):
            pass

        self._nats = import_from_environment("nats")
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        usual = {"reconnect_time_wait": 0.1, "max_reconnect_attempts": -1, "error_cb": ignore}
        urls = [f"nats://{server.address}" for server in servers]
        self.connection = self.run(self._nats.connect(urls, **usual | options))

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def run(self, coroutine):
        return self.start(coroutine).result(2 * PATIENCE)

    async def _request(self, subject, data, headers, timeout):
        try:
            return await self.connection.request(subject, data, timeout, headers=headers)
        except self._nats.errors.NoRespondersError:
            raise NoResponders(subject) from None
        except self._nats.errors.Error as error:
            raise TimeoutError(str(error)) from None

    def request(self, subject, data=b"", headers=None, timeout=PATIENCE):
        return self.run(self._request(subject, data, headers, timeout))

    def send(self, method, *args, headers=None, timeout=PATIENCE) -> concurrent.futures.Future:
        """A future for the reply's JSON."""

        async def ask():
            data = json.dumps(args).encode()
            return json.loads((await self._request(f"app.{method}", data, headers, timeout)).data)

        return self.start(ask())

    def call(self, method, *args, **keywords):
        reply = self.send(method, *args, **keywords).result()
        assert list(reply) == ["result"], f"{method} failed: {reply}"
        return reply["result"]

    def error(self, method, *args, **keywords):
        reply = self.send(method, *args, **keywords).result()
        assert list(reply) == ["error"], f"{method} succeeded: {reply}"
        return reply["error"]

    def try_call(self, method, *args, timeout=2):
        """The result, or None if there is none now."""
        with contextlib.suppress(NoResponders, TimeoutError):
            return self.send(method, *args, timeout=timeout).result().get("result")
        return None

    def listen(self, subject):
        """A list that fills with the subject's messages."""

        async def keep(message):
            messages.append(message)

        messages = []
        self.run(self.connection.subscribe(subject, cb=keep))
        self.run(self.connection.flush())
        return messages

    def close(self):
        with contextlib.suppress(Exception):
            self.run(self.connection.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(PATIENCE)
        self._loop.close()


def reload_with(pool, nats=None, listener=None, **settings):
    """Changes these in the file of a Network's pool, and returns the finished `mwpool reload`."""
    (listen,) = json.loads(pool.config_path.read_text())["listen"]
    listen |= {"nats": listen["nats"] | (nats or {})} | (listener or {})
    pool.reconfigure(listen=[listen], **settings)
    return pool.cli("reload")


class Network(contextlib.ExitStack):
    """The `network` fixture: NATS servers, pools that are bridged to them, and clients."""

    def __init__(self, serve, rig):
        super().__init__()
        self._serve = serve
        self._pools = 0
        self.rig = rig
        self.nodes = []

    def _make(self, settings, jetstream, size):
        if size > 1:
            node = NatsCluster(self.rig.program, self._serve, size, jetstream)
        else:
            node = _make_node(self.rig.program, self._serve, jetstream)
        node.configure(settings)
        self.callback(node.stop)
        return node

    def node(self, settings="", jetstream=False, start=True, alone=False):
        """One server or, if the rig says so and the test need not have it `alone`, a cluster."""
        node = self._make(settings, jetstream, 1 if alone else self.rig.size)
        self.nodes.append(node)
        return node.start() if start else node

    def cluster(self, size=3, settings="", jetstream=True):
        """Its nodes, for a test that tells them apart."""
        members = self._make(settings, jetstream, size).start().members
        self.nodes += members
        return members

    def pool(self, nats=None, listener=None, joined=True, **settings):
        """A server whose bridge, unless `joined` is false, has connected."""
        nats = {"servers": [node.address for node in self.nodes[1:]]} | (nats or {})
        near = self.nodes[0].members[:2]  # in a cluster, calls cross a route to reach any pool
        listen = {"endpoint": near[self._pools % len(near)].endpoint(), "nats": nats}
        listen |= listener or {}
        self._pools += 1
        server = self._serve(listen=[listen], **settings)
        if joined:
            server.wait_log("connected to NATS")
        return server

    def client(self, served=True, **options):
        """A client; unless `served` is false, once some pool answers it."""
        client = PlainClient([node.members[-1] for node in self.nodes], **options)
        self.callback(client.close)
        if served:
            wait_until(lambda: client.try_call("test.ping"), "a pool to join the queue group")
        return client
