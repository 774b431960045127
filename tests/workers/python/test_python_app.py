"""Resources, `around`, and what a Python handler can ask of its pool."""

import json
import os
import signal
import subprocess
import sys

import pytest
from harness import BUILD, PATIENCE, holds_for, run_cli, wait_until
from harness.python import serve_python, write_code

RESOURCES = """
    import asyncio, atexit, os, sys
    import mwpool

    app = mwpool.App()

    def note(text):
        with open("notes", "a") as notes:
            print(text, file=notes)

    def tracked(name):
        note(f"open {name}")
        try:
            yield os.getpid()
        finally:
            note(f"close {name}")

    atexit.register(note, "atexit")

    @app.resource(shared=True)
    def model():
        yield from tracked("model")

    @app.resource
    def db():
        yield from tracked("db")

    @app.resource
    async def session():
        await asyncio.sleep(0.001)
        note("open session")
        yield asyncio.get_running_loop()
        await asyncio.sleep(0.001)
        note("close session")

    @app.method("look")
    async def look():
        pid, loop = os.getpid(), asyncio.get_running_loop()
        return [model() == pid, db() == pid, session() is loop]

    @app.method("fork")
    def fork(how):
        if (child := os.fork()) == 0:
            if how == "exit":
                sys.exit(7 if db() == os.getpid() else 1)
            return "from the child"
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    """


def notes(folder):
    return (folder / "notes").read_text().splitlines()


def test_resources_open_in_order_and_close_in_reverse_once(serve):
    pool = serve_python(serve, RESOURCES)
    assert pool.call("look") == [False, True, True]
    assert pool.stop() == 0
    opened = ["open model", "open db", "open session"]
    assert notes(serve.folder) == [*opened, "close session", "close db", "atexit", "close model"]
    assert not pool.log_lines("left open")


def test_a_handlers_child_neither_answers_nor_closes_what_it_inherited(serve):
    pool = serve_python(serve, RESOURCES)
    assert pool.call("fork", "return") == 0
    assert pool.call("fork", "exit") == 7
    assert notes(serve.folder) == ["open model", "open db", "open session", "open db"]


def test_a_resource_that_fails_to_open_closes_the_earlier_ones(folder):
    write_code(folder, RESOURCES.replace('note("open session")', "1 / 0"))
    flags = ["--python", "tasks.py", "--workers", 1, "--state-dir", folder / "state"]
    done = run_cli("serve", *flags, cwd=folder)
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr and "session" in done.stderr
    assert notes(folder) == ["open model", "open db", "close db", "atexit", "close model"]


def test_a_close_that_hangs_is_an_incident_that_names_the_resource(serve):
    source = """
        import time, mwpool
        app = mwpool.App()
        app.method("retire")(mwpool.retire)

        @app.resource
        def sticky():
            yield
            time.sleep(60)
        """
    pool = serve_python(serve, source, close_timeout="300ms")
    pool.call("retire")
    incident = pool.wait_incidents()[0]
    assert incident["kind"] == "close_hung"
    assert "line 8 in sticky" in incident["stack"]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_around_wraps_every_request_and_sees_its_exception(serve, kind):
    source = f"""
        import mwpool
        app, seen = mwpool.App(), []

        @app.around
        {kind} outer():
            seen.append(mwpool.request().method)
            try:
                yield
            except KeyError as error:
                raise mwpool.HandlerError("Missing", str(error)) from error

        @app.around
        def inner():
            seen.append("inner")
            yield

        @app.method("get")
        {kind} get(key):
            return {{"seen": seen}}[key]
        """
    client = serve_python(serve, source).connect()
    assert client.error("get")["started"] is False
    assert client.error("get", "other")["type"] == "Missing"
    assert client.call("get", "seen") == ["get", "inner"] * 2


@pytest.mark.parametrize(("how", "status"), [("return", 0), ("exit", 7)])
def test_a_handlers_child_does_not_finish_its_parents_around(serve, how, status):
    source = f"""{RESOURCES}
    @app.around
    def transaction():
        yield from tracked("transaction")
    """
    assert serve_python(serve, source).call("fork", how) == status
    assert notes(serve.folder).count("close transaction") == 1


