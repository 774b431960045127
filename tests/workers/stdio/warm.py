"""A warm program that misbehaves on request. It is naive on purpose: any line that it was not
told to expect, even a blank one, kills it. Its first argument chooses how it starts and ends."""

import base64
import ctypes
import json
import os
import pathlib
import select
import selectors
import signal
import subprocess
import sys
import threading
import time

MODE = sys.argv[1] if len(sys.argv) > 1 else ""
kept = []
request = {}
served = 0


class Silent(Exception):
    """The method has answered in its own way, or will not."""


def write(data, fd=1):
    while data:
        data = data[os.write(fd, data) :]


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def echo(*args, **named):
    return named or list(args)


def as_sent():
    return line


def whoami():
    return [os.getpid(), served]


def raw(text, errors=""):
    """Writes these, with the request's id for ID and the one before it for OLD."""
    text = base64.b64decode(text["$bytes"]) if isinstance(text, dict) else text.encode()
    write(errors.encode(), 2)
    write(text.replace(b"ID", b"%d" % request["id"]).replace(b"OLD", b"%d" % (request["id"] - 1)))
    raise Silent


def large(before, size, after):
    raw(before + "x" * size + after)


def die(status, text=""):
    try:
        raw(text, "last words\n")
    finally:
        if status < 0:
            os.kill(os.getpid(), -status)
        os._exit(status)


def die_once(path):
    if not os.path.exists(path):
        pathlib.Path(path).touch()
        die(1)
    return "again"


def last(seconds):
    """Answers, and exits a little later without reading on."""
    send(id=request["id"], result=os.getpid())
    write(b"leaving\n", 2)
    time.sleep(seconds)
    os._exit(7)


def hang(spinning=False):
    write(b"stuck here\n", 2)
    while True:
        if not spinning:
            time.sleep(60)


def shut():
    os.close(1)
    hang()


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)
    return path


def chatter(size):
    """Answers, and then writes much before it reads again."""
    send(id=request["id"], result=None)
    for fd in (1, 2):
        write((b"y" * 99_999 + b"\n") * (size // 100_000), fd)
    raise Silent


def grow(megabytes, then_hang=False):
    kept.append(b"x" * (megabytes << 20))
    return hang() if then_hang else os.getpid()


def family():
    """Its own pid, a child's, and that of an orphan in a session of its own."""
    child = subprocess.Popen(["sleep", "60"])
    script = "sleep 60 >/dev/null & echo $!"
    orphan = subprocess.check_output(["sh", "-c", script], start_new_session=True)
    return [os.getpid(), child.pid, int(orphan)]


def beat(times, gap):
    for number in range(times):
        time.sleep(gap)
        send(method="call.progress", params=[request["id"], number])
    return times


def items(count, size=0, heeds=True, then=None):
    """Notes in a file how many it has sent. With a count of -1 there is no end."""
    number = 0
    while number != count and not (heeds and select.select([0], [], [], 0)[0]):
        send(method="stream.item", params=[request["id"], [number, "x" * size]])
        number += 1
        if size > 0:
            with open("sent", "ab") as sent:
                sent.write(b".")
    return die(1) if then == "die" else then


def items_until_input():
    """Answers once it has been sent stream.cancel, which it reads only with the next request."""
    items(-1)
    send(id=request["id"], result=None)
    while time.process_time() < 0.2:
        pass
    raise Silent


def double(values):
    for index, value in enumerate(values):
        if value == "die":
            die(1)
        if value == "bad":
            error = {"code": -32602, "message": "no number"}
            send(method="batch.error", params=[request["id"], index, error])
    return [[value * 2, len(values)] for value in values if value != "skip"]


def bad_member():
    send(method="batch.error", params=[request["id"], 99, "none such"])
    time.sleep(0.1)


def start():
    if MODE == "broken":
        time.sleep(0.2)
        sys.exit("no model here")
    if MODE == "stuck":
        hang()
    if MODE == "eager":
        threading.Thread(target=os.read, args=(0, 1), daemon=True).start()
        while time.process_time() < 0.3:
            pass
        sys.exit("the model is corrupt")
    if MODE == "restless":
        threading.Thread(target=hang, args=(True,), daemon=True).start()
    if MODE == "heavy":
        grow(64)
    if MODE == "stubborn":
        signal.signal(signal.SIGTERM, lambda *_: write(b"got TERM\n", 2))
    if MODE.endswith("Selector"):
        with getattr(selectors, MODE)() as selector:
            selector.register(0, selectors.EVENT_READ)
            selector.select()
    if MODE == "hidden":
        ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, so that /proc says little
    if MODE == "peeking":
        while not select.select([0], [], [], 0)[0]:
            time.sleep(0.05)


start()
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "stream.cancel" and MODE != "unaware":
        continue
    served += 1
    method, params = globals()[request["method"]], request["params"]
    try:
        result = method(**params) if isinstance(params, dict) else method(*params)
    except Silent:
        continue
    if MODE == "printing":
        print(json.dumps({"id": request["id"], "result": result}))
    else:
        send(id=request["id"], result=result)
write(b"saw the end\n", 2)
if MODE == "stubborn":
    hang()
