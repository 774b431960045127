"""Typed values reach Python as they left, and every other reader in their plain spelling."""

import asyncio
import json
import struct
import subprocess
import sys

import msgpack
import numpy as np
import pytest
from harness import PATIENCE, ROOT, compile_module, run_cli, wait_until
from harness.nats import import_from_environment
from harness.python import interpreters, serve_python, virtual_environment, write_code
from harness.values import ACCOUNT, EVERYDAY, ID, IMPORTS, LISTED_ARRAYS, OTHER_ARRAYS

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool

TASKS = f"""{IMPORTS}{ACCOUNT}
import mwpool
app = mwpool.App()

@app.method("make")
def make(text):
    return eval(text, globals(), {{"np": __import__("numpy")}} if "np." in text else {{}})

app.method("echo")(lambda value: value)
app.method("account")(account)
app.method("double")(lambda a: a * 2)
app.method("both")(lambda *args, **keywords: [args, keywords])
app.method("fire")(lambda tag, text: mwpool.fire(tag, make(text)))
app.method("call")(lambda *args, **keywords: mwpool.call(*args, **keywords))

@app.method("acall")
async def acall(*args, **keywords):
    return await mwpool.acall(*args, **keywords)

@app.method("fail")
def fail(text):
    mwpool.progress(make(text))
    raise mwpool.HandlerError("Bad", "it failed", make(text))

@app.method("hear")
def hear(value):
    with mwpool.subscribe("heard") as events:
        mwpool.fire("heard", value)
        return events.next(5).data

@app.method("write")
def write(array):
    array[...] = 0
    return array.flags.owndata
"""

NAMES = {"np": np}
exec(IMPORTS + ACCOUNT, NAMES)
account = NAMES["account"]


def make(text):
    return eval(text, NAMES)


def serve_tasks(serve, **settings):
    return serve_python(serve, TASKS, modules=["test"], **settings)


ARRAYS = {text: make(text).tolist() for text in LISTED_ARRAYS} | OTHER_ARRAYS
ALL = EVERYDAY | ARRAYS
SAMPLE = f"[UUID('{ID}'), np.eye(2, dtype='f4'), {{2**70}}]"
PLAIN_SAMPLE = [ID, [[1.0, 0.0], [0.0, 1.0]], [str(2**70)]]


def is_sample(value):
    return account(value) == account(make(SAMPLE))


def typed(kind, body):
    return msgpack.ExtType._make((-63, bytes([kind]) + body))


def array_of(shape, dtype, data=b""):
    header = msgpack.packb(["array", "C", shape, dtype])
    return typed(10, struct.pack(">I", len(header)) + header + data)


def test_each_value_arrives_as_it_left(serve):
    with mwpool.Client(serve_tasks(serve).control) as client:
        for text in ALL:
            value = make(text)
            assert client.call("account", value) == account(value), text
            assert account(client.call("make", text)) == account(value), text
        assert client.call("echo", 7**20000) == 7**20000
        assert account(client.call("double", np.array([1, 2]))) == account(np.array([2, 4]))
        by_column = client.call("echo", np.asfortranarray(np.eye(3)[:2]))
        assert by_column.flags.f_contiguous and by_column.flags.writeable
        hidden = np.array([(1, 0x5EC2E7, 3)], "u1,i8,u1")[["f0", "f2"]]
        assert client.call("echo", hidden).dtype == hidden.dtype
        assert b"\xe7\xc2\x5e" not in mwpool._codec.pack(hidden)


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_large_arrays_are_writable_and_are_sent_as_they_were_at_the_call(serve, kind):
    endpoint = serve.endpoint(kind)
    serve_tasks(serve, listen=[endpoint])
    large = np.arange(1_500_000.0)
    with mwpool.Client(endpoint) as client:
        assert client.call("write", large) and large[-1]
        back = client.call("both", large, 1, b=[large[::2], 2])
        assert (back[0][0] == large).all() and (back[1]["b"][0] == large[::2]).all()
        assert back[0][0].flags.writeable and client.call("echo", large).flags.writeable
        with client.subscribe("large") as events:
            client.fire("large", large)
            large[:] = 0
            assert (events.next().data == np.arange(1_500_000.0)).all()


