"""Results that cannot be sent, memory that runs out, and arguments that do not fit."""

import os
import resource
import signal

import pytest
from harness import proc, wait_until
from harness.build import SANITIZED, compile_module
from harness.jobs import STORE, hold, release, serve_tasks, store_pid
from harness.python import interpreters, serve_python, write_code

kinds = pytest.mark.parametrize("kind", ["def", "async def"])
uncapped = pytest.mark.skipif(SANITIZED, reason="a sanitizer cannot run under RLIMIT_AS")

TRANSACTIONS = """
    import sqlite3, mwpool

    def encode(value):
        raise OverflowError("from the hook") if value == {{"hook"}} else TypeError("no such type")

    app = mwpool.App(encode=encode)

    @app.resource
    def db():
        connection = sqlite3.connect("db")
        connection.execute("CREATE TABLE rows (n)")
        yield connection
        connection.close()

    @app.around
    {kind} transaction():
        with db():
            yield

    @app.around
    def meddle():
        try:
            yield
        except Exception:
            {then}

    @app.method("insert")
    {kind} insert(text):
        db().execute("INSERT INTO rows VALUES (1)")
        return eval(text)

    @app.method("count")
    {kind} count():
        return db().execute("SELECT count(*) FROM rows").fetchone()[0]
    """


@kinds
@pytest.mark.parametrize("then", ["raise", "pass", "raise mwpool.HandlerError('Own', 'hidden')"])
def test_around_rolls_back_when_the_result_cannot_be_sent(serve, kind, then):
    pool = serve_python(serve, TRANSACTIONS.format(kind=kind, then=then), max_message="1M")
    client = pool.connect()
    for text, code, error_type in [
        ("object()", "handler", "bad_result"),
        ("{'hook'}", "handler", "bad_result"),
        ("'\\ud800'", "handler", "bad_result"),
        ("bytes(2 << 20)", "too_large", None),
        ("bytes((1 << 20) - 6)", "too_large", None),  # only with the message around it
        ("[" * 30 + "]" * 30, "too_large", None),
    ]:
        error = client.error("insert", text)
        assert (error["code"], error.get("type"), client.call("count")) == (code, error_type, 0)
    assert (client.call("insert", "[1, 'a']"), client.call("count")) == ([1, "a"], 1)
    assert pool.stop() == 0
    assert len(pool.log_lines("cannot be sent")) == 6 and not pool.log_lines("mw_return")


@kinds
def test_around_rolls_back_when_its_caller_cannot_be_given_the_plain_spelling(serve, kind):
    source = TRANSACTIONS.format(kind=kind, then="raise")
    client = serve_python(serve, source, max_message="1M").connect()
    long_integer = "1 << 10**6"
    for text, code in [
        (long_integer, "too_large"),
        ("__import__('numpy').zeros(400_000, 'f2')", "too_large"),
        ("mwpool.Ext(-63, b'')", "handler"),
    ]:
        assert (client.error("insert", text)["code"], client.call("count")) == (code, 0)
    assert client.call("insert", "2**64") == str(2**64)

    # Neither of these is spelled for its caller.
    client.notify("insert", long_integer)
    job = client.call("job.submit", "insert", [long_integer])
    wait_until(lambda: client.call("job.counts")["done"] == 1)
    assert (client.error("job.get", job)["code"], client.call("count")) == ("too_large", 3)


JOBS = """
    import mwpool

    def encode(value):
        raise MemoryError if value == {"memory"} else TypeError("no such type")

    app = mwpool.App(encode=encode)
    app.method("once")(lambda text: eval(text))
    app.method("again", idempotent=True)(lambda text: eval(text))
    """
C_JOBS = r"""
    #include <mwpool/worker.h>

    static void invalid(struct mw_request *request)
    {
        mw_return(request, mw_text("\xff"));
    }

    static void large(struct mw_request *request)
    {
        static char zeros[5 << 20];

        mw_return(request, mw_bytes(zeros, sizeof(zeros)));
    }

    MW_MODULE(.methods = MW_METHODS({.name = "c.invalid", .handler = invalid},
                                    {.name = "c.large", .handler = large, .idempotent = true}));
    """


