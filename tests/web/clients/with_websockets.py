"""Usage: with_websockets.py URL [MARK]  Talks to /echo, and prints how the talk ended.

With MARK it makes that file and waits for the server to close, in place of saying goodbye."""

import json
import os
import sys
from pathlib import Path

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

url = sys.argv[1].replace("http", "ws", 1) + "/echo"
with connect(url, subprotocols=["chat"], proxy=None, max_size=None, open_timeout=60) as socket:
    assert socket.subprotocol == "chat"
    assert socket.recv(60) == "hello stranger"
    for message in ("grüß dich", b"\0\xff", os.urandom(3 << 20), "é" * 500_000):
        socket.send(message)
        assert socket.recv(60) == message
    socket.send(["in ", "three ", "frames"])
    assert socket.recv(60) == "in three frames"
    assert socket.ping().wait(60)
    if len(sys.argv) > 2:
        Path(sys.argv[2]).touch()
    else:
        socket.send("bye")
    try:
        sys.exit(f"one message too many: {socket.recv(60)!r}")
    except ConnectionClosed:
        print(json.dumps([socket.close_code, socket.close_reason]))
