"""A stand-in for `mwpool serve -c FILE` that tells one lie, named in $LIE.

It runs the real server, $REAL_SERVER, and stands between it and the clients of the unix listener.
"""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgpack
import proc

LIE = os.environ["LIE"]
METHOD = os.environ.get("VICTIM_METHOD", "stress.work")
AFTER = 20  # honest answers
LATE_BY = 2.8  # past a short deadline and its allowances, but not so long as to be missing
SPARE_MSGID = 0xFFFFFFF0
JOB_LIES = {  # each is told between a kill and the next start
    "forget_jobs": "DELETE FROM jobs",
    "rerun_jobs": "UPDATE jobs SET state = 0, ended = NULL",
}
STREAM_LIES = {  # each is told of an item, where this follows it
    "skip_item": "item",
    "repeat_item": "item",
    "swap_items": "item",
    "cross_items": "item",
    "delay_item": "item",
    "drop_last_item": "success",
    "answer_before_item": "success",
    "drop_item_before_crash": "crashed",
    "retry_after_item": "crashed",
}
hoard = []
lie_is_whole = threading.Event()  # a stop must not get in between its halves
lie_is_whole.set()


def refusal(code, started):
    return {"code": code, "message": "a lie", "started": started}


class Relay:
    """One client's connection. The lie is told of one request, the victim."""

    def __init__(self, client, real_path):
        self.client = client
        self.server = socket.socket(socket.AF_UNIX)
        self.server.connect(real_path)
        self.lock = threading.Lock()
        self.count = 0
        self.victim = None
        self.previous_result = None
        for source, take in ((client, self.on_request), (self.server, self.on_message)):
            threading.Thread(target=self.pump, args=(source, take), daemon=True).start()

    def pump(self, source, take):
        unpacker = msgpack.Unpacker()
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                unpacker.feed(data)
                for message in unpacker:
                    take(message)

    def send(self, *messages):
        with self.lock:
            self.client.sendall(b"".join(map(msgpack.packb, messages)))

    def reply(self, *answer):
        self.send([1, *answer])

    def choose(self, msgid):
        self.victim = msgid
        Path(os.environ["VICTIM_FILE"]).write_text(str(msgid))

    def suits(self, request):
        has_deadline = len(request) == 5
        return request[2] == METHOD and has_deadline == (LIE in ("drop", "delay"))

    def on_request(self, request):
        self.count += 1
        if LIE == "hoard":
            time.sleep(0.02)
        if request[2] == "pool.reload":
            time.sleep(LATE_BY)
            return self.reply(request[1], refusal("unavailable", True), None)
        if self.victim is None and self.count > AFTER and self.suits(request):
            self.choose(msgid := request[1])
            if LIE == "run_twice":
                self.server.sendall(msgpack.packb([0, SPARE_MSGID, *request[2:]]))
            elif LIE == "invent":
                return self.reply(msgid, None, [msgid, request[3][3]])
            elif LIE == "fail_unrun":
                return self.reply(msgid, refusal("overloaded", False), None)
            elif LIE == "refuse_then_run":
                lie_is_whole.clear()
                self.reply(msgid, refusal("timeout", False), None)
                time.sleep(0.2)
            elif LIE == "hang_up":
                return self.client.shutdown(socket.SHUT_RDWR)
        return self.server.sendall(msgpack.packb(request))

    def on_message(self, message):
        if message[0] == 1:
            self.on_answer(message)
        else:
            self.send(message)

    def on_answer(self, answer):
        _, msgid, error, result = answer
        lie = LIE if msgid == self.victim else None
        if lie:
            lie_is_whole.set()
        if msgid == SPARE_MSGID or lie in ("drop", "refuse_then_run"):
            return
        if lie == "delay":
            threading.Timer(LATE_BY, self.reply, answer[1:]).start()
        elif lie == "swap":
            self.reply(msgid, None, self.previous_result)
        elif lie == "swap_error":
            self.reply(msgid, refusal("handler", True) | {"type": "planned", "data": 1}, None)
        elif lie == "deny_the_run":
            self.reply(msgid, refusal("overloaded", False), None)
        elif lie == "blame_the_worker":
            self.reply(msgid, refusal("handler", True), None)
        else:
            self.reply(msgid, error, result)
        if lie == "repeat":
            self.reply(msgid, error, result)
        self.previous_result = result or self.previous_result


