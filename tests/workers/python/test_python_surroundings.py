"""What each request to a Python worker starts from: its context, directory and children."""

import os
import socket
import subprocess

import pytest
from harness import holds_for, proc, wait_until
from harness.python import interpreters, serve_python, virtual_environment
from harness.server import background

# Serves a function as NAME.plain and as NAME.coroutine.
BOTH_WAYS = """
    def _serve_both_ways(name, function):
        async def coroutine(*args):
            await asyncio.sleep(0)
            return function(*args)

        app.method(f"{name}.plain")(function)
        app.method(f"{name}.coroutine")(coroutine)
    """
kinds = pytest.mark.parametrize("kind", ["plain", "coroutine"])
preloads = pytest.mark.parametrize("preload", [False, True])

CONTEXT = f"""
    import asyncio, contextvars, decimal, mwpool

    app = mwpool.App()
    {BOTH_WAYS}
    names = "imported", "opened", "awaited", "around", "unset"
    variables = {{name: contextvars.ContextVar(name, default=None) for name in names}}
    variables["imported"].set("boot")
    after = []

    @app.resource
    async def awaited():
        await asyncio.sleep(0.001)
        token = variables["awaited"].set("boot")
        yield
        variables["awaited"].reset(token)
        print("reset to", variables["awaited"].get())

    @app.resource
    def opened():
        variables["opened"].set(variables["awaited"].get())

    @app.around
    def tag():
        variables["around"].set(variables["around"].get() or mwpool.request().method)
        yield
        after.append(variables["unset"].get())

    def swap(value):
        seen = [variable.get() for variable in variables.values()], decimal.getcontext().prec
        for variable in variables.values():
            variable.set(value)
        decimal.getcontext().prec = 3
        return [*seen, list(after)]

    _serve_both_ways("swap", swap)
    """


@preloads
@pytest.mark.parametrize("python", interpreters())
@pytest.mark.parametrize(("setup", "digits"), [("", 28), ("decimal.getcontext().prec = 50", 50)])
def test_each_request_starts_from_the_context_of_the_boot(serve, python, preload, setup, digits):
    pool = serve_python(serve, CONTEXT + setup, interpreter=python, preload=preload)
    methods = ["swap.plain", "swap.coroutine", "swap.coroutine", "swap.plain", "swap.plain"]
    for number, method in enumerate(methods):
        values, precision, seen_by_around = pool.call(method, number)
        assert (values, precision) == (["boot", "boot", "boot", method, None], digits)
        assert seen_by_around == list(range(number))
    assert pool.stop() == 0
    assert pool.log_lines("reset to None")


def test_requests_that_arrive_together_share_no_context_where_the_boot_set_nothing(serve):
    source = f"""
    import asyncio, contextvars, mwpool

    app, user = mwpool.App(), contextvars.ContextVar("user", default=None)
    {BOTH_WAYS}
    _serve_both_ways("swap", lambda name: [user.get(), name and user.set(name)][0])
    """
    client = serve_python(serve, source).connect()
    calls = [(f"swap.{kind}", name) for kind in ("plain", "coroutine") for name in ("", "ann")]
    answers = client.gather([client.send(*call) for call in calls * 100])
    assert {answer.unwrap() for answer in answers} == {None}


@pytest.mark.slow
@kinds
def test_numpys_errstate_is_the_boots_in_each_request(serve, kind):
    source = f"""
    import asyncio, mwpool, numpy

    app = mwpool.App()
    {BOTH_WAYS}
    numpy.seterr(divide="raise")
    _serve_both_ways("swap", lambda: numpy.seterr(divide="ignore")["divide"])
    """
    pool = serve_python(serve, source, interpreter=f"{virtual_environment('django')}/bin/python")
    assert [pool.call(f"swap.{kind}") for _ in range(2)] == ["raise"] * 2


DJANGO = """
    import asyncio, functools, mwpool

    opened, together = [], []

    @functools.cache
    def _set_up():
        global cache, connection, sync_to_async, timezone, translation
        import django
        from django.conf import settings

        redis = "django.core.cache.backends.redis.RedisCache"
        settings.configure(
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}},
            CACHES={
                "default": {"BACKEND": redis, "LOCATION": mwpool.config()["redis"]},
                "broken": {"BACKEND": "absent.Cache"},
            },
        )
        django.setup()
        from asgiref.sync import sync_to_async
        from django.core.cache import cache
        from django.db import connection
        from django.db.backends.signals import connection_created
        from django.utils import timezone, translation

        connection_created.connect(lambda **_: opened.append(1), weak=False)

    if mwpool.config()["at_import"]:
        _set_up()
        translation.activate("en-us")
        timezone.activate("America/Chicago")

    def _query():
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")

    def _swap():
        seen = [translation.get_language(), timezone.get_current_timezone_name(), len(opened)]
        translation.activate("de")
        timezone.activate("Asia/Tokyo")
        return seen

    def plain():
        _set_up()
        _query()
        cache.set("key", 1)
        return _swap()

    async def _store():
        await cache.aset("key", 1)

    async def coroutine():
        _set_up()
        await sync_to_async(_query)()
        await asyncio.create_task(_store())
        return _swap()

    async def meet(count):
        _set_up()
        together.append(cache._cache)
        while len(together) < count:
            await asyncio.sleep(0.005)
        return id(cache._cache)
    """


@pytest.fixture
def redis_port(serve):
    port = serve.port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with background(command, cwd=serve.folder, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in line for line in server.stdout)
        yield port


