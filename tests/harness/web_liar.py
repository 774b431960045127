"""A stand-in for `mwpool serve -c FILE` that tells the lie named in $LIE, about HTTP requests.

It runs the real server, $REAL_SERVER, and stands between the first site and its clients. It tells
the lie of every twentieth request that was served, since a fault may happen to excuse one.
"""

import contextlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

LIE = os.environ["LIE"]
LATE_BY = 4.5  # past the bound at a timeout of 500ms, but not so long as to be missing
served = itertools.count(1)


def read_message(file):
    """A request's or a reply's bytes, and whether they are whole."""
    data = b"".join(itertools.takewhile(bytes.strip, file))
    if not data:
        return b"", False
    data += b"\r\n"
    if length := re.search(rb"Content-Length: (\d+)", data):
        body = file.read(int(length[1]))
        return data + body, len(body) == int(length[1])
    if b"chunked" not in data:
        return data, True
    for line in file:
        data += line + file.read(int(line, 16) + 2)
        if int(line, 16) == 0:
            return data, True
    return data, False


def page(status, *lines):
    return "\r\n".join([f"HTTP/1.1 {status} Lie", "Content-Length: 0", *lines, "\r\n"]).encode()


def tell(reply, previous):
    """What the client gets in place of a good reply. None closes the connection."""
    head, _, body = reply.partition(b"\r\n\r\n")
    shorter = head.replace(b"Length: %d" % len(body), b"Length: %d" % (len(body) - 1))
    if LIE == "delay":
        time.sleep(LATE_BY)
    return {
        "swap": [previous],
        "alter": [reply[:-1] + bytes([reply[-1] ^ 1])],
        "shorten": [shorter + b"\r\n\r\n" + body[:-1]],
        "repeat": [reply * 2],
        "garble": [b"HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\n"],
        "fail": [page(500)],
        "blame_the_worker": [page(502)],
        "invite_a_retry": [page(503, "Retry-After: 1")],
        "drop": [],
        "hang_up": [None],
        "cut": [reply[:-1], None],
    }.get(LIE, [reply])


def relay(client, real_path):
    with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
        server.connect(real_path)
        requests, replies, previous = client.makefile("rb"), server.makefile("rb"), b""
        while (request := read_message(requests))[1]:
            server.sendall(request[0])
            reply, is_whole = read_message(replies)
            suits = b"/echo/" in request[0][:16] and b"close" not in request[0][:200]
            suits &= reply.startswith(b"HTTP/1.1 200") and len(reply) < 4000 and previous != b""
            is_victim = is_whole and suits and next(served) % 20 == 0
            if is_victim and LIE == "run_twice":
                server.sendall(request[0])
                read_message(replies)
            for data in tell(reply, previous) if is_victim else [reply]:
                if data is None:
                    is_whole = False
                else:
                    client.sendall(data)
            if not is_whole:
                break
            previous = reply
        client.shutdown(socket.SHUT_RDWR)


def accept_all(listener, real_path):
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], real_path), daemon=True).start()


def main():
    settings_path = Path(sys.argv[3])
    settings = json.loads(settings_path.read_text())
    site = next(each for each in settings["listen"] if isinstance(each, dict))
    listener = socket.create_server(("127.0.0.1", int(site["endpoint"].rpartition(":")[2])))
    real_path = str(settings_path.with_name("real.sock"))
    site["endpoint"] = f"unix:{real_path}"
    copy = settings_path.with_name("real.yaml")
    copy.write_text(json.dumps(settings))
    server = subprocess.Popen([os.environ["REAL_SERVER"], "serve", "-c", copy])
    signal.signal(signal.SIGTERM, lambda *_: server.terminate())
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    threading.Thread(target=accept_all, args=(listener, real_path), daemon=True).start()
    # Python runs handlers in this thread alone, and a signal that a relay takes does not wake it.
    while server.poll() is None:
        time.sleep(0.01)
    os._exit(server.returncode)


if __name__ == "__main__":
    main()