def test_large_and_small_answers_follow_each_other_on_one_connection(serve):
    async def main(endpoint):
        async with mwpool.AsyncClient(endpoint) as client:
            arrays = [np.arange(size) for size in (3, 400_000, 2, 40_000, 1_100_000, 0) * 2]
            answers = await asyncio.gather(*(client.call("echo", each) for each in arrays))
            assert all(map(np.array_equal, arrays, answers))

    asyncio.run(main(serve_tasks(serve).control))


def test_a_plain_client_gets_the_plain_spelling(serve):
    client = serve_tasks(serve).connect()
    for text, plain in ALL.items():
        assert repr(client.call("make", text)) == repr(plain), text
    assert client.call("account", typed(4, b"9999-12-31")) == "datetime.date(9999, 12, 31)"
    assert client.error("echo", 1, typed=1)["code"] == "bad_request"
    assert client.error("fail", SAMPLE)["data"] == PLAIN_SAMPLE


def test_the_spelling_of_numbers_and_dates_is_numpys_own(serve):
    counts = np.random.default_rng(1).integers(-(2**63) + 1, 2**63, 200)
    with mwpool.Client(serve(workers=1).control) as client:
        halves = np.arange(2**16, dtype="u2").view("f2")
        spelled = np.array(client.call("test.echo", halves))
        assert np.array_equal(spelled, halves, equal_nan=True)
        assert (np.signbit(spelled) == np.signbit(halves))[~np.isnan(halves)].all()
        for unit in "Y M W D h m s ms us ns ps fs as".split():
            dates = np.concatenate([counts >> 20, counts >> 46]).astype(f"M8[{unit}]")
            spelled = client.call("test.echo", dates)
            assert (np.array(spelled, dates.dtype) == dates).all(), unit
            for ours, numpys in zip(spelled, np.datetime_as_string(dates)):
                assert ours == numpys or ours.startswith("-")  # numpy has -001 for ISO's -0001
        integers = [
            sign * 2**bits + more for sign in (1, -1) for bits in range(65, 200) for more in (-1, 0)
        ]
        assert client.call("test.echo", integers) == [*map(str, integers)]


def test_nested_calls_events_errors_and_progress_keep_types(serve):
    with mwpool.Client(serve_tasks(serve, workers=2).control) as client:
        for way in ("call", "acall"):
            assert is_sample(client.call(way, "echo", make(SAMPLE)))
        assert is_sample(client.call("hear", make(SAMPLE)))
        with client.subscribe("mwpool/progress") as events, pytest.raises(mwpool.Error) as caught:
            try:
                client.call("call", "fail", SAMPLE)
            finally:
                assert is_sample(events.next().data["data"])
        assert is_sample(caught.value.data["data"])


def test_each_subscriber_gets_its_own_spelling_or_a_gap(serve):
    pool = serve_tasks(serve, max_message="1M")
    plain = pool.connect()
    plain.call("event.subscribe", "t")
    with mwpool.Client(pool.control) as client, client.subscribe("t") as events:
        client.fire("t", make(SAMPLE))
        client.call("fire", "t", "np.zeros(400_000, 'f2')")
        assert is_sample(events.next().data) and events.next().data.shape == (400_000,)
    assert plain.event() == ("t", PLAIN_SAMPLE)
    assert plain.notification() == ("event.missed", [1])


def test_jobs_and_history_keep_types_across_a_restart(serve):
    settings = {"state_dir": serve.folder / "state", "jobs": {"events": ["t"]}, "max_message": "1M"}
    pool = serve_tasks(serve, **settings)
    with mwpool.Client(pool.control) as client:
        client.options(id="late", delay=3600).submit("both", make(SAMPLE), b=make(SAMPLE)).cancel()
        client.options(id="bad").submit("fail", SAMPLE).wait()
        for data in (make(SAMPLE), np.zeros(400_000, "f2"), 1):
            client.fire("t", data)
        client.call("event.mark", "m")
    pool.stop()
    pool = serve_tasks(serve, **settings)

    def history(call):
        page, found = {"cursor": 0, "more": True}, []
        while page["more"]:
            page = call("event.history", {"cursor": page["cursor"]})
            found += [each.get("data", "gap") for each in page["events"]]
        return found

    with mwpool.Client(pool.control) as client:
        client.job("late").retry()
        (first,), keywords = client.job("late").result()
        assert is_sample(first) and is_sample(keywords["b"])
        bad = client.job("bad").get()
        assert is_sample(bad.error.data) and is_sample(bad.progress)
        sample, large, last = history(client.call)
        assert is_sample(sample) and (large.shape, last) == ((400_000,), 1)
    assert pool.call("job.get", "late")["result"] == [[PLAIN_SAMPLE], {"b": PLAIN_SAMPLE}]
    assert pool.call("job.get", "bad")["error"]["data"] == PLAIN_SAMPLE
    assert history(pool.call) == [PLAIN_SAMPLE, "gap", 1]