@pytest.mark.parametrize("store", ["sqlite", "nats"])
def test_a_job_that_has_returned_is_not_run_again(serve, request, store):
    settings = {
        "python": str(write_code(serve.folder, JOBS)),
        "interpreter": interpreters()[0],
        "modules": ["test", compile_module(C_JOBS, serve.folder / "jobs.so")],
        "max_message": "4M",
    }
    if store == "nats":
        network = request.getfixturevalue("network")
        network.node("max_payload: 65536", jetstream=True)
        network.pool(**settings)
        client = network.client()
    else:
        client = serve(jobs={"max_size": "2M"}, **settings).connect()

    def outcome(method, *params):
        job = client.call("job.submit", method, params, {"retries": 3, "backoff_ms": 1})
        record = client.call("job.wait", job)
        return record["error"].get("type") or record["error"]["code"], record["attempts"]

    for method in ("once", "again"):
        assert outcome(method, "object()") == ("bad_result", 1)
        assert outcome(method, "{'memory'}") == ("bad_result", 1)
        assert outcome(method, "bytes(5 << 20)") == ("too_large", 1)
        assert outcome(method, "bytes(3 << 20)") == ("too_large", 1)  # for the store alone
        assert outcome(method, "1 / 0") == ("ZeroDivisionError", 4)
    assert outcome("c.invalid") == ("bad_result", 1)
    assert outcome("c.large") == ("too_large", 1)


def test_a_job_whose_result_the_router_cannot_pass_on_is_not_run_again(serve):
    """Two results are more than a stopped store's channel holds without a new descriptor."""
    pool = serve_tasks(serve, workers=2, methods={"large": {"idempotent": True}})
    client, router, store = pool.connect(), pool.router_pid(), store_pid(pool)
    names = ["first", "second"]
    for name in names:
        hold(pool, serve.folder, "large", name, retries=3, backoff_ms=1)

    def are_idle():
        (ours,) = (each for each in client.call("pool.status")["pools"] if each["name"] != STORE)
        return all(worker["state"] == "idle" for worker in ours["workers"])

    assert not are_idle()
    limits = resource.prlimit(router, resource.RLIMIT_NOFILE)
    resource.prlimit(router, resource.RLIMIT_NOFILE, (0, limits[1]))
    os.kill(store, signal.SIGSTOP)
    wait_until(lambda: proc.state(store) == "T")
    for name in names:
        release(serve.folder, name)
    wait_until(are_idle)
    os.kill(store, signal.SIGCONT)
    resource.prlimit(router, resource.RLIMIT_NOFILE, limits)
    jobs = [client.call("job.wait", name) for name in names]
    outcomes = {(job["error"] and job["error"]["code"], job["attempts"]) for job in jobs}
    assert outcomes == {(None, 1), ("overloaded", 1)}


C_CRAMPED = r"""
    #include <fcntl.h>
    #include <mwpool/worker.h>
    #include <stdio.h>
    #include <sys/resource.h>
    #include <unistd.h>

    static char binary[32 << 20] = "\xc6\x01\xff\xff\xfb";

    static void cap(void)
    {
        FILE *statm = fopen("/proc/self/statm", "r");
        rlim_t pages = 0;

        if (fscanf(statm, "%lu", &pages) == 1) {
            rlim_t limit = pages * (rlim_t)getpagesize() + (16 << 20);
            setrlimit(RLIMIT_AS, &(struct rlimit){limit, limit});
        }
        fclose(statm);
    }

    static void cramped(struct mw_request *request)
    {
        close(creat("started", 0600));
        while (access("go", F_OK) != 0)
            usleep(1000);
        for (int i = 0; i < 3000; i++) /* more than the ring holds, so the result has to wait */
            mw_fire("filler", mw_bytes(binary, 1000));
        cap();
        mw_return(request, mw_encoded(binary, sizeof(binary)));
        close(creat("returned", 0600));
    }

    MW_MODULE(.methods = MW_METHODS({.name = "cramped", .handler = cramped, .idempotent = true}));
    """


