"""A pool of N workers treats a file as N processes of its own would; or, preloaded, refuses it."""

import os
import sys
from pathlib import Path

import pytest
from harness import proc, run_cli, wait_until
from harness.python import (
    from_every_worker,
    interpreters,
    line_of,
    serve_python,
    with_meeting,
    write_code,
)

SHARED = """
    import mwpool
    app = mwpool.App()
    app.resource(shared=True)(lambda: 1)
    app.method("f")(lambda: 1)
"""


def test_a_connection_from_import_gives_each_caller_its_own_answer(serve, echo_port):
    source = f"""
        import socket
        db = socket.create_connection(("127.0.0.1", {echo_port}))
        def ask(number):
            db.sendall(b"%d\\n" % number)
            return int(db.recv(100))
        """
    pool = serve_python(serve, source, workers=4)
    client = pool.connect()
    answers = client.gather([client.send("tasks.ask", number) for number in range(200)])
    assert [answer.unwrap() for answer in answers] == list(range(200))
    assert pool.stop() == 0
    assert not pool.complaints()


@pytest.mark.parametrize("preload", [{}, {"preload": True}])
def test_each_worker_has_its_own_offset_in_a_file_from_import(serve, preload):
    (serve.folder / "table").write_bytes(bytes(range(256)))
    source = """
        table = open("table", "rb", buffering=0)
        table.read(100)
        def row(count):
            first = table.read(1)[0]
            table.seek(int(os.environ["MWPOOL_WORKER_INDEX"]))
            _meet(count)
            return [first, int(os.environ["MWPOOL_WORKER_INDEX"]), table.read(1)[0]]
        """
    pool = serve_python(serve, with_meeting(source), workers=3, **preload)
    assert sorted(from_every_worker(pool, "tasks.row")) == [[100, n, n] for n in range(3)]


def test_generators_from_import_give_each_worker_other_numbers(serve):
    source = """
        import numpy, random
        plain, fancy = random.Random(), numpy.random.default_rng()
        def draw(count):
            _meet(count)
            return [plain.random(), float(fancy.random())]
        """
    draws = from_every_worker(serve_python(serve, with_meeting(source), workers=2), "tasks.draw")
    assert len({number for draw in draws for number in draw}) == 4


def test_threads_from_import_run_in_every_worker(serve):
    source = """
        import concurrent.futures, queue, threading
        executor = concurrent.futures.ThreadPoolExecutor(1)
        executor.submit(int).result()
        questions, answers = queue.Queue(), queue.Queue()
        def _double():
            while True:
                answers.put(2 * questions.get())
        threading.Thread(target=_double, daemon=True).start()
        def ask(count):
            _meet(count)
            questions.put(4)
            return executor.submit(answers.get).result()
        """
    pool = serve_python(serve, with_meeting(source), workers=2)
    assert from_every_worker(pool, "tasks.ask") == [8, 8]
    assert pool.stop() == 0
    assert not pool.complaints()


@pytest.mark.parametrize(("private", "holders"), [(False, 1), (True, 2)])
def test_workers_have_the_servers_temporary_folder_unless_they_ask(serve, private, holders):
    source = """
        import fcntl, tempfile
        def lock(count):
            global _file
            _file = open(tempfile.gettempdir() + "/app.lock", "w")
            try:
                fcntl.flock(_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                return False
            finally:
                _meet(count)
        """
    settings = {"private_tmp": True} if private else {}
    env = {"TMPDIR": serve.folder}
    pool = serve_python(serve, with_meeting(source), workers=2, env=env, **settings)
    assert sum(from_every_worker(pool, "tasks.lock")) == holders
    assert (serve.folder / "app.lock").exists() != private


def test_a_temporary_file_outlasts_its_worker(serve):
    source = """
        import tempfile
        def make():
            with tempfile.NamedTemporaryFile(delete=False) as file:
                return file.name
        """
    pool = serve_python(serve, source, env={"TMPDIR": serve.folder})
    path = Path(pool.call("tasks.make"))
    pool.call("pool.reload")
    assert pool.stop() == 0
    assert path.exists()


def test_the_first_worker_loads_alone(serve):
    source = """
        import os, time
        if not os.path.exists("schema"):
            time.sleep(0.2)
            os.mkdir("schema")
        def f(): pass
        """
    pool = serve_python(serve, source, workers=4)
    assert not pool.complaints()