def test_a_set_is_the_same_job_from_any_process(serve):
    pool = serve_tasks(serve)
    script = f"""if True:
        import mwpool
        with mwpool.Client({pool.control!r}) as client:
            client.options(id="one").submit("echo", [set("abcdefgh"), {{*"abcdefgh", None}}])
        """
    for seed in "12":
        env = {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT / "src/python")}
        subprocess.run([sys.executable, "-Bc", script], env=env, check=True, timeout=PATIENCE)


def test_nats_carries_types_for_python_and_plain_json_for_the_rest(network, folder):
    import_from_environment("nats")
    node = network.node("max_payload: 65536", jetstream=True)
    python = {"python": str(write_code(folder, TASKS)), "interpreter": sys.executable}
    network.pool(nats={"events": ["t"]}, workers=1, modules=["test"], **python)
    plain = network.client()
    published = plain.listen("app-events.t")
    with mwpool.Client(node.endpoint()) as client, client.subscribe("t") as events:
        (first,), keywords = client.call("both", make(SAMPLE), b=make(SAMPLE))
        assert is_sample(first) and is_sample(keywords["b"])
        client.notify("fire", "t", text=SAMPLE)
        assert is_sample(events.next().data)
        client.fire("t", np.zeros(7000, "i8"))  # its JSON fits max_payload, but not both do
        assert events.next().missed == 1

        wait_until(lambda: plain.try_call("job.list"), "shared jobs")
        job = client.options(id="j").submit("both", 1, b=make(SAMPLE))
        assert is_sample(job.result()[1]["b"])
        with pytest.raises(mwpool.Error, match="other parameters"):
            client.options(id="j").submit("both", 1, b=2)
        bad = client.submit("fail", SAMPLE).wait()
        assert is_sample(bad.error.data) and is_sample(bad.progress)
    assert plain.call("make", SAMPLE) == PLAIN_SAMPLE
    shell = run_cli("call", "--connect", node.endpoint(), "both", 1, "b=2")
    assert json.loads(shell.stdout) == [[1], {"b": 2}]
    assert plain.call("job.get", "j")["result"] == [[1], {"b": PLAIN_SAMPLE}]
    assert [json.loads(each.data)["data"] for each in published] == [PLAIN_SAMPLE, [0] * 7000]
    bucket = plain.run(plain.connection.jetstream().key_value("app-jobs"))
    assert mwpool._codec.unpack(plain.run(bucket.get("j")).value)["version"] == 2
    assert plain.error("echo", 1, headers={"Mwpool-Typed": "1"})["code"] == "bad_request"
    headers = {"Content-Type": "application/msgpack", "Mwpool-Kwargs": "1"}
    for rest in (b"\x01", b"\x81\xa1b", b"\xdf\xff\xff\xff\xff"):
        reply = plain.request("app.both", b"\x91\x01" + rest, headers)
        assert msgpack.unpackb(reply.data)["error"]["code"] == "bad_request"


def test_http_and_the_shell_get_the_plain_spelling(gateway, folder):
    door = gateway(python=str(write_code(folder, TASKS)), interpreter=sys.executable, workers=1)
    assert door.call("make", SAMPLE).result == PLAIN_SAMPLE
    assert json.loads(door.pool.cli("call", "make", SAMPLE).stdout) == PLAIN_SAMPLE
    events = door.events("?tag=t")
    door.call("fire", "t", SAMPLE)
    assert ID in str(events.next())
    job = door.post("/jobs", {"method": "both", "params": [1], "kwargs": {"b": 2}}).result
    assert door.pool.call("job.wait", job)["result"] == [[1], {"b": 2}]


