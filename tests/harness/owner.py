"""The owner's side of `mwpool executor`, with C modules in place of Python."""

import socket
import subprocess

import msgpack

from harness import proc
from harness.build import BUILD, MWPOOL, environment, find_module
from harness.clients import Client, StreamClient
from harness.waiting import PATIENCE, wait_until

TEMPLATE = BUILD / "mwpool-template"


class Owner(StreamClient):
    """Starts a server and is its one connection. Keywords go to Popen."""

    def __init__(
        self, *settings, workers=1, python=(TEMPLATE,), modules=None, env=None, prefix=(), **how
    ):
        Client.__init__(self)
        self._unpacker = msgpack.Unpacker()
        self.socket, far_socket = socket.socketpair()
        self.log_socket, far_log = socket.socketpair()
        self.socket.settimeout(PATIENCE)
        self.log_socket.settimeout(PATIENCE)
        modules = [f"modules={name}" for name in modules or ("test", "fault", find_module("probe"))]
        with far_socket, far_log:
            fds = [far_socket.fileno(), far_log.fileno()]
            flags = [f"--socket={fds[0]}", f"--log={fds[1]}", f"--workers={workers}"]
            flags += [f"--set={setting}" for setting in (*modules, *settings)]
            self.process = subprocess.Popen(
                [*prefix, MWPOOL, "executor", *flags, "--", *python],
                pass_fds=fds,
                env=environment(env),
                **how,
            )
        self.pid = self.process.pid

    def close(self):
        self.socket.close()
        self.log_socket.close()
        self.wait_exit()

    def wait_exit(self):
        return self.process.wait(PATIENCE)

    def read_log(self):
        """All of it, so this waits for the server's end."""
        return b"".join(iter(lambda: self.log_socket.recv(1 << 16), b"")).decode()

    def incident(self, error):
        [record] = self.call("pool.incidents", error["incident"])
        return record

    def start_orphan(self):
        """Has a worker block with a detached grandchild. Returns all the server's processes."""
        worker = self.call("test.pid")
        self.send("fault.orphan")

        def has_detached():
            return any(proc.session(pid) not in (worker, pid) for pid in proc.children(worker))

        wait_until(has_detached)
        return [self.pid, *proc.descendants(self.pid)]