@pytest.mark.parametrize("interpreter", interpreters())
def test_code_with_a_shared_resource_is_imported_once_by_the_template(serve, interpreter):
    source = """
        import os, mwpool
        with open("imports", "a") as imports:
            print(os.getpid(), file=imports)
        app = mwpool.App()

        @app.resource(shared=True)
        def model():
            return [os.getpid(), os.environ.get("MWPOOL_WORKER_INDEX")]

        app.method("model")(lambda: model())
        app.method("die")(lambda: os._exit(1))
        """
    pool = serve_python(serve, source, workers=3, interpreter=interpreter)
    template, index = pool.call("model")
    wait_until(lambda: pool.template_pids() == [template], "the first template to go")
    assert index is None
    assert proc.read(template, "oom_score_adj") == proc.read(pool.pid, "oom_score_adj")
    assert pool.connect().error("die")["code"] == "crashed"
    pool.wait_ready()
    assert (len(pool.workers()), pool.spare_pids()) == (3, set())
    assert (serve.folder / "imports").read_text().split() == [str(template)]
    pool.call("pool.reload")
    assert pool.call("model")[0] != template
    assert len((serve.folder / "imports").read_text().split()) == 2


@pytest.mark.parametrize("how", ["setting", "shared resource"])
@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("x = socket.create_server(('127.0.0.1', 0))", "(socket bound to 127.0.0.1:"),
        ("x = open('out', 'w')", "/out)"),
        ("x = sqlite3.connect('db'); x.execute('create table t(a)')", "/db)"),
        ("x = subprocess.Popen(['cat'], stdin=subprocess.PIPE)", "(pipe:"),
        ("threading.Thread(target=time.sleep, args=[60], daemon=True).start()", "thread "),
    ],
)
def test_what_must_not_cross_a_fork_fails_the_boot_with_its_line(folder, how, statement, name):
    source = f"\n    import socket, sqlite3, subprocess, threading, time\n    {statement}"
    write_code(folder, source + ("\n    def f(): pass" if how == "setting" else SHARED))
    flags = ["--set", "preload=true"] if how == "setting" else []
    flags += ["--set", f"interpreter={sys.executable}"]
    done = run_cli("check", "--python", "tasks.py", *flags, cwd=folder)
    assert done.returncode == 1
    assert name in done.stderr
    assert f"from {folder}/tasks.py, line {line_of(folder, statement)}" in done.stderr


def test_what_is_declared_or_harmless_crosses_the_fork(serve):
    source = """
        import fcntl, logging, os, socket, mwpool
        logging.basicConfig(filename="log")
        nowhere, errors = open(os.devnull, "w"), os.dup(2)
        lock = open("lock", "a")
        app = mwpool.App()
        app.resource(shared=True)(lambda: [socket.socket(), os.pipe(), open("out", "w")])

        @app.method("lock")
        def take(count):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                return False
            finally:
                _meet(count)
        """
    pool = serve_python(serve, with_meeting(source), workers=2)
    assert sum(from_every_worker(pool, "lock")) == 1
    assert not pool.complaints()


def test_threads_that_their_library_stops_for_a_fork_do_not_count(serve):
    source = """
        import os, threading, numpy
        done = threading.Event()
        thread = threading.Thread(target=done.wait)
        thread.start()
        os.register_at_fork(before=lambda: (done.set(), thread.join()))
        def product():
            return float((numpy.ones((300, 300)) @ numpy.ones((300, 300))).sum())
        """
    pool = serve_python(serve, source, preload=True, strict_fork=True)
    assert pool.call("tasks.product") == 300**3
    assert not pool.complaints()


def test_code_that_becomes_the_template_cannot_use_the_pool_as_it_loads(folder):
    write_code(folder, SHARED + "    mwpool.fire('early')")
    done = run_cli("check", "--python", "tasks.py", cwd=folder)
    assert done.returncode == 1
    assert "cannot fire, subscribe or call while it loads" in done.stderr


def test_a_program_from_import_goes_with_its_worker(serve):
    source = """
        import subprocess
        _program = subprocess.Popen(["sleep", "600"], start_new_session=True)
        def f(): pass
        """
    pool = serve_python(serve, source)
    for pid in (pool.wait_spare(), *pool.worker_pids()):
        (program,) = proc.children(pid)
        os.kill(pid, 9)
        wait_until(lambda program=program: not proc.alive(program), "the program to go")
