"""Real NATS servers on loopback, and a plain nats-py client that blocks."""

import asyncio
import concurrent.futures
import contextlib
import importlib
import json
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading

from harness.python import virtual_environment
from harness.waiting import PATIENCE, wait_until

NATS_SERVER = shutil.which("nats-server") or "/usr/sbin/nats-server"


def import_from_environment(name):
    """The environment is made from this interpreter, so its packages work here."""
    packages = str(next(virtual_environment("nats").glob("lib/python*/site-packages")))
    if packages not in sys.path:
        sys.path.append(packages)
    return importlib.import_module(name)


class NatsServer:
    def __init__(self, folder, port, settings):
        self.port = port
        self.address = f"127.0.0.1:{port}"
        self.process = None
        self._path = folder / f"nats{port}.conf"
        self.configure(settings)

    def configure(self, settings):
        """For the next start, or the next SIGHUP."""
        self._path.write_text(f"listen: {self.address}\nserver_name: n{self.port}\n{settings}\n")

    def endpoint(self, prefix="app"):
        return f"nats://{self.address}/{prefix}"

    def start(self):
        def greets():
            with contextlib.suppress(OSError), socket.create_connection(address, 1) as sock:
                return sock.recv(4) == b"INFO"
            return False

        address = ("127.0.0.1", self.port)
        with self._path.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen([NATS_SERVER, "-c", self._path], stdout=log, stderr=log)
        wait_until(greets, "nats-server to listen")
        return self

    def stop(self, number=signal.SIGKILL):
        if self.process:
            self.process.send_signal(number)
            self.process.wait(PATIENCE)


class SlowLink:
    """One connection to a node. Once its client has sent `cue`, it hears nothing until `resume`."""

    def __init__(self, node, cue):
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
                    (client if source is node else node).sendall(data)
                    if source is client and self._cue and self._cue in (sent := sent + data):
                        self.is_held, self._cue = True, None
                        break

    def resume(self):
        self.is_held = False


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

    def __init__(self, serve):
        super().__init__()
        self._serve = serve
        self.nodes = []

    def node(self, settings="", jetstream=False, start=True):
        port = self._serve.port()
        if jetstream:
            settings += f'\njetstream {{store_dir: "{self._serve.folder}/js{port}"}}'
        node = NatsServer(self._serve.folder, port, settings)
        self.callback(node.stop)
        self.nodes.append(node)
        return node.start() if start else node

    def cluster(self, size=3):
        addresses = [f"127.0.0.1:{self._serve.port()}" for _ in range(size)]
        routes = ", ".join(f'"nats://{address}"' for address in addresses)
        form = "cluster {{name: test, listen: {}, routes: [{}]}}"
        return [self.node(form.format(each, routes), jetstream=True) for each in addresses]

    def pool(self, nats=None, listener=None, joined=True, **settings):
        """A server whose bridge, unless `joined` is false, has connected."""
        nats = {"servers": [node.address for node in self.nodes[1:]]} | (nats or {})
        listen = {"endpoint": self.nodes[0].endpoint(), "nats": nats} | (listener or {})
        server = self._serve(listen=[listen], **settings)
        if joined:
            server.wait_log("connected to NATS")
        return server

    def client(self, served=True, **options):
        """A client; unless `served` is false, once some pool answers it."""
        client = PlainClient(self.nodes, **options)
        self.callback(client.close)
        if served:
            wait_until(lambda: client.try_call("test.ping"), "a pool to join the queue group")
        return client