HANDLERS = """
    import asyncio, concurrent.futures, logging, os, sys, time
    import mwpool

    app = mwpool.App()
    _tries = []

    @app.method("facts", timeout=5)
    def facts():
        it = mwpool.request()
        return [it.id, it.attempt, it.waited, it.deadline - time.monotonic(), it.meta, it.job]

    @app.method("relay")
    def relay(method, *args):
        return mwpool.call(method, *args)

    @app.method("relay.own_loop")
    def relay_own_loop(method, *args):
        return asyncio.run(mwpool.acall(method, *args))

    @app.method("relay.async")
    async def relay_async(method, *args):
        return (await asyncio.gather(*(mwpool.acall(method, *args) for _ in range(3))))[0]

    @app.method("impatient")
    async def impatient():
        return await mwpool.options(timeout=0.05).acall("test.sleep", 30)

    @app.method("threads")
    def threads():
        with concurrent.futures.ThreadPoolExecutor() as executor:
            executor.submit(mwpool.fire, "from/thread", {"n": 1}).result()
            return executor.submit(mwpool.call, "test.ping").exception().message

    @app.method("until_cancelled")
    def until_cancelled():
        while not mwpool.request().cancelled:
            time.sleep(0.005)
        print("saw the cancel")

    @app.method("steady", stall_timeout=0.5)
    def steady(steps, then):
        for step in range(steps):
            time.sleep(0.05)
            mwpool.progress({"step": step})
        time.sleep(then)

    @app.method("retire")
    def retire():
        mwpool.retire()
        return os.getpid()

    @app.method("throttled")
    def throttled():
        _tries.append(1)
        if len(_tries) < 3:
            raise mwpool.Throttled
        return len(_tries)

    @app.method("described")
    def described(die):
        mwpool.describe(label="slow-kind", timeout=0.3, idempotent=die, error_reply=b"sorry")
        if die and mwpool.request().attempt == 1:
            os._exit(1)
        time.sleep(0 if die else 60)
        return mwpool.request().attempt

    @app.method("raw")
    def raw(message):
        mwpool.describe(error_reply=b"sorry about " + message)
        os._exit(1)

    @app.method("one_at_a_time")
    async def one_at_a_time():
        mwpool.describe(label="scarce", max_in_flight=1)
        _tries.append(1)
        await asyncio.sleep(0.02)
        return [len(_tries), _tries.pop()][0]

    @app.method("talk")
    async def talk(word):
        print("first", word, end=" ")
        await asyncio.sleep(0.05)
        print("second", word)
        logging.getLogger("shop").info("told %s", word)
        logging.error("failed %s\\x1b[2J", word)
        sys.stderr.write(f"unfinished {word}")
        return mwpool.request().id
    """


def serve_two_pools(serve):
    path = write_code(serve.folder, HANDLERS)
    ours = {"python": str(path), "interpreter": sys.executable, "workers": 1}
    return serve(config={"pools": {"default": ours, "other": {"modules": ["test"], "workers": 1}}})


def test_the_request_object_tells_the_truth(serve):
    client = serve_python(serve, HANDLERS).connect()
    request, attempt, waited, left, meta, job = client.call("facts", meta={"trace": "t1"})
    assert (len(request), attempt, meta, job) == (16, 1, {"trace": "t1"}, None)
    assert 0 <= waited < PATIENCE and 0 < left <= 5


def test_nested_calls_work_from_every_kind_of_handler(serve):
    client = serve_two_pools(serve).connect()
    for relay in ("relay", "relay.own_loop", "relay.async"):
        assert client.call(relay, "test.echo", {"a": b"b"}) == {"a": b"b"}
        error = client.error(relay, "absent")
        assert (error["code"], error["data"]["code"]) == ("handler", "not_found")
    assert client.error("relay", "facts")["data"]["code"] == "deadlock"
    assert client.call("relay.async", "facts", meta={"trace": "t2"})[4] == {"trace": "t2"}
    assert client.error("impatient")["data"]["code"] == "timeout"


def test_a_thread_may_fire_but_not_call(serve):
    client = serve_two_pools(serve).connect()
    client.call("event.subscribe", "from/*")
    assert "thread" in client.call("threads")
    assert client.event() == ("from/thread", {"n": 1})


def test_a_plain_function_can_see_its_cancellation(serve):
    pool = serve_python(serve, HANDLERS)
    assert pool.connect().error("until_cancelled", timeout_ms=500)["code"] == "timeout"
    pool.wait_log("saw the cancel")


def test_progress_keeps_a_request_from_stalling(serve):
    client = serve_python(serve, HANDLERS).connect()
    client.call("steady", 15, 0)
    assert client.error("steady", 1, 60)["code"] == "wedged"


