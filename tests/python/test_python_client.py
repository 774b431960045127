"""The Python clients against a real server."""

import asyncio
import gc
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
import zmq
from harness import MWPOOL, PATIENCE, ROOT, Stopwatch, wait_until
from harness.build import environment

PACKAGE_PATH = ROOT / "src/python"
sys.path.insert(0, str(PACKAGE_PATH))

import mwpool  # noqa: E402

both_transports = pytest.mark.parametrize("kind", ["tcp", "zmq+ipc"])


def start(serve, endpoint, **settings):
    return serve(modules=["test", "fault"], listen=[endpoint], **settings)


def failure(function, *args, **keywords):
    with pytest.raises(mwpool.Error) as caught:
        function(*args, **keywords)
    return caught.value


def verdict(function, *args, **keywords):
    error = failure(function, *args, **keywords)
    return error.code, error.started


def wait_unanswered(pool, count):
    def unanswered():
        requests = pool.status()["requests"]
        return requests["accepted"] - requests["answered"]

    wait_until(lambda: unanswered() == count, f"{count} unanswered requests")


def run_python(*args, path=PACKAGE_PATH, **keywords):
    env = environment({"PYTHONPATH": path, "MWPOOL_PROGRAM": MWPOOL, "PYTHONDONTWRITEBYTECODE": 1})
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        env=env,
        capture_output=True,
        text=True,
        timeout=6 * PATIENCE,
        **keywords,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("kind", ["unix", "tcp", "zmq+ipc", "zmq+tcp"])
def test_results_errors_and_meta_arrive_whole(serve, kind):
    pool = start(serve, endpoint := serve.endpoint(kind))
    value = {1: [b"\xff" * 3_000_000, "é", None], "at": datetime(2026, 1, 2, tzinfo=timezone.utc)}
    with mwpool.Client(endpoint) as client:
        assert client.call("test.echo", value) == value
        assert verdict(client.call, "no.such") == ("not_found", False)
        crash = failure(client.options(meta={"trace": "t-17"}).call, "fault.crash")
    assert (crash.code, crash.started) == ("crashed", True)
    [incident] = pool.wait_incidents()
    assert (incident["id"], incident["meta"]) == (crash.incident, {"trace": "t-17"})


