"""The table of types, and the errors that a Python handler's caller sees."""

import subprocess

import msgpack
import pytest
from harness import PATIENCE, ROOT
from harness.python import interpreters, line_of, serve_python

CODE = """
    import collections, datetime, decimal, enum, os, sys, types
    import mwpool

    def encode(value):
        if isinstance(value, decimal.Decimal):
            return {"$decimal": str(value)}
        if isinstance(value, int):
            return mwpool.Ext(7, value.to_bytes(16, "big"))
        raise TypeError(f"no way to send {type(value).__name__}")

    def decode(value):
        if isinstance(value, mwpool.Ext):
            return int.from_bytes(value.data, "big")
        return decimal.Decimal(value["$decimal"]) if "$decimal" in value else value

    app = mwpool.App(encode=encode, decode=decode) if mwpool.config() else mwpool.App()
    app.method("echo")(lambda x: x)
    app.method("show")(lambda x: repr(x))
    app.method("double")(lambda x: x * 2)
    app.method("eval")(lambda text: eval(text))
    app.method("pid")(os.getpid)

    def loop():
        items = []
        items.append(items)
        return items

    @app.method("run")
    def run(text):
        exec(text)

    @app.method("later")
    async def later(text):
        exec(text)
    """


def test_values_arrive_and_return_as_the_table_says(serve):
    client = serve_python(serve, CODE).connect()
    plain = [None, True, 0, -(2**63), 2**64 - 1, 1.5, "é\0", b"", b"\xff" * 300_000, [], {1: {}}]
    times = [msgpack.Timestamp(*when) for when in ((1, 0), (2**33, 1000), (-5, 999_999_000))]
    for value in [*plain, *times, msgpack.ExtType(5, b"abc")]:
        assert client.call("echo", value) == value
    assert client.call("show", {(1, (2,)): b"x"}) == "{(1, (2,)): b'x'}"
    assert "1970, 1, 1, 0, 0, 1, tzinfo=datetime.timezone.utc" in client.call("show", times[0])
    for text, value in {
        "(1, bytearray(b'a'), memoryview(b'b'))": [1, b"a", b"b"],
        "types.MappingProxyType({'a': enum.IntEnum('E', 'x').x})": {"a": 1},
        "collections.OrderedDict(a=1)": {"a": 1},
        "datetime.datetime.fromisoformat('1970-01-01T01:00:01+01:00')": times[0],
        "[(np := __import__('numpy')).int8(3), np.float32(.5), np.bool_(1)]": [3, 0.5, True],
        "__import__('numpy').eye(2, dtype=int)": [[1, 0], [0, 1]],
    }.items():
        assert client.call("eval", text) == value


def test_a_result_that_cannot_be_sent_says_why_and_costs_no_worker(serve):
    client = serve_python(serve, CODE, max_message="1M").connect()
    pid = client.call("pid")
    for text, code, words in [
        ("{'a': object()}", "handler", "type object"),
        ("{1j}", "handler", "type complex"),
        ("'\\ud800'", "handler", "surrogate"),
        ("loop()", "too_large", "contains itself"),
        ("[[b'x' * 1000] * 10**6] * 10**6", "too_large", "max_message"),
    ]:
        error = client.error("eval", text)
        assert (error["code"], error["started"]) == (code, True)
        assert words in error["message"]
    assert client.call("pid") == pid


def test_hooks_extend_the_table(serve):
    client = serve_python(serve, CODE, pool={"config": {"hooks": True}}).connect()
    assert client.call("double", {"$decimal": "0.1"}) == {"$decimal": "0.2"}
    doubled = client.call("double", msgpack.ExtType(7, (2**70).to_bytes(16, "big")))
    assert int.from_bytes(doubled.data, "big") == 2**71
    assert client.call("eval", "{decimal.Decimal(1)}") == [{"$decimal": "1"}]
    assert "no way to send complex" in client.error("eval", "1j")["message"]
    assert client.error("double", {"$decimal": "x"})["code"] == "bad_request"


def test_arguments_that_do_not_fit_are_refused_unstarted(serve):
    client = serve_python(serve, CODE).connect()
    for method in ("run", "later"):
        for params, words in [([], "'text'"), ([1, 2], "too many"), ({"text": "", "y": 1}, "'y'")]:
            error = client.error(method, params=params)
            assert (error["code"], error["started"]) == ("bad_request", False)
            assert words in error["message"]
        assert client.error(method, "len()")["code"] == "handler"  # a TypeError from within
    for params in ({1: 2}, [msgpack.Timestamp(2**60)]):
        assert client.error("echo", params=params)["code"] == "bad_request"
    msgid, request = client.encode("echo", "ab")
    client.write(request[:-1] + b"\xff")
    assert "utf-8" in client.answer(msgid).error["message"]


@pytest.mark.parametrize("method", ["run", "later"])
def test_an_exception_becomes_a_handler_error(serve, method):
    client = serve_python(serve, CODE).connect()
    error = client.error(method, "raise KeyError('gone')")
    assert (error["code"], error["type"], error["message"]) == ("handler", "KeyError", "'gone'")
    line = line_of(serve.folder, f"def {method}") + 1
    assert f'tasks.py", line {line}, in {method}' in error["traceback"]
    assert "_worker" not in error["traceback"]

    error = client.error(method, "raise mwpool.HandlerError('Sold', 'no stock', {'left': 0})")
    assert (error["type"], error["message"], error["data"]) == ("Sold", "no stock", {"left": 0})
    error = client.error(method, "raise mwpool.HandlerError('Sold', 'no stock', object())")
    assert error["type"] == "Sold" and "data cannot be sent" in error["message"]
    assert client.error(method, "raise OSError('\\ud800\\0' * 10**6)")["type"] == "OSError"
    assert client.error(method, "raise KeyboardInterrupt")["type"] == "KeyboardInterrupt"


@pytest.mark.parametrize("method", ["run", "later"])
def test_sys_exit_is_answered_and_logged_and_replaces_the_worker(serve, method):
    pool = serve_python(serve, CODE)
    client = pool.connect()
    pid = client.call("pid")
    error = client.error(method, "sys.exit(3)")
    assert (error["code"], error["type"]) == ("handler", "SystemExit")
    pool.wait_log("sys.exit(3)", error["request"])
    assert client.call("pid") != pid


@pytest.mark.parametrize("interpreter", interpreters())
def test_an_uncaught_error_shows_the_handlers_traceback(serve, interpreter):
    pool = serve_python(serve, CODE)
    script = f"""if True:
        import mwpool, pickle
        with mwpool.Client({pool.control!r}) as client:
            try:
                client.call("run", "1 / 0")
            except mwpool.Error as error:
                assert str(pickle.loads(pickle.dumps(error)).__cause__) == str(error.__cause__)
                raise
        """
    (serve.folder / "msgpack").symlink_to(msgpack.__path__[0])  # it can run as pure Python
    env = {"PYTHONPATH": f"{ROOT / 'src/python'}:{serve.folder}"}
    command = [interpreter, "-Bc", script]
    shown = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE
    ).stderr
    assert f'tasks.py", line {line_of(serve.folder, "def run") + 1}, in run' in shown
    assert shown.endswith("mwpool.Error: handler (ZeroDivisionError): division by zero\n")
