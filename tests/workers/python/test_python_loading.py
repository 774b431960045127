"""Finding, importing and replacing a pool's Python code."""

import subprocess
import sys

import pytest
from harness import BUILD, PATIENCE, proc, run_cli
from harness.python import interpreters, serve_python, write_code


def test_a_plain_file_serves_its_own_public_functions_only(serve):
    write_code(
        serve.folder,
        """
        import functools
        from os.path import join

        def add(a, b=10):
            '''Adds two numbers.

            And more.'''
            return a + b

        @functools.lru_cache
        def cached(x): return x

        async def later(x): return x

        def _private(): pass

        class Thing: pass
        """,
    )
    pool = serve("--python", "tasks.py", "--workers", "1")
    methods = {each["name"]: each["doc"] for each in pool.call("pool.methods")}
    ours = {name: doc for name, doc in methods.items() if name.startswith("tasks.")}
    assert ours == {"tasks.add": "Adds two numbers.", "tasks.cached": "", "tasks.later": ""}
    client = pool.connect()
    assert client.call("tasks.add", 1) == 11
    assert client.call("tasks.add", params={"b": 2, "a": 1}) == 3
    assert client.call("tasks.later", "x") == "x"


def test_a_module_and_an_app_can_be_named(serve):
    (serve.folder / "shop").mkdir()
    write_code(serve.folder / "shop", "PRICE = 7", "prices.py")
    source = """
        import mwpool
        from .prices import PRICE
        app, other = mwpool.App(), mwpool.App()
        app.method("wrong")(lambda: 0)
        other.method("price")(lambda: [PRICE, mwpool.config()])
        """
    write_code(serve.folder / "shop", source, "api.py")
    settings = {"python": "shop.api:other", "interpreter": sys.executable, "config": {"vat": 20}}
    pool = serve(pool=settings)
    assert pool.call("price") == [7, {"vat": 20}]
    assert pool.connect().error("wrong")["code"] == "not_found"


@pytest.mark.parametrize(
    ("source", "target", "words"),
    [
        ("x = 1\n1 / 0", "tasks.py", ["ZeroDivisionError", "tasks.py", "line 2"]),
        ("def f(:", "tasks.py", ["SyntaxError", "line 1"]),
        ("import sys; sys.exit(0)", "tasks.py", ["SystemExit"]),
        ("import absent_one", "tasks", ["No module named 'absent_one'", "line 1"]),
        ("", "absent_two", ["no module absent_two"]),
        ("x = 1", "tasks.py", ["no public function"]),
        ("x = 1", "tasks.py:x", ["not an mwpool.App"]),
        ("import mwpool\nmwpool.App().method(timeout='5s')(len)", "tasks.py", ["seconds"]),
    ],
)
def test_code_that_cannot_load_ends_serve_with_the_reason(folder, source, target, words):
    write_code(folder, source)
    done = run_cli("serve", "--python", target, "--state-dir", folder / "state", cwd=folder)
    assert done.returncode == 1
    for word in words:
        assert word in done.stderr
    assert "loader.py" not in done.stderr


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("name", ["tasks.py", "helper.py"])
def test_source_in_utf_16_is_named_as_such(folder, name, encoding):
    write_code(folder, "import helper\ndef f(): pass")
    (folder / name).write_text("def f(): pass\r\n", encoding=encoding)
    done = run_cli("check", "--python", "tasks.py", cwd=folder)
    assert done.returncode == 1
    assert all(word in done.stderr for word in (name, "UTF-16", "saved as UTF-8"))


@pytest.mark.parametrize("target", ["Tasks.PY", "tasks.py", "Tasks", "importer.py"])
def test_a_name_in_the_wrong_case_is_pointed_out(folder, target):
    write_code(folder, "def f(): pass", "Tasks.PY")
    write_code(folder, "import tasks", "importer.py")
    done = run_cli("check", "--python", target, cwd=folder)
    assert done.returncode == 1
    assert "there is Tasks.PY, but the case of letters counts: rename it" in done.stderr


