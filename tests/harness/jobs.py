"""The job engine behind each of its drivers, and a pool whose handlers note each run in a file."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import time

import msgpack
import pytest

from harness import proc
from harness.clients import Client, pack
from harness.python import serve_python
from harness.server import run_cli
from harness.waiting import PATIENCE, wait_until

STORE = "mwpool.store"

TASKS = """
    import fcntl, os, time, mwpool
    app = mwpool.App()

    def run(name):
        "Goes on for as long as the file NAME.hold is there."
        with open(f"{name}.runs", "a") as runs:
            print(os.getpid(), file=runs)
        while os.path.exists(f"{name}.hold"):
            time.sleep(0.005)
        return name

    app.method("once")(run)
    app.method("again", idempotent=True)(run)

    @app.method("flaky")
    def flaky(good_attempt):
        if mwpool.request().attempt < good_attempt:
            raise mwpool.HandlerError("Flaky", "not yet", mwpool.request().attempt)
        return time.time()

    @app.method("steps")
    def steps(name):
        mwpool.progress({"done": 3, "total": 4})
        return run(name)

    @app.method("stumble")
    def stumble(name):
        if mwpool.request().attempt == 1:
            mwpool.progress(0.5)
            raise mwpool.HandlerError("Flaky", "not yet")
        return run(name)

    @app.method("alone")
    def alone(name, seconds):
        "Leaves NAME.overlap if another run is under way."
        with open(f"{name}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                open(f"{name}.overlap", "w").close()
            time.sleep(seconds)
        return mwpool.request().attempt

    @app.method("throttled")
    def throttled(name):
        if os.path.exists(f"{name}.throttle"):
            run(name)
            raise mwpool.Throttled
        return name

    @app.method("large")
    def large(name):
        run(name)
        return bytes(3 << 20)

    @app.method("about")
    def about():
        return [mwpool.request().job, dict(mwpool.request().meta)]

    @app.method("echo")
    def echo(value):
        return value
"""


class NatsClient(Client):
    """The interface and the checks of the other clients, over nats-py and in MessagePack."""

    def __init__(self, network):
        async def keep(message):
            self._replies.put(message)

        super().__init__()
        self._plain = network.client(served=False)
        self._replies = queue.SimpleQueue()
        self._requests = {}
        self._inbox = self._plain.connection.new_inbox()
        self._plain.run(self._plain.connection.subscribe(f"{self._inbox}.*", cb=keep))

    def send(self, method, *args, params=None, meta=None, timeout_ms=None):
        msgid = self.expect()
        headers = {"Content-Type": "application/msgpack"}
        headers |= {"Mwpool-Meta": json.dumps(meta)} if meta else {}
        headers |= {"X-Timeout-Ms": str(timeout_ms)} if timeout_ms else {}
        data = pack(list(args) if params is None else params)
        self._requests[msgid] = (f"app.{method}", data, f"{self._inbox}.{msgid}", headers)
        self._publish(msgid)
        return msgid

    def _publish(self, msgid):
        self._plain.start(self._plain.connection.publish(*self._requests[msgid]))

    def _read(self, seconds):
        with contextlib.suppress(queue.Empty):
            message = self._replies.get(timeout=seconds)
            msgid = int(message.subject.rpartition(".")[2])
            if message.data:
                reply = msgpack.unpackb(message.data, strict_map_key=False)
                self._take([1, msgid, reply.get("error"), reply.get("result")])
            else:  # "no responders": no bridge has joined yet, and the call has not started
                time.sleep(0.01)
                self._publish(msgid)


class Driver:
    """The `jobs` fixture. Call it as `serve`; all its servers have the same jobs. It also takes:

    allow   the list of the listener that `connect` and `cli` use
    keep    how long an ended job is kept
    tracebacks  whether that listener shows them, where it does not anyway
    lease   how soon a dead server's jobs are noticed, where that takes time
    """

    engine_pool = endpoint = None

    def __init__(self, serve):
        self._serve = serve
        self.folder = serve.folder

    def cli(self, *args):
        """Runs `mwpool job ARGS`."""
        return run_cli("job", *args, "--connect", self.endpoint)

    def engine_pid(self, pool):
        (pid,) = pool.worker_pids(self.engine_pool)
        return pid

    def kill_engine(self, pool):
        pid = self.engine_pid(pool)
        os.kill(pid, signal.SIGKILL)
        pool.wait_ready(without=[pid])


class SqliteDriver(Driver):
    engine_pool = STORE

    def __init__(self, serve):
        super().__init__(serve)
        self.endpoint = serve.endpoint()

    def __call__(self, allow=None, keep=None, lease=None, tracebacks=False, **settings):
        listener = {"endpoint": self.endpoint} | ({"allow": allow} if allow else {})
        usual = {"state_dir": self.folder / "state"} | ({"jobs": {"keep": keep}} if keep else {})
        return self._serve(listen=[listener], **usual | settings)

    def connect(self):
        return self._serve.servers[-1].connect(self.endpoint)


class JetStreamDriver(Driver):
    engine_pool = "mwpool.nats"

    def __init__(self, serve, network):
        super().__init__(serve)
        self.network = network
        self.endpoint = network.node(jetstream=True).endpoint()

    def __call__(
        self, allow=None, keep=None, lease=None, tracebacks=False, state_dir=None, **settings
    ):
        """Each server has a state folder of its own, as on a machine of its own."""
        nats = {name: value for name, value in (("job_keep", keep), ("job_lease", lease)) if value}
        listener = {"tracebacks": tracebacks} | ({"allow": allow} if allow else {})
        return self.network.pool(nats, listener, **settings)

    def connect(self):
        return NatsClient(self.network)


def serve_tasks(serve, **settings):
    """`serve` may be a Driver. Every server that a test starts this way has the same jobs."""
    return serve_python(serve, TASKS, **{"state_dir": serve.folder / "state"} | settings)


def runs(folder, name):
    path = folder / f"{name}.runs"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def wait_runs(folder, name):
    return wait_until(lambda: runs(folder, name), f"{name} to run")


def finish(client, method, *params, **options):
    """Submits a job, and returns it once it has ended."""
    return client.call("job.wait", client.call("job.submit", method, params, options))


def pages(client, **wanted):
    """The ids on each page of the list."""
    found = [client.call("job.list", wanted)]
    while found[-1]["cursor"] is not None:
        found.append(client.call("job.list", wanted | {"cursor": found[-1]["cursor"]}))
    return [[job["id"] for job in page["jobs"]] for page in found]


def hold(client, folder, method, name, **options):
    """Submits a job under this name, and returns its worker's pid once it runs."""
    (folder / f"{name}.hold").touch()
    client.call("job.submit", method, [name], {"id": name} | options)
    return wait_runs(folder, name)[0]


def release(folder, name):
    (folder / f"{name}.hold").unlink()


def reload(pool, **changes):
    """With these of the server's settings changed."""
    config = json.loads(pool.config_path.read_text())
    pool.config_path.write_text(json.dumps(config | changes))
    assert pool.call("pool.reload")["needs_restart"] == []


def store_pid(pool):
    (pid,) = pool.worker_pids(STORE)
    return pid


@contextlib.contextmanager
def tampering(pid, injection, log, *options):
    """Has strace apply one of its `inject=` expressions to a process, and log those calls."""
    calls = injection.partition(":")[0]
    command = ["strace", "-q", "-e", f"trace={calls}", "-e", f"inject={injection}", *options]
    with subprocess.Popen([*command, "-o", log, "-p", str(pid)]) as strace:
        try:
            wait_until(lambda: strace.poll() is not None or int(proc.status(pid)["TracerPid"]))
            if strace.poll() is not None:
                pytest.skip("strace may not attach here")
            yield
        finally:
            strace.terminate()
            strace.wait(PATIENCE)


def kill_everything(pool):
    """The supervisor goes last, frozen, so that no child has begun an exit of its own."""
    pool.signal(signal.SIGSTOP)
    family = proc.descendants(pool.pid)
    for pid in family:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    pool.kill()
    wait_until(lambda: not any(map(proc.alive, family)), "the server's processes to die")
