"""A pool whose handlers note each run in a file, and ways to look at its job store."""

import contextlib
import os
import signal

from harness import proc
from harness.python import serve_python
from harness.waiting import wait_until

STORE = "mwpool.store"

TASKS = """
    import os, time, mwpool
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

    @app.method("throttled", idempotent=True)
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


def serve_tasks(serve, **settings):
    """Every server that a test starts this way has the same state folder."""
    return serve_python(serve, TASKS, **{"state_dir": serve.folder / "state"} | settings)


def runs(folder, name):
    path = folder / f"{name}.runs"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def hold(pool, folder, method, name, **options):
    """Submits a job under this name, and returns its worker's pid once it runs."""
    (folder / f"{name}.hold").touch()
    pool.call("job.submit", method, [name], {"id": name} | options)
    return wait_until(lambda: runs(folder, name), f"{name} to run")[0]


def release(folder, name):
    (folder / f"{name}.hold").unlink()


def store_pid(pool):
    (pid,) = pool.worker_pids(STORE)
    return pid


def kill_everything(pool):
    family = proc.descendants(pool.pid)
    pool.kill()
    for pid in family:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(proc.alive, family)), "the server's processes to die")