@pytest.mark.parametrize(
    "source",
    [
        b'\xef\xbb\xbfdef f():\r\n    return "caf\xc3\xa9"\r\n',
        b'# coding: latin-1\rdef f():\r    return "caf\xe9"',
    ],
)
def test_source_as_editors_save_it_loads(serve, source):
    (serve.folder / "tasks.py").write_bytes(source)
    assert serve("--python", "tasks.py", "--workers", "1").call("tasks.f") == "café"


def test_an_old_interpreter_is_told_so():
    boot = BUILD / "python/boot.py"
    script = f"import runpy, sys; sys.version_info = (3, 8, 0); runpy.run_path({str(boot)!r})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=PATIENCE)
    assert done.returncode == 1
    assert b"needs Python 3.9 or later" in done.stderr


def test_a_bare_virtual_environment_with_another_mwpool_works(serve):
    venv = serve.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True, timeout=60)
    write_code(next(venv.glob("lib/*/site-packages")), "raise SystemExit(9)", "mwpool.py")
    source = """
        import importlib.util, sys, mwpool
        def look():
            seen = [name for name in ("boot", "msgpack") if importlib.util.find_spec(name)]
            return [sys.prefix, mwpool.request().method, seen]
        """
    write_code(serve.folder, source)
    pool = serve("--python", "tasks.py", "--workers", "1", env={"VIRTUAL_ENV": venv})
    assert pool.call("tasks.look") == [str(venv), "tasks.look", []]


def test_a_reload_sees_an_edit_of_the_same_size_in_the_same_second(serve):
    write_code(serve.folder, "VERSION = 1", "helper.py")
    pool = serve_python(serve, "import helper\ndef version(): return helper.VERSION")
    write_code(serve.folder, "VERSION = 2", "helper.py")
    assert pool.cli("reload").returncode == 0
    assert pool.call("tasks.version") == 2


@pytest.mark.parametrize("preload", [True, False])
def test_workers_do_not_inherit_the_templates_identity(serve, preload):
    source = """
        import gc, os, random, tempfile, time
        LOADED_IN = os.getpid()
        tempfile.gettempdir()
        def look():
            time.sleep(0.3)
            return [os.getpid(), os.environ["MWPOOL_WORKER_INDEX"], tempfile.gettempdir(),
                    random.random(), LOADED_IN == os.getpid(), gc.get_freeze_count() > 0]
        """
    client = serve_python(serve, source, workers=2, preload=preload, private_tmp=True).connect()
    answers = client.gather([client.send("tasks.look") for _ in range(2)])
    first, second = (answer.unwrap() for answer in answers)
    assert all(ours != theirs for ours, theirs in zip(first[:4], second[:4]))
    assert first[4:] == [not preload, True]


@pytest.mark.parametrize("interpreter", interpreters())
def test_one_extension_serves_every_interpreter(serve, interpreter):
    source = """
        import asyncio, datetime, time, mwpool
        def echo(x): return x
        def own_loop(): return asyncio.run(asyncio.sleep(0, "own"))
        async def nested(x):
            child = await asyncio.create_subprocess_exec("true")
            await asyncio.gather(child.wait(), asyncio.to_thread(print, "from a thread"))
            return await mwpool.acall("tasks.echo", x)
        async def stuck(): await asyncio.Event().wait()
        async def blocks():
            await asyncio.sleep(0)
            time.sleep(60)
        """
    limits = {"tasks.stuck": {"timeout": "200ms"}, "tasks.blocks": {"timeout": "300ms"}}
    pool = serve_python(serve, source, interpreter=interpreter, workers=2, methods=limits)
    client = pool.connect()
    assert client.call("tasks.nested", {"a": [1.5, b"\0", None]}) == {"a": [1.5, b"\0", None]}
    assert client.call("tasks.own_loop") == "own"
    assert client.error("tasks.echo")["code"] == "bad_request"
    assert client.error("tasks.stuck")["code"] == "timeout"
    pool.wait_log("in stuck")
    assert client.error("tasks.blocks")["code"] == "wedged"
    assert "line 11 in blocks" in pool.wait_incidents()[0]["stack"]
    assert all(proc.alive(pid) for pid in pool.template_pids())