def redis_connections(port):
    """How many it has ever accepted, this one too."""
    with socket.create_connection(("127.0.0.1", port), timeout=30) as link:
        link.sendall(b"INFO stats\r\n")
        with link.makefile() as lines:
            return next(int(line.split(":")[1]) for line in lines if "connections_received" in line)


@pytest.mark.slow
@pytest.mark.xdist_group("django")
@kinds
@pytest.mark.parametrize("environment", ["django", "django4"])
@pytest.mark.parametrize(("at_import", "preload"), [(True, False), (True, True), (False, False)])
def test_django_keeps_its_connections_and_not_its_language(
    serve, redis_port, environment, kind, at_import, preload
):
    config = {"redis": f"redis://127.0.0.1:{redis_port}", "at_import": at_import}
    python = f"{virtual_environment(environment)}/bin/python"
    pool = serve_python(serve, DJANGO, interpreter=python, preload=preload, pool={"config": config})
    for _ in range(10):
        assert pool.call(f"tasks.{kind}") == ["en-us", "America/Chicago", 1]
    # A request that itself imports Django has a client of its own.
    assert redis_connections(redis_port) - 1 == (1 if at_import else 2)

    client = pool.connect()
    rounds = [client.gather([client.send("tasks.meet", n) for _ in range(3)]) for n in (3, 6)]
    first, second = ({answer.unwrap() for answer in answers} for answers in rounds)
    assert len(first) == 3 and first == second


DIRECTORY = f"""
    import asyncio, ctypes, os, pickle, time, mwpool
    from os import chdir

    app = mwpool.App()
    {BOTH_WAYS}
    os.makedirs("home", exist_ok=True)
    root, gate = os.open("/", os.O_PATH), []
    assert pickle.loads(pickle.dumps(chdir)) is chdir and chdir in os.supports_fd

    @app.resource
    def home():
        chdir("home")
        yield
        print("closed in", os.path.basename(os.getcwd()))

    def in_c():
        ctypes.CDLL(None).chdir(b"/")
        time.sleep(0.001)

    def leave(how):
        found = os.getcwd()
        {{"chdir": lambda: chdir("/"), "fchdir": lambda: os.fchdir(root), "c": in_c}}[how]()
        return found

    _serve_both_ways("leave", leave)
    app.method("open_gate")(lambda: gate.append(1))

    @app.method("stay")
    async def stay():
        chdir("/")
        while not gate:
            await asyncio.sleep(0.005)
        return os.getcwd()
    """


@kinds
@pytest.mark.parametrize("how", ["chdir", "fchdir", "c"])
def test_the_working_directory_is_put_back(serve, kind, how):
    pool = serve_python(serve, DIRECTORY, preload=False)
    client = pool.connect()
    answers = client.gather([client.send(f"leave.{kind}", how) for _ in range(200)])
    if kind == "coroutine":  # those overlapped
        answers = [client.answer(client.send("leave.coroutine", how)) for _ in range(5)]
    assert {answer.unwrap() for answer in answers} == {str(serve.folder / "home")}
    assert pool.stop() == 0
    assert pool.log_lines("closed in home")


def test_the_working_directory_stays_while_a_request_is_in_flight(serve):
    pool = serve_python(serve, DIRECTORY, preload=False)
    client = pool.connect()
    staying = client.send("stay")
    (pid,) = pool.wait_busy("stay")
    (serve.folder / "home").rename(serve.folder / "moved")
    client.call("open_gate")
    assert client.answer(staying).unwrap() == "/"
    wait_until(lambda: os.readlink(f"/proc/{pid}/cwd") == str(serve.folder / "moved"))


CHILDREN = """
    import os, subprocess

    _children = []

    def start():
        for alone in (False, True):
            _children.append(subprocess.Popen(["sh", "-c", "exit 3"], start_new_session=alone))
        return [child.pid for child in _children]

    def collect():
        return [child.wait() for child in _children]

    def shell(script):
        return [int(pid) for pid in subprocess.check_output(script, shell=True).split()]
    """


def test_a_childs_exit_status_waits_however_late_it_is_asked_for(serve):
    methods = {f"tasks.{name}": {"timeout": "30s"} for name in ("start", "collect", "shell")}
    pool = serve_python(serve, CHILDREN, timeout="100ms", methods=methods)
    children = pool.call("tasks.start")
    # Each orphan that goes shows that the worker has looked at its zombies again.
    for _ in range(3):
        (orphan,) = pool.call("tasks.shell", "setsid sh -c 'sleep 0.2 >/dev/null & echo $!'")
        wait_until(lambda orphan=orphan: proc.state(orphan) is None, "the orphan to be reaped")
    assert [proc.state(child) for child in children] == ["Z", "Z"]
    assert pool.call("tasks.collect") == [3, 3]


def test_a_worker_with_too_many_zombies_is_replaced_and_they_go(serve):
    pool = serve_python(serve, CHILDREN)
    first = pool.worker_pids()
    script = "for i in $(seq 150); do (sleep 0.05 >/dev/null & echo $!); done"
    orphans = pool.call("tasks.shell", script)
    holds_for(1.5, lambda: pool.worker_pids() == first)
    orphans += pool.call("tasks.shell", script)
    pool.wait_ready(without=first)
    wait_until(lambda: not any(map(proc.state, orphans)), "the zombies to go")
    pool.wait_log("dead children")