C_READER = """
#include <mwpool/worker.h>
static void ask(struct mw_request *request)
{
    struct mw_answer *answer = mw_call(request, "make", mw_params(request), NULL);
    mw_pass_on(request, answer);
    mw_answer_free(answer);
}
static void hear(struct mw_request *request)
{
    struct mw_event *event;
    uint64_t id;
    mw_subscribe("t", NULL, NULL, &id);
    mw_answer_free(mw_call(request, "fire", mw_params(request), NULL));
    if (mw_next_event(request, id, 0, &event) == MW_OK)
        mw_return(request, *mw_event_data(event));
    mw_event_free(event);
    mw_unsubscribe(id);
}
MW_MODULE(.methods = MW_METHODS({"c.ask", ask}, {"c.hear", hear}));
"""


def test_c_handlers_commands_and_opaque_listeners_get_the_plain_spelling(serve):
    compile_module(C_READER, serve.folder / "reader.so")
    raw = serve.endpoint("zmq+ipc")
    source = TASKS + "app.method('raw')(lambda message: Decimal(message.decode()))"
    pool = serve_python(
        serve,
        source,
        workers=2,
        modules=["test", str(serve.folder / "reader.so")],
        exec={"say": "printf %s"},
        listen=[{"endpoint": raw, "opaque": "raw"}],
    )
    with mwpool.Client(pool.control) as client:
        assert client.call("test.echo", make(SAMPLE)) == PLAIN_SAMPLE
        assert client.submit("test.echo", x=make(SAMPLE)).result() == PLAIN_SAMPLE
        assert client.call("c.ask", SAMPLE) == client.call("c.hear", "t", SAMPLE) == PLAIN_SAMPLE
        assert client.call("say", make("Decimal('1.10')")) == "1.10"
    socket = pool.connect(raw).socket
    socket.send(b"1.10")
    assert socket.poll(PATIENCE * 1000) and socket.recv() == b"1.10"


def test_what_cannot_be_spelled_is_an_error_that_says_why(serve):
    client = serve_tasks(serve, max_message="1M").connect()
    for text, words in [
        ("np.zeros(400_000, 'f2')", "max_message"),
        ("np.empty((10**9, 0))", "max_message"),
        ("np.zeros((1,) * 31)", "nests too deeply"),
        ("1 << 10**6", "too long"),
        ("set(range(400_000))", "max_message"),
    ]:
        error = client.error("make", text)
        assert (error["code"], error["started"]) == ("too_large", True) and words in error[
            "message"
        ]
    error = client.error("fail", "np.zeros(400_000, 'f2')")
    assert (error["type"], "data" in error) == ("Bad", False) and "left out" in error["message"]
    assert client.error("make", "mwpool.Ext(-63, b'')")["code"] == "handler"
    error = client.error("test.echo", array_of([2**31, 2**31, 0], "<f8"))
    assert (error["code"], error["started"]) == ("too_large", False)


def test_malformed_typed_values_are_refused_unstarted_and_cost_no_worker(serve):
    pool = serve_tasks(serve)
    client, pids = pool.connect(), pool.worker_pids()
    endless = typed(8, b"\x90")
    for _ in range(500):
        endless = typed(9, msgpack.packb([endless]))
    for value in [
        typed(99, b""),
        typed(1, b""),
        typed(3, b"\xff"),
        typed(8, b"\xdd\xff\xff\xff\xff"),
        typed(8, b"\x80"),
        typed(10, b"\xff" * 9),
        array_of([2], "<f8", bytes(15)),
        array_of([-1], "<f8", bytes(8)),
        array_of([1], "|O8", bytes(8)),
        array_of([1], [8, [["a", 0, [], "|O"]]], bytes(8)),
        array_of([1], [1, [["a", 1, [], "<f8"]]], bytes(1)),
        array_of([2**30], "|O", b"\x90"),
        array_of([1], "<f16[7]", bytes(16)),
        endless,
    ]:
        for method in ("echo", "test.echo"):
            error = client.error(method, value)
            code = "too_large" if (method, value) == ("test.echo", endless) else "bad_request"
            assert (error["code"], error["started"]) == (code, False), value
    assert pool.worker_pids() == pids