def test_bad_use_is_refused_with_its_cause(serve):
    for endpoint, cause in [
        ("nats://127.0.0.1:1", "subject prefix"),
        ("http://127.0.0.1:1", "not http"),
        ("tcp://127.0.0.1", "HOST:PORT"),
        ("unix:" + "x" * 200, "107"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mwpool.Client(endpoint)
    with mwpool.Client(serve().control, max_message=1000) as client:
        with pytest.raises(ValueError, match="timeout"):
            client.options(timeout=float("inf"))
        assert verdict(lambda: client.call("test.echo", 1, x=2)) == ("bad_request", False)
        with pytest.raises(TypeError, match="cannot encode"):
            client.call("test.echo", object())
        assert verdict(client.call, "test.echo", "x" * 2000) == ("too_large", False)
        assert verdict(client.call, "") == ("bad_request", False)
        assert verdict(client.fire, "mwpool/incident") == ("denied", False)
        assert client.call("test.ping") is True
    assert verdict(client.call, "test.ping") == ("cancelled", False)


def test_a_value_that_one_side_cannot_take_fails_only_its_own_call(serve):
    def decode(value):
        raise KeyError("from the hook")

    pool = serve(max_message="64K")
    deep = []
    for _ in range(40):
        deep = [deep]
    with ThreadPoolExecutor() as threads, mwpool.Client(pool.control, decode=decode) as client:
        bystander = threads.submit(verdict, client.call, "test.sleep", 600)
        wait_unanswered(pool, 1)
        with pytest.raises(KeyError):
            client.call("test.echo", {})
        assert verdict(client.call, "test.echo", deep) == ("too_large", False)
        assert client.call("test.ping") is True
    assert bystander.result() == ("cancelled", True)
    with mwpool.Client(pool.control) as client:
        assert verdict(client.call, "test.echo", bytes(4_000_000)) == ("too_large", False)
        assert client.call("test.ping") is True


def test_errors_in_text_keep_their_code_and_a_denied_subscription_raises(serve):
    endpoint = serve.endpoint()
    serve(listen=[{"endpoint": endpoint, "errors": "text", "allow": ["test.*"]}])
    with mwpool.Client(endpoint) as client:
        assert failure(client.call, "test.absent").code == "not_found"
        assert failure(client.subscribe, "*").code == "denied"


@both_transports
def test_a_frozen_server_holds_up_neither_a_call_nor_a_close(serve, kind):
    pool = start(serve, endpoint := serve.endpoint(kind))
    router = pool.router_pid()
    with mwpool.Client(endpoint) as client:
        client.call("test.ping")
        os.kill(router, signal.SIGSTOP)
        watch = Stopwatch()
        assert verdict(client.options(timeout=0.1).call, "test.ping") == ("timeout", True)
        watch.assert_at(0.35)
    watch.assert_within(1.35)
    os.kill(router, signal.SIGCONT)


@both_transports
def test_no_server_is_named_and_closing_does_not_hang(serve, kind):
    endpoint = serve.endpoint(kind)
    with mwpool.Client(endpoint, fail_fast=True) as client:
        error = failure(client.call, "test.ping")
        assert (error.code, error.started) == ("disconnected", False)
        assert endpoint in error.message
    with mwpool.Client(endpoint, timeout=0.1) as client:
        assert verdict(client.call, "test.ping") == ("timeout", False)
        client.fire("unheard")
        watch = Stopwatch()
    watch.assert_within(1)


@both_transports
def test_an_outage_fails_what_was_sent_and_keeps_the_rest(serve, kind):
    pool = start(serve, endpoint := serve.endpoint(kind))
    with ThreadPoolExecutor() as threads, mwpool.Client(endpoint) as client:
        events = client.subscribe("a/*")
        sent = threads.submit(verdict, client.call, "test.sleep", 600)
        wait_unanswered(pool, 1)
        os.kill(pool.router_pid(), signal.SIGSTOP)  # or it might answer for its dying workers
        pool.kill()
        assert sent.result() == ("disconnected", True)
        # Until then its listener may still take a connection, and a call on that is in doubt.
        wait_until(lambda: not serve.survivors(), "the old server to be gone")
        client.fire("a/later")
        waiting = threads.submit(client.call, "test.ping")
        pool = start(serve, endpoint)
        assert waiting.result() is True
        assert events.next().missed == mwpool.Event.UNKNOWN
        assert events.next().tag == "a/later"
        wait_unanswered(pool, 0)


def test_a_restart_between_two_calls_goes_unnoticed(serve):
    pool = start(serve, endpoint := serve.endpoint("tcp"))
    with mwpool.Client(endpoint) as client:
        client.call("test.ping")
        pool.stop()
        start(serve, endpoint)
        assert client.call("test.ping") is True


@both_transports
def test_threads_get_their_own_answers_and_are_released_by_close(serve, kind):
    pool = start(serve, endpoint := serve.endpoint(kind))
    with ThreadPoolExecutor(8) as threads, mwpool.Client(endpoint) as client:
        sleepers = [threads.submit(verdict, client.call, "test.sleep", 600) for _ in range(2)]
        numbers = list(range(1000))
        assert list(threads.map(lambda n: client.call("test.echo", n), numbers)) == numbers
        wait_unanswered(pool, 2)
    assert [each.result() for each in sleepers] == [("cancelled", True)] * 2
    wait_unanswered(pool, 0)


def test_threads_may_make_a_programs_first_clients_together(serve):
    script = """if True:
        import concurrent.futures, sys, threading, time
        from mwpool import Client
        assert "msgpack" not in sys.modules
        importing = threading.Event()
        def slow_down(event, args):
            if event == "import" and args[0].startswith("msgpack.") and not importing.is_set():
                importing.set()
                time.sleep(0.2)
        sys.addaudithook(slow_down)
        def ping(number):
            assert number == 0 or importing.wait(20)
            with Client(sys.argv[1]) as client:
                return client.call("test.ping")
        print(sum(concurrent.futures.ThreadPoolExecutor(6).map(ping, range(6))))
        """
    assert run_python("-c", script, serve().control).stdout == "6\n"


FORKS = """
import os, sys, threading, mwpool

with mwpool.Client(sys.argv[1]) as client:
    events = client.subscribe("done")
    thread = threading.Thread(target=lambda: [client.call("test.ping") for _ in range(500)])
    thread.start()
    for child in range(1, 4):
        if os.fork() == 0:
            assert all(client.call("test.echo", [child, n]) == [child, n] for n in range(50))
            sys.exit(0)
    assert [os.wait()[1] for _ in range(3)] == [0, 0, 0]
    thread.join()
    client.fire("done")
    assert events.next() == mwpool.Event("done", None), "the parent lost its connection"
"""


@both_transports
def test_forked_children_leave_the_parents_connection_alone(serve, kind):
    start(serve, endpoint := serve.endpoint(kind))
    assert run_python("-W", "always::ResourceWarning", "-c", FORKS, endpoint).stderr == ""


def test_an_interrupted_call_is_cancelled_and_the_client_goes_on(serve):
    pool = serve()

    def interrupt():
        wait_unanswered(pool, 1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as threads, mwpool.Client(pool.control) as client:
        threads.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            client.call("test.sleep", 600)
        wait_unanswered(pool, 0)
        assert client.call("test.ping") is True
    signal.signal(signal.SIGINT, before)


def test_an_unclosed_client_warns_and_sends_nothing(folder):
    with socket.socket(socket.AF_UNIX) as listener:
        client = mwpool.Client(f"unix:{folder}/s")
        client.fire("queued, as nobody listens yet")
        listener.bind(f"{folder}/s")
        listener.listen()
        listener.setblocking(False)
        with pytest.warns(ResourceWarning, match="unclosed mwpool.Client"):
            del client
            gc.collect()
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_an_unclosed_zeromq_client_does_not_hold_up_exit(serve):
    code = "import mwpool, sys; c = mwpool.Client(sys.argv[1]); c.fire('x'); del c"
    done = run_python("-W", "always", "-c", code, serve.endpoint("zmq+tcp"))
    assert "unclosed mwpool.Client" in done.stderr


@both_transports
def test_calls_and_connections_leave_nothing_behind(serve, kind):
    start(serve, endpoint := serve.endpoint(kind))
    places = [endpoint, serve.endpoint(kind)]
    descriptors = len(os.listdir("/proc/self/fd"))
    for place in places * 20:
        with mwpool.Client(place, fail_fast=True) as client:
            failure(client.call, "no.such")
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    with mwpool.Client(endpoint) as client:
        client.call("test.ping")
        tracemalloc.start()
        for _ in range(500):
            client.call("test.ping")
            failure(client.call, "no.such")
        gc.collect()
        grown, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert grown < 30_000


def test_a_stuck_resolver_does_not_defeat_the_deadline(serve, monkeypatch):
    start(serve, endpoint := serve.endpoint("tcp"))
    gate, resolve = threading.Event(), socket.getaddrinfo

    def gated(_host, *args, **keywords):
        gate.wait(PATIENCE)
        return resolve("127.0.0.1", *args, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", gated)
    with mwpool.Client(endpoint.replace("127.0.0.1", "pool.invalid")) as client:
        assert "looked up" in failure(client.options(timeout=0.1).call, "test.ping").message
        gate.set()
        assert client.call("test.ping") is True


def test_curve_lets_in_a_known_key_and_explains_an_unknown_one(serve, folder):
    server, known, unknown = (zmq.curve_keypair() for _ in range(3))
    (folder / "server.key").write_bytes(server[1])
    (folder / "server.key").chmod(0o600)
    (folder / "clients").mkdir()
    (folder / "clients/known.pub").write_bytes(known[0])
    endpoint = serve.endpoint("zmq+tcp")
    start(serve, {"endpoint": endpoint, "auth": "curve", "key": "server.key", "clients": "clients"})
    options = {"curve_server_key": server[0], "fail_fast": True}
    with mwpool.Client(endpoint, curve_secret_key=known[1], **options) as client:
        assert client.call("test.ping") is True
    with mwpool.Client(endpoint, curve_secret_key=unknown[1], **options) as client:
        assert "key" in failure(client.call, "test.ping").message


@both_transports
def test_a_slow_subscriber_is_told_how_many_it_missed(serve, kind):
    start(serve, endpoint := serve.endpoint(kind))
    with mwpool.Client(endpoint, max_event_size=4096) as client:
        slow, last = client.subscribe("a/[^y]*"), client.subscribe("last")
        with mwpool.Client(endpoint) as publisher:
            for number in range(300):
                publisher.fire("a/" + "x" * number + "x", number)
            publisher.fire("last")
        assert last.next().tag == "last"
        seen = []
        for event in slow:
            if event.missed:
                break
            seen.append(event.data)
        assert seen == list(range(300 - event.missed))
        assert verdict(slow.next, timeout=0) == ("timeout", False)
    assert list(slow) == []


@both_transports
def test_one_failure_or_cancel_spares_the_other_tasks(serve, kind):
    pool = start(serve, endpoint := serve.endpoint(kind))

    async def main():
        async with mwpool.AsyncClient(endpoint) as client:
            sleeper = asyncio.create_task(client.call("test.sleep", 600))
            calls = [client.call("test.echo", n) for n in range(2000)]
            late = client.options(timeout=0.2).call("test.sleep", 600)
            *results, error = await asyncio.gather(*calls, late, return_exceptions=True)
            assert (results, error.code) == (list(range(2000)), "timeout")
            sleeper.cancel()
            await asyncio.to_thread(wait_unanswered, pool, 0)
            assert await client.call("test.echo", bytes(3_000_000)) == bytes(3_000_000)
            with mwpool.Client(endpoint) as blocking:  # inside a running loop
                assert blocking.call("test.ping") is True
            pending = asyncio.create_task(client.call("test.sleep", 600))
            await asyncio.to_thread(wait_unanswered, pool, 1)
        with pytest.raises(mwpool.Error, match="cancelled: the client was closed"):
            await pending

    asyncio.run(main())
    wait_unanswered(pool, 0)


@both_transports
def test_an_async_subscription_outlives_a_restart_and_its_first_loop(serve, kind):
    pool = start(serve, endpoint := serve.endpoint(kind))
    client = mwpool.AsyncClient(endpoint)

    async def before():
        events = await client.subscribe("a/*")
        await client.fire("a/1", {"n": 1})
        await client.flush()
        assert await events.next() == mwpool.Event("a/1", {"n": 1})
        return events

    async def after(events):
        await asyncio.to_thread(pool.stop)
        gap = asyncio.create_task(events.next())
        await asyncio.to_thread(start, serve, endpoint)
        assert (await gap).missed == mwpool.Event.UNKNOWN
        await client.fire("a/2")
        tags = []
        async for event in events:
            tags.append(event.tag)
            await client.close()
        assert tags == ["a/2"]

    asyncio.run(after(asyncio.run(before())))


def test_importing_the_package_needs_no_msgpack():
    run_python("-c", "import sys; sys.modules['msgpack'] = None; from mwpool import *")


USERS_TEST = """
import mwpool.testing, pytest

pool = mwpool.testing.fixture("tasks.py")

def test_add(pool):
    assert pool.call("tasks.add", 1, 2) == pool.call("tasks.add", a=2, b=1) == 3
    with pytest.raises(mwpool.Error) as caught:
        pool.call("tasks.add", 1, "2")
    assert (caught.value.code, caught.value.type) == ("handler", "TypeError")

def test_broken_code_shows_why():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"), mwpool.testing.serve("broken.py"):
        pass
"""


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_client_alone_installs_and_starts_a_pool_for_a_users_test(folder, source):
    tree = folder / "tree"
    shutil.copytree(PACKAGE_PATH / "mwpool", tree / "src/python/mwpool")
    for name in ("src/python/pyproject.toml", "configure.ac", "LICENSE"):
        shutil.copy(ROOT / name, tree / name)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
    if source == "wheel":
        run_python("-m", "pip", "wheel", *offline, "-w", folder, tree / "src/python", path="")
        [requirement] = folder.glob("mwpool-*-py3-none-any.whl")
    else:
        git = ["git", "-C", tree, "-c", "user.name=test", "-c", "user.email=test@localhost"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
            subprocess.run([*git, *words], check=True)
        requirement = f"git+file://{tree}#subdirectory=src/python"
    run_python("-m", "pip", "install", *offline, "-t", folder / "site", requirement, path="")
    assert (folder / "site/mwpool/py.typed").exists()
    with pytest.raises(AssertionError, match="mwpool: this installation .* the client alone"):
        run_python("-m", "mwpool", "--version", path=folder / "site")

    (folder / "tasks.py").write_text("def add(a, b):\n    return a + b\n")
    (folder / "broken.py").write_text("1 / 0\n")
    (folder / "test_tasks.py").write_text(USERS_TEST)
    done = run_python("-m", "pytest", "test_tasks.py", path=folder / "site", cwd=folder)
    assert "2 passed" in done.stdout


def test_the_manuals_python_examples_run(serve, folder):
    serve("--listen", f"unix:{folder}/app.sock")
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.S)
    assert [run_python("-c", code, cwd=folder).stdout for code in examples] == [
        "{'id': 7}\ntimeout\nuser/read\n",
        "[0, 1, 2]\nuser/read\n",
        "0\n1\n2\n",
    ]


def test_a_call_behind_one_that_was_too_large_is_sent_again(serve):
    pool = serve(max_message="64K")
    with ThreadPoolExecutor() as threads, mwpool.Client(pool.control) as client:
        # This keeps the refusing connection open, so that the next call is written to it.
        earlier = threads.submit(client.call, "test.sleep", 1)
        wait_unanswered(pool, 1)
        assert verdict(client.call, "test.echo", bytes(100_000)) == ("too_large", False)
        assert client.call("test.echo", 1) == 1
        assert earlier.result() is True
