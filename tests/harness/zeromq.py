"""ZeroMQ listeners of every kind, and a peer that does what libzmq would not."""

import contextlib
import select

import msgpack
import zmq

from harness.clients import Client, open_socket
from harness.waiting import PATIENCE

GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")


def frame(data, more=False, claimed=None):
    """One ZMTP 3.0 frame."""
    return bytes([2 + more]) + (claimed or len(data)).to_bytes(8, "big") + data


def listener(serve, kind):
    """The settings of a zmq+tcp, zmq+ipc or curve listener, and the socket options for it."""
    if kind != "curve":
        return {"endpoint": serve.endpoint(kind)}, {}
    (server, secret), (public, private) = zmq.curve_keypair(), zmq.curve_keypair()
    (serve.folder / "server.key").write_bytes(secret)
    (serve.folder / "server.key").chmod(0o600)
    (serve.folder / "clients.d").mkdir()
    (serve.folder / "clients.d/client.pub").write_bytes(public)
    settings = {"auth": "curve", "key": "server.key", "clients": "clients.d"}
    options = {"curve_serverkey": server, "curve_publickey": public, "curve_secretkey": private}
    return settings | {"endpoint": serve.endpoint("zmq+tcp")}, options


def plain_socket(endpoint):
    return open_socket(endpoint.replace("zmq+ipc://", "unix:").removeprefix("zmq+"))


def has_ended(sock):
    """Whether the other side has closed it, however much is unread."""
    poller = select.poll()
    poller.register(sock, select.POLLRDHUP)
    return bool(poller.poll(0))


class RawPeer(Client):
    """A DEALER on a plain socket. If `late`, it names itself only after the server has."""

    def __init__(self, endpoint, routing_id=b"", late=False, properties=None):
        super().__init__()
        self.socket = plain_socket(endpoint)
        ready = b"\x05READY"
        usual = {"Socket-Type": b"DEALER", "Identity": routing_id}
        for name, value in (usual | (properties or {})).items():
            ready += bytes([len(name)]) + name.encode() + len(value).to_bytes(4, "big") + value
        ready = bytes([4, len(ready)]) + ready
        self.socket.sendall(GREETING + (b"" if late else ready))
        self._receive(len(GREETING))
        self._receive_frame()
        self.socket.sendall(ready if late else b"")

    def write(self, data):
        self.socket.sendall(frame(data))

    def pour(self, data, limit):
        """Writes `data` over and over, until the server ends the connection. True if it did."""
        with contextlib.suppress(ConnectionError):
            for _ in range(limit // len(data)):
                self.socket.sendall(data)
        return has_ended(self.socket)

    def close(self):
        self.socket.close()

    def _receive(self, size):
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionResetError
            data += more
        return data

    def _receive_frame(self):
        flags = self._receive(1)[0]
        return self._receive(int.from_bytes(self._receive(8 if flags & 2 else 1), "big"))

    def _read(self, seconds):
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        if poller.poll(seconds * 1000):
            try:
                self._take(msgpack.unpackb(self._receive_frame()))
            except ConnectionError:
                self.ended = True


@contextlib.contextmanager
def disconnects(client):
    """Waits, at the end of the block, for a pyzmq client to have lost its connection."""
    with client.socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        try:
            yield
            assert monitor.poll(PATIENCE * 1000), "the peer was never cut off"
        finally:
            client.socket.disable_monitor()