def test_an_array_holds_no_byte_that_was_not_sent():
    def arrived(*array):
        litter = [np.full(size, 0xAA, "u1") for size in (64, 64, 512, 512)]
        del litter
        return mwpool._codec.unpack(msgpack.packb(array_of(*array)))

    for dtype in ("|S0", "<U0"):
        assert arrived([64], dtype).tobytes() == b""
        assert arrived([2**40], dtype).nbytes == 0
    gaps = arrived([2], [256, [["a", 0, [], "|u1"]]], bytes(512))
    assert gaps.view("u1").tobytes() == bytes(512)


def test_what_would_arrive_wrong_is_refused_by_its_sender():
    class Quantity(np.ndarray):
        pass

    metres = np.arange(2).view(Quantity)
    assert account(mwpool._codec.unpack(mwpool._codec.pack(metres))) == account(np.arange(2))
    metres.unit = "m"
    from zoneinfo import ZoneInfo

    for value, words in [
        (metres, "attributes would be lost"),
        (np.zeros(1, "O,i4"), "dtype"),
        (np.ma.array([None]), "masked array of objects"),
        (make("time(1)").replace(tzinfo=ZoneInfo("Europe/Berlin")), "depends on the date"),
    ]:
        with pytest.raises(TypeError, match=words):
            mwpool._codec.pack(value)


def test_dataclasses_that_nest_too_deep_are_refused_before_they_cost_the_connection(serve):
    link = make("dataclasses.make_dataclass('Link', ['next'])")
    chain = None
    for _ in range(28):
        chain = link(chain)
    with mwpool.Client(serve(workers=1).control) as client:
        assert "next" in client.call("test.echo", chain)
        with pytest.raises(mwpool.Error, match="parameters nest"):
            client.call("test.echo", link(chain))
        with pytest.raises(mwpool.Error, match="parameters nest"):
            client.call("test.echo", 1, x=chain)


def test_hooks_are_asked_first_about_what_they_were_always_asked(serve):
    asked = []

    def encode(value):
        asked.append(type(value).__name__)
        if type(value).__name__ == "Decimal":
            return {"$decimal": str(value)}
        raise TypeError("declined")

    def decode(value):
        return ("decoded", value["$decimal"]) if "$decimal" in value else value

    kept = "[2**64, date.min, datetime.min, np.array([1j])]"
    basic = "[np.eye(1), np.float32(1), datetime.fromtimestamp(0, timezone.utc)]"
    with mwpool.Client(serve_tasks(serve).control, encode=encode, decode=decode) as client:
        assert account(client.call("echo", make(kept))) == account(make(kept))
        client.call("echo", make(basic))
        job = client.submit("echo", make("{Decimal(2)}"))
        assert asked == ["int", "date", "datetime", "ndarray", "set", "Decimal"]
        assert job.result() == [("decoded", "2")]  # the worker has no hook to make it hashable
        packed = mwpool._codec.pack(make("{Decimal(2)}"), encode)
        assert mwpool._codec.unpack(packed, decode) == {("decoded", "2")}
        with pytest.raises(TypeError, match="declined"):
            client.call("echo", object())


def test_a_hook_is_asked_about_a_missing_time():
    class NaTType(NAMES["datetime"]):
        """As pandas has it."""

        def __ne__(self, other):
            return True

        def utcoffset(self):
            raise ValueError("NaTType does not support utcoffset")

    missing = NaTType(1, 1, 1)
    assert mwpool._codec.pack([missing], lambda value: None) == msgpack.packb([None])
    with pytest.raises(TypeError, match="NaTType; convert it"):
        mwpool._codec.pack(missing)