def test_retire_answers_and_then_replaces_the_worker(serve):
    client = serve_python(serve, HANDLERS).connect()
    assert client.call("retire") != client.call("retire")


def test_a_throttled_request_is_tried_again(serve):
    assert serve_python(serve, HANDLERS).call("throttled") == 3


def test_a_description_outlives_its_worker(serve):
    raw = serve.endpoint("zmq+ipc")
    pool = serve_python(serve, HANDLERS, listen=[{"endpoint": raw, "opaque": "raw"}])
    client = pool.connect()
    assert client.call("described", True) == 2
    assert client.error("described", False)["code"] == "wedged"
    socket = pool.connect(raw).socket
    socket.send(b"that")
    assert socket.poll(PATIENCE * 1000) and socket.recv() == b"sorry about that"


def test_a_label_over_its_limit_waits_in_the_queue(serve):
    client = serve_python(serve, HANDLERS).connect()
    answers = client.gather([client.send("one_at_a_time") for _ in range(5)])
    assert [answer.unwrap() for answer in answers] == [1] * 5


@pytest.mark.parametrize("setup", ["", "\n    logging.basicConfig(level=logging.INFO)"])
def test_print_and_logging_are_tagged_with_their_own_request(serve, setup):
    pool = serve_python(serve, HANDLERS + setup, log_format="json")
    (pid,) = pool.worker_pids()
    client = pool.connect()
    answers = client.gather([client.send("talk", word) for word in ("ping", "pong")])
    for word, answer in zip(("ping", "pong"), answers):
        wait_until(lambda word=word: pool.log_lines("unfinished", word))
        lines = [json.loads(line) for line in pool.log_lines(word)]
        assert [(line["level"], line["message"]) for line in lines] == [
            ("info", f"first {word} second {word}"),
            ("info", f"shop: told {word}"),
            ("error", f"root: failed {word}\x1b[2J"),
            ("info", f"unfinished {word}"),
        ]
        tags = {(line["pool"], line["pid"], line["request"]) for line in lines}
        assert tags == {("default", pid, answer.unwrap())}


def test_declared_functions_stay_ordinary_outside_a_pool(folder):
    write_code(folder, RESOURCES)
    write_code(folder, HANDLERS, "handlers.py")
    script = """if True:
        import handlers, mwpool, os, tasks
        assert handlers.retire() == tasks.db() == tasks.model() == os.getpid()
        assert handlers.facts()[1] == 1 and handlers.steady(1, 0) is None
        tasks.app.close()
        try:
            handlers.relay("test.ping")
        except mwpool.Error as error:
            print(error.code)
        """
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    command = [sys.executable, "-B", "-c", script]
    assert subprocess.check_output(command, cwd=folder, env=env, timeout=60) == b"unavailable\n"
    assert notes(folder) == ["open db", "open model", "close model", "close db", "atexit"]


def test_kinds_that_share_a_limit_keep_their_own_labels(serve):
    source = """
        import time
        import mwpool

        def hold(kind):
            mwpool.describe(label="slow", max_in_flight=1)
            mwpool.describe(label=kind)
            mwpool.describe(timeout=120)
            time.sleep(120)
    """
    pool = serve_python(serve, source, workers=2)
    client = pool.connect()

    def running():
        return {each["label"]: each["pid"] for each in pool.workers(state="busy")}

    first = client.send("tasks.hold", "first")
    pid = wait_until(lambda: running().get("first"))
    client.send("tasks.hold", "second")
    holds_for(0.5, lambda: "second" not in running())
    os.kill(pid, signal.SIGKILL)
    assert client.answer(first).code == "crashed"
    assert pool.wait_incidents()[0]["label"] == "first"
    assert "tasks.hold [first]" in pool.cli("incidents").stdout
    os.kill(wait_until(lambda: running().get("second")), signal.SIGKILL)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_an_exception_that_cannot_be_read_is_still_the_answer(serve, kind):
    source = f"""
        import mwpool

        class Declined(mwpool.HandlerError):
            def __init__(self, card):
                self.card = card

        {kind} pay():
            raise Declined("visa")
        """
    error = serve_python(serve, source, timeout="5s").connect().error("tasks.pay")
    assert (error["code"], error.get("type")) == ("handler", "Declined")
    assert "no attribute 'type'" in error["message"]
