"""A server with a site, and clients of it.

    def test_a_view_is_served(site):
        shop = site(SOURCE, {"max_body": "1M"}, workers=2, timeout="1s")
        assert shop.get("/orders/7").body == b"..."

The fixture `site` is in tests/conftest.py. For one server in a whole module, see `shared_site`.
"""

import contextlib
import http.client
import socket
import sys

from harness.gateway import Gateway, Reply, read_to_end
from harness.python import write_code
from harness.server import SERVER_SETTINGS, shared_launcher
from harness.waiting import PATIENCE

POOL = "web"


class Site(Gateway):
    """Serves `source`, as the file app.py, from the pool `web`, which has one worker by default.

    `listener` has the listener's settings; its `endpoint` may be a unix: one. Other keywords are
    settings of the pool or of the server, and `listen` and `pools` add to the site's own. `env` is
    the server's environment, and `pool={...}` has pool settings whose names are taken here.
    `self.pool` is the Server. `get`, `request`, `send` and `connect` are the Gateway's.
    """

    def __init__(self, serve, source, listener=None, *, env=None, wait=True, **settings):
        self.folder = serve.folder
        self.source_path = write_code(serve.folder, source, "app.py") if source else None
        server = {name: settings.pop(name) for name in SERVER_SETTINGS & set(settings)}
        pool = {"web": "app", "interpreter": sys.executable, "workers": 1}
        pool |= settings.pop("pool", {}) | settings
        endpoint = (listener or {}).get("endpoint", "")
        self.socket_path = endpoint.removeprefix("unix:") if endpoint.startswith("unix:") else None

        def start(listen):
            config = server | {"listen": listen + server.get("listen", [])}
            config["pools"] = {POOL: pool} | server.get("pools", {})
            return serve(config=config, env=env, wait=wait)

        super().__init__(serve, {"web": POOL} | (listener or {}), start)

    def connect(self):
        if self.socket_path is None:
            return super().connect()
        sock = self.enter_context(socket.socket(socket.AF_UNIX))
        sock.settimeout(PATIENCE)
        sock.connect(self.socket_path)
        return sock

    def raw(self, data):
        """A new connection, on which exactly these bytes have been sent."""
        sock = self.connect()
        sock.sendall(data)
        return sock

    def exchange(self, data):
        """All that comes back for these bytes, until the server closes the connection."""
        with self.raw(data) as sock:
            return read_to_end(sock)

    def client(self):
        """An http.client connection, which is kept alive between requests."""
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        client.sock = self.connect()
        return client

    def fetch(self, verb, path, body=None, headers=None):
        """One request by http.client, which sends an iterable body in chunks."""
        with contextlib.closing(self.client()) as client:
            client.request(verb, path, body, headers or {})
            response = client.getresponse()
            return Reply(response.status, response.headers, response.read())

    def workers(self, state=None):
        return self.pool.workers(POOL, state)

    def worker_pids(self, state=None):
        return self.pool.worker_pids(POOL, state)

    def line_of(self, text):
        """The number of the line of app.py that holds `text`."""
        lines = self.source_path.read_text().splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)


@contextlib.contextmanager
def shared_site(source, listener=None, **settings):
    """A Site with a folder and a launcher of its own, for a fixture whose scope is the module."""
    with shared_launcher() as launcher, Site(launcher, source, listener, **settings) as site:
        yield site