@pytest.mark.parametrize("interpreter", interpreters())
def test_a_worker_without_numpy_gets_nested_lists(serve, interpreter):
    source = "import sys\nsys.modules['numpy'] = None\n" + TASKS
    with mwpool.Client(serve_python(serve, source, interpreter=interpreter).control) as client:
        for text in LISTED_ARRAYS:
            assert repr(client.call("echo", make(text))) == repr(ARRAYS[text]), text
        for text in EVERYDAY:
            assert account(client.call("echo", make(text))) == account(make(text)), text
        assert client.call("echo", np.arange(600_000)) == [*range(600_000)]
        for value, words in [(np.array([1j]), "numpy"), (np.empty((10**9, 0)), "too large")]:
            with pytest.raises(mwpool.Error, match=f"bad_request.*{words}"):
                client.call("echo", value)


def test_todays_numpy_and_msgpack_agree_with_debians(serve):
    python = str(virtual_environment("values") / "bin/python")
    pool = serve_tasks(serve, interpreter=python)
    with mwpool.Client(pool.control) as client:
        for text in ARRAYS:
            assert account(client.call("make", text)) == account(make(text)), text
    script = f"""{IMPORTS}{ACCOUNT}
import mwpool, numpy as np
with mwpool.Client({pool.control!r}) as client:
    for value in [*map(eval, {[*ALL]!r}), np.array(["a", "bc"], "T"), np.arange(10**6)]:
        assert account(client.call("echo", value)) == account(value), value
    assert client.call("test.echo", np.array(["a", "bc"], "T")) == ["a", "bc"]
"""
    env = {"PYTHONPATH": str(ROOT / "src/python")}
    subprocess.run([python, "-Bc", script], env=env, check=True, timeout=PATIENCE)


def test_positional_and_named_arguments_may_be_mixed(serve):
    pool = serve_tasks(serve, workers=2, exec={"say": "echo"})
    plain = pool.connect()
    assert plain.call("both", 1, kwargs={"b": 2}) == [[1], {"b": 2}]
    assert plain.call("test.echo", kwargs={"x": 2}) == plain.call("test.echo", 2, kwargs={}) == 2
    for method, params, kwargs, words in [
        ("both", [1], [2], "must be a map"),
        ("both", {"a": 1}, {"b": 2}, "must be an array"),
        ("echo", [1], {"value": 2}, "multiple values"),
        ("test.echo", [1], {"x": 2}, "not some of each"),
        ("say", [1], {"x": 2}, "not some of each"),
        ("event.fire", ["t"], {"data": 2}, "not some of each"),
        ("job.submit", ["both"], {"params": []}, "not some of each"),
        ("job.submit", ["both", {"a": 1}, {"kwargs": {"b": 2}}], None, "must be an array"),
    ]:
        error = plain.error(method, params=params, kwargs=kwargs)
        assert (error["code"], error["started"]) == ("bad_request", False)
        assert words in error["message"]
    for command in (["call"], ["job", "submit", "--wait"]):
        assert json.loads(pool.cli(*command, "both", 1, "b=2").stdout) == [[1], {"b": 2}]
    with mwpool.Client(pool.control) as client, client.subscribe("t") as events:
        for way in ((), ("call",), ("acall",)):
            assert client.call(*way, "both", 1, b=2) == [[1], {"b": 2}]
        client.notify("fire", "t", text="7")
        assert events.next().data == 7
        for _ in range(2):
            assert client.options(id="j").submit("both", 1, b=2).result() == [[1], {"b": 2}]
        for keywords in ({"b": 3}, {}):
            with pytest.raises(mwpool.Error, match="other parameters"):
                client.options(id="j").submit("both", 1, **keywords)


def test_kwargs_are_no_way_around_an_allow_list(serve):
    endpoint = serve.endpoint()
    pool = serve_tasks(serve, listen=[{"endpoint": endpoint, "allow": ["job.*"]}])
    assert pool.connect(endpoint).error("job.submit", kwargs={"method": "both"})["code"] == "denied"


def test_quarantine_tells_requests_apart_by_their_kwargs(serve):
    source = "import os\ndef risky(a, fatal):\n    return os._exit(1) if fatal else a"
    client = serve_python(serve, source, quarantine_after=1).connect()
    for code in ("crashed", "quarantined"):
        assert client.error("tasks.risky", 1, kwargs={"fatal": True})["code"] == code
    assert client.call("tasks.risky", 1, kwargs={"fatal": False}) == 1