class StreamRelay(Relay):
    """Keeps each stream's latest item back, until what follows it suits the lie."""

    def __init__(self, client, real_path):
        self.requests = {}
        self.kept = {}
        self.first_item = None
        self.withheld = None
        super().__init__(client, real_path)

    def on_request(self, request):
        if request[0] == 0:
            self.requests[request[1]] = request
        if LIE == "ignore_acks" and request[0] == 0 and len(request) == 5:
            request[4].pop("ack", None)
        self.server.sendall(msgpack.packb(request))

    def on_message(self, message):
        is_item = message[0] == 2
        msgid = message[2][0] if is_item else message[1]
        kind = "item" if is_item else message[2]["code"] if message[2] else "success"
        kept = self.kept.pop(msgid, None)
        if msgid == SPARE_MSGID:
            return None if is_item else self.send(self.withheld)
        if self.victim is None and self.can_lie(msgid, kind, kept, message):
            self.choose(msgid)
            return self.lie(kept, message)
        if kept:
            self.send(kept)
        if is_item and self.victim is None:
            self.kept[msgid] = message
            self.first_item = self.first_item or message
            return None
        return self.send(message)

    def can_lie(self, msgid, kind, kept, message):
        method = self.requests[msgid][2]
        if LIE == "shorten_list":
            return kind == "success" and "stream" in method and message[3]
        if LIE == "retry_after_item" and not method.endswith("again"):
            return False
        return kept and kind == STREAM_LIES.get(LIE) and msgid != self.first_item[2][0]

    def lie(self, item, then):
        if LIE == "shorten_list":
            self.reply(self.victim, None, then[3][:-1])
        elif LIE == "repeat_item":
            self.send(item, item, then)
        elif LIE in ("swap_items", "answer_before_item"):
            self.send(then, item)
        elif LIE == "cross_items":
            self.send([2, "stream.item", [self.victim, self.first_item[2][1]]], item, then)
        elif LIE == "delay_item":
            self.send(item)
            time.sleep(LATE_BY)
            self.send(then)
        elif LIE == "retry_after_item":
            self.send(item)
            self.withheld = then
            *call, options = self.requests[self.victim][2:]
            self.server.sendall(msgpack.packb([0, SPARE_MSGID, *call, options | {"ack": False}]))
        else:
            self.send(then)


def accept_all(path, real_path):
    while not os.path.exists(real_path):
        time.sleep(0.01)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    listener.listen()
    relay = StreamRelay if LIE in (*STREAM_LIES, "shorten_list", "ignore_acks") else Relay
    while True:
        relay(listener.accept()[0], real_path)


def grow():
    for _ in range(200):
        hoard.append((b"x" * 1_000_000, [os.dup(0) for _ in range(4)]))
        time.sleep(float(os.environ["GROW_FOR"]) / 200)


def stop(server):
    lie_is_whole.wait(10)
    for child in proc.children(server.pid) if LIE == "skip_closing" else ():
        if "mwpool: worker" in proc.read(child, "cmdline"):
            os.kill(child, signal.SIGKILL)
    server.terminate()


def tamper_with_jobs(path):
    if LIE in JOB_LIES and path.exists():
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript(JOB_LIES[LIE])


def main():
    settings_path = Path(sys.argv[3])
    settings = json.loads(settings_path.read_text())
    path = settings["listen"][0].removeprefix("unix:")
    settings["listen"][0] += ".real"
    paths = {path: path + ".real"}
    if LIE == "fail_reload_late":
        state_dir = settings_path.parent / settings["state_dir"]
        state_dir.mkdir(exist_ok=True)
        settings["state_dir"] += ".real"
        paths[f"{state_dir}/control.sock"] = f"{state_dir}.real/control.sock"
    # The server never sees a later edition, so every reload is a lie.
    copy = settings_path.with_name("real.yaml")
    copy.write_text(json.dumps(settings))
    tamper_with_jobs(settings_path.parent / settings["state_dir"] / "jobs.db")
    server = subprocess.Popen([os.environ["REAL_SERVER"], "serve", "-c", copy])
    signal.signal(signal.SIGTERM, lambda *_: stop(server))
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for ends in paths.items():
        threading.Thread(target=accept_all, args=ends, daemon=True).start()
    if LIE == "hoard":
        threading.Thread(target=grow, daemon=True).start()
    if LIE == "leave_process":
        subprocess.Popen(["sleep", "60"], start_new_session=True)
    # Python runs handlers in this thread alone, and a signal that a relay takes does not wake it.
    while server.poll() is None:
        time.sleep(0.01)
    for path in paths if LIE != "leave_socket" else ():
        os.unlink(path)
    os._exit(1 if LIE == "exit_badly" else 0)


if __name__ == "__main__":
    main()
