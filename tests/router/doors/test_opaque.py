"""Listeners that speak no RPC. probe.raw replies with its argument, or does what that names."""

import pytest
import zmq
from harness import pack
from harness.python import serve_python


def start(serve, probe, scheme, listener=None, **options):
    """The raw socket of a client."""
    endpoint = serve.endpoint(scheme)
    listener = {"endpoint": endpoint, "opaque": "probe.raw"} | (listener or {})
    pool = serve(listen=[listener], modules=probe.modules, timeout="500ms")
    return pool.connect(endpoint, **options).socket


def exchange(sock, frame):
    sock.send(frame)
    return sock.recv()


def test_any_zeromq_frame_goes_through_untouched(serve, probe):
    sock = start(serve, probe, "zmq+ipc")
    for frame in (b"\xc1 no MessagePack", b"", pack([0, 1, "pool.stop", []]), b"x" * (1 << 20)):
        assert exchange(sock, frame) == frame


@pytest.mark.parametrize("trouble", [b"fail", b"crash", b"block"])
def test_a_req_socket_gets_error_reply_for_any_error(serve, probe, trouble):
    (serve.folder / "failed.bin").write_bytes(b"\0failed\xff")
    sock = start(serve, probe, "zmq+tcp", {"error_reply": "failed.bin"}, kind=zmq.REQ)
    assert exchange(sock, trouble) == b"\0failed\xff"
    assert exchange(sock, b"next") == b"next"


def test_without_error_reply_an_error_sends_nothing(serve, probe):
    sock = start(serve, probe, "zmq+ipc")
    sock.send(b"fail")
    assert exchange(sock, b"next") == b"next"
    assert not sock.poll(200)


def test_a_stream_is_cut_into_messagepack_values(serve, probe):
    sock = start(serve, probe, "tcp")
    value = pack({"load": [1, 2, "three"]})
    sock.sendall(value * 3 + value[:4])
    with sock.makefile("rb") as replies:
        assert replies.read(3 * len(value)) == value * 3
        sock.sendall(value[4:])
        assert replies.read(len(value)) == value


DESCRIBES = """
    import os, time
    import mwpool

    def raw(message):
        if message == b"\\x00":
            return message
        mwpool.describe(error_reply=b"first")
        mwpool.describe(error_reply=b"" if message == b"\\x05" else b"sorry " + message)
        mwpool.describe(timeout=0.3, idempotent=message == b"\\x04")
        if message == b"\\x01":
            raise ValueError
        time.sleep(60 if message == b"\\x02" else 0)
        os._exit(1)
"""


@pytest.mark.parametrize("scheme", ["zmq+ipc", "unix"])
def test_a_described_error_reply_replaces_the_listeners_for_its_request_alone(serve, scheme):
    """Messages 1 to 5: an exception, a wedge, a crash, a crash on each try, and silence."""
    (serve.folder / "failed.bin").write_bytes(b"failed")
    endpoint = serve.endpoint(scheme)
    listener = {"endpoint": endpoint, "opaque": "tasks.raw", "error_reply": "failed.bin"}
    pool = serve_python(serve, DESCRIBES, listen=[listener])
    sock = pool.connect(endpoint).socket
    receive = sock.recv if scheme == "zmq+ipc" else lambda: sock.recv(100)
    for message in (b"\x01", b"\x02", b"\x03", b"\x04"):
        sock.send(message)
        assert receive() == b"sorry " + message
    sock.send(b"\x05")
    pool.wait_incidents(5)
    sock.send(b"\x00")
    assert receive() == b"\x00"