@uncapped
def test_a_job_whose_result_has_no_memory_to_wait_in_is_not_run_again(serve):
    module = compile_module(C_CRAMPED, serve.folder / "cramped.so")
    pool = serve(modules=[module], workers=1, max_message="64M")
    client, router = pool.connect(), pool.router_pid()
    job = client.call("job.submit", "cramped", [], {"retries": 3, "backoff_ms": 1})
    wait_until((serve.folder / "started").exists)
    os.kill(router, signal.SIGSTOP)
    try:
        wait_until(lambda: proc.state(router) == "T")
        (serve.folder / "go").touch()
        wait_until((serve.folder / "returned").exists)
    finally:
        os.kill(router, signal.SIGCONT)
    record = client.call("job.wait", job)
    assert (record["error"]["code"], record["attempts"]) == ("too_large", 1)
    assert "memory" in record["error"]["message"] and not pool.incidents()


MEMORY = """
    import os, resource, traceback, mwpool

    class Short(MemoryError):
        pass

    def hook(value):
        raise Short

    app, hoard = mwpool.App(encode=hook, decode=hook), [None]

    def convert():
        try:
            raise Short
        except Short:
            raise mwpool.HandlerError("Own", "too big") from None

    def no_traceback():
        traceback.format_exception = lambda *args: hook(None)
        raise KeyError

    def cap():
        with open("/proc/self/statm") as pages:
            limit = int(pages.read().split()[0]) * resource.getpagesize() + (8 << 20)
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))

    def leak():
        cap()
        for size in (1 << 16, 1 << 10, *range(512, 0, -8)):  # until nothing of any size is left
            try:
                while True:
                    hoard[0] = (hoard[0], bytes(size))
            except MemoryError:
                pass
        while True:
            hoard[0] = (hoard[0],)

    app.method("pid")(os.getpid)

    @app.method("run")
    {kind} run(text):
        return eval(text)
    """


@kinds
@pytest.mark.parametrize("python", interpreters())
@pytest.mark.parametrize(
    ("argument", "error_type"),
    [
        ("[0] * (1 << 62)", "MemoryError"),
        ("hook(None)", "Short"),
        ("convert()", "Own"),
        ("object()", "bad_result"),
        ({}, "Short"),
        ("no_traceback()", None),
        pytest.param("leak()", "MemoryError", marks=uncapped),
    ],
)
def test_a_worker_that_runs_out_of_memory_answers_and_is_replaced(
    serve, python, kind, argument, error_type
):
    pool = serve_python(serve, MEMORY.format(kind=kind), interpreter=python)
    client = pool.connect()
    pid = client.call("pid")
    error = client.error("run", argument)
    assert (error["code"], error["type"]) == ("handler", error_type or "KeyError")
    assert client.call("pid") != pid
    pool.wait_ready(without={pid})
    assert not pool.incidents()


@kinds
def test_a_failure_that_cannot_be_put_into_words_is_still_answered(serve, kind):
    client = serve_python(serve, MEMORY.format(kind=kind)).connect()
    pid = client.call("pid")
    text = "setattr(traceback, 'format_exception', lambda *args: hook(None)) or object()"
    assert client.error("run", text)["type"] == "bad_result"
    assert client.call("pid") != pid


@pytest.mark.parametrize("python", interpreters())
@pytest.mark.parametrize("around", ["", "app.around(lambda: (yield))"])
def test_annotations_and_defaults_are_not_needed_to_refuse_arguments(serve, python, around):
    source = f"""
        import sys, typing, mwpool

        if typing.TYPE_CHECKING or sys.version_info < (3, 14):
            from fractions import Fraction

        class Lazy:
            def __repr__(self):
                raise RuntimeError("not yet")

        app = mwpool.App()
        {around}

        @app.method("plain")
        def plain(price: Fraction, rate=Lazy()) -> Fraction:
            return price

        @app.method("coroutine")
        async def coroutine(price: Fraction, rate=Lazy()) -> Fraction:
            return price
        """
    client = serve_python(serve, source, interpreter=python, timeout="5s").connect()
    for method in ("plain", "coroutine"):
        assert client.call(method, 7) == 7
        error = client.error(method)
        assert (error["code"], error["started"]) == ("bad_request", False)
        assert "'price'" in error["message"]
