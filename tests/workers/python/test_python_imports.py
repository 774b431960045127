"""Each worker finds what an import would that began when the worker took its seat."""

import os
import signal
import sys

import pytest
from harness import run_cli, wait_until
from harness.load import Load
from harness.python import from_every_worker, interpreters, serve_python, with_meeting, write_code

COUNTER = """
    import atexit, glob, os, pathlib, sqlite3, tempfile, time, mwpool
    def _sql(statement, mode="delete"):
        db = sqlite3.connect("state.db", isolation_level=None)
        db.execute(f"pragma journal_mode = {mode}")
        db.execute("create table if not exists marks(a)")
        return db, db.execute(statement).fetchall()
    def _read():
        try:
            with open("state") as file:
                return int(file.read())
        except FileNotFoundError:
            return 0
    def _write():
        pathlib.Path("new").write_text(str(count))
        os.rename("new", "state")
    count = %s
    def add():
        global count
        count += 1
        %s
        return count
    def pid(): return os.getpid()
    def die(): os._exit(1)
    def retire(): mwpool.retire()
    """
SAVED_BY_HANDLERS = COUNTER % ("_read()", "_write()")
SAVED_AT_EXIT = COUNTER % ("_read(); atexit.register(_write)", "")

STORES = {
    "open": ("_read()", "_write()"),
    "exists": ("_read() if os.path.exists('state') else 0", "_write()"),
    "pathlib": ("_read() if pathlib.Path('state').is_file() else 0", "_write()"),
    "in place": (
        "int(pathlib.Path('digit').read_text())",
        "pathlib.Path('digit').write_text(str(count))",
    ),
    "listing": ("len(glob.glob('mark-*'))", "open(f'mark-{count}', 'w').close()"),
    "sqlite": ("len(_sql('select * from marks')[1])", "_sql('insert into marks values (1)')"),
    "sqlite's log": (
        "len((held := _sql('select * from marks', 'wal'))[1])",
        "held[0].execute('insert into marks values (1)')",
    ),
}

SHARED = """
import mwpool
app = mwpool.App()
app.resource(shared=True)(lambda: 1)
app.method("f")(lambda: 1)
"""


def crash(pool):
    assert pool.connect().error("tasks.die")["code"] == "crashed"


@pytest.mark.parametrize("interpreter", interpreters())
@pytest.mark.parametrize("store", STORES)
def test_a_spare_takes_over_only_if_what_it_read_is_unchanged(serve, store, interpreter):
    (serve.folder / "digit").write_text("0")
    pool = serve_python(serve, COUNTER % STORES[store], interpreter=interpreter)
    stale = pool.wait_spare()
    assert [pool.call("tasks.add") for _ in range(2)] == [1, 2]
    crash(pool)
    assert pool.call("tasks.pid") != stale
    fresh = pool.wait_spare()
    crash(pool)
    assert (pool.call("tasks.pid"), pool.call("tasks.add")) == (fresh, 3)
    assert len(pool.log_lines("has changed since it loaded")) == 1
    assert [incident["kind"] for incident in pool.wait_incidents(2)] == ["crashed"] * 2


def test_edits_of_the_source_and_a_growing_log_leave_the_spare_good(serve):
    source = """
        import importlib.metadata, inspect, logging, os, tempfile, helper
        logging.basicConfig(filename="app.log")
        scratch = tempfile.NamedTemporaryFile(), tempfile.TemporaryDirectory()
        importlib.metadata.entry_points(), inspect.getsource(helper)
        def who():
            logging.error("asked")
            return [os.getpid(), helper.VERSION]
        def die(): os._exit(1)
        """
    write_code(serve.folder, "VERSION = 1", "helper.py")
    (serve.folder / "tmp").mkdir()
    pool = serve_python(serve, source, env={"TMPDIR": serve.folder / "tmp"})
    spare = pool.wait_spare()
    pool.call("tasks.who")
    for name in ("helper.py", "new.py"):
        write_code(serve.folder, "VERSION = 22", name)
    crash(pool)
    assert pool.call("tasks.who") == [spare, 1]


def test_a_stale_spare_saves_nothing_and_leaves_no_temporary_folder(serve):
    load = "_read(); atexit.register(_write); own = tempfile.TemporaryDirectory(dir='tmp')"
    (serve.folder / "tmp").mkdir()
    pool = serve_python(serve, COUNTER % (load, "_write()"))
    pool.wait_spare()
    pool.call("tasks.add")
    crash(pool)
    assert pool.call("tasks.add") == 2
    assert pool.stop() == 0
    assert len(list((serve.folder / "tmp").iterdir())) == 1  # that of the worker that crashed


@pytest.mark.parametrize("source", [SAVED_BY_HANDLERS, SAVED_AT_EXIT], ids=["handlers", "exit"])
@pytest.mark.parametrize("spares", [0, 1])
def test_recycling_loses_no_update(serve, source, spares):
    pool = serve_python(serve, source, max_requests=20, spares=spares)
    with Load(pool, "tasks.add") as load:
        wait_until(lambda: len(pool.log_lines("is being recycled")) >= 3, "two replacements")
    assert sorted(load.results) == list(range(1, len(load.results) + 1))
    assert not pool.complaints()


def test_a_worker_that_retires_saves_before_the_next_one_loads(serve):
    pool = serve_python(serve, SAVED_AT_EXIT)
    pool.wait_spare()
    pool.call("tasks.add")
    pool.call("tasks.retire")
    assert pool.call("tasks.add") == 2


@pytest.mark.parametrize("source", [SAVED_BY_HANDLERS, SAVED_AT_EXIT], ids=["handlers", "exit"])
def test_reloads_lose_no_update(serve, source):
    pool = serve_python(serve, source)
    with Load(pool, "tasks.add") as load:
        for _ in range(3):
            done = len(load.results)
            wait_until(lambda done=done: len(load.results) > done + 20, "calls")
            pool.call("pool.reload")
    assert sorted(load.results) == list(range(1, len(load.results) + 1))
    assert not pool.complaints()


@pytest.mark.parametrize("way", ["reload", "write and reload", "recycle"])
def test_state_that_is_only_a_moment_old_is_noticed(serve, way):
    # Through a program, so that the file which holds it up is none of the import's inputs.
    load = """_read(); open("loaded", "w").close()
    while os.system("test -e held") == 0: time.sleep(0.001)"""
    pool = serve_python(serve, COUNTER % (load, "_write()"), spares=0, max_requests=20)
    client, held, loaded = pool.connect(), serve.folder / "held", serve.folder / "loaded"
    old = client.call("tasks.pid")
    count = client.call("tasks.add") if "write" in way else 0
    held.touch()
    loaded.unlink()
    if "reload" in way:
        client.send("pool.reload")
    else:
        wait_until(lambda: client.call("tasks.pid") and pool.log_lines("is being recycled"))
    wait_until(loaded.exists, "the new worker to read the state")
    assert client.call("tasks.add") == count + 1
    held.unlink()
    wait_until(lambda: client.call("tasks.pid") != old, "the new worker to serve")
    assert client.call("tasks.add") == count + 2
    assert not pool.complaints()


def test_a_worker_that_ends_first_can_still_call_its_own_pool(serve):
    source = """
        import asyncio, atexit, os, mwpool
        os.path.exists("state"), atexit.register(lambda: None)
        async def inner(): return 1
        async def outer():
            open("started", "w").close()
            while not os.path.exists("go"):
                await asyncio.sleep(0.01)
            return await mwpool.acall("tasks.inner")
        """
    pool = serve_python(serve, source)
    client = pool.connect()
    outer = client.send("tasks.outer")
    wait_until((serve.folder / "started").exists, "the request to start")
    pool.call("pool.reload")
    (serve.folder / "go").touch()
    assert client.answer(outer).unwrap() == 1


def test_a_pool_that_only_reads_a_file_reloads_with_its_first_new_worker(serve):
    pool = serve_python(serve, COUNTER % ("_read(); open('imports', 'a').write('x')", ""), spares=0)
    pool.call("tasks.add")
    pool.call("pool.reload")
    assert pool.call("tasks.add") == 1
    assert (serve.folder / "imports").read_text() == "xx"


@pytest.mark.parametrize(
    "expression",
    [
        "os.environ['MWPOOL_WORKER_INDEX']",
        "os.getenv('MWPOOL_' + 'WORKER' + '_INDEX', '0')",
        "dict(os.environ).get('MWPOOL_WORKER_INDEX', '0')",
    ],
)
def test_the_index_is_true_at_import_in_replacements_too(serve, expression):
    source = f"""
        import os
        index = {expression}
        def who(count):
            _meet(count)
            return [index, os.getpid()]
        """
    pool = serve_python(serve, with_meeting(source), workers=2, spares=1)
    pool.wait_log("does without a spare", "MWPOOL_WORKER_INDEX")
    old = dict(from_every_worker(pool, "tasks.who"))["1"]
    os.kill(old, signal.SIGKILL)
    pool.wait_ready(without=[old])
    assert sorted(dict(from_every_worker(pool, "tasks.who"))) == ["0", "1"]


def test_a_worker_whose_index_chose_its_port_can_be_recycled(serve):
    source = f"""
        import os, socket
        port = {serve.port()} + int(os.environ["MWPOOL_WORKER_INDEX"])
        listener = socket.create_server(("127.0.0.1", port))
        def pid(): return os.getpid()
        """
    pool = serve_python(serve, source, max_requests=20)
    with Load(pool, "tasks.pid") as load:
        wait_until(lambda: len(set(load.results)) >= 3, "two replacements")
    assert (pool.incidents(), pool.complaints()) == ([], [])


def test_a_copy_of_the_environment_costs_no_spare(serve):
    serve_python(serve, "import os\nsettings = os.environ.copy()\ndef f(): pass").wait_spare()


@pytest.mark.parametrize("interpreter", interpreters())
def test_what_watches_the_import_does_not_show(serve, interpreter):
    source = """
        import io, os, pickle, shutil, sqlite3, sys
        from os import stat
        class Holder:
            opener = open
        Holder().opener(os.devnull).close()
        def look():
            kinds = {type(each).__name__ for each in (open, io.open, os.stat, os.mkdir)}
            return [
                list(kinds),
                shutil.rmtree.avoids_symlink_attacks,
                pickle.loads(pickle.dumps(stat)) is os.stat,
                [each for each in map(repr, sys.meta_path) if "mwpool" in each],
            ]
        """
    pool = serve_python(serve, source, interpreter=interpreter)
    assert pool.call("tasks.look") == [["builtin_function_or_method"], True, True, []]


@pytest.mark.parametrize("settings", [{}, {"preload": True}])
def test_generators_with_no_seed_differ_between_a_templates_workers(serve, settings):
    pytest.importorskip("numpy")
    source = """
        import copy, random, mwpool
        from numpy.random import PCG64, Generator, RandomState, default_rng
        app = mwpool.App()
        late, used = random.Random(), default_rng()
        late.seed(1), used.random()
        unseeded = [random.Random(), default_rng(), RandomState(), used]
        seeded = [random.Random(1), default_rng(1), default_rng(2**127), RandomState(1), late]
        seeded += [*copy.deepcopy(seeded), Generator(PCG64(1).jumped())]
        shared = app.resource(shared=True)(lambda: default_rng())

        @app.method("draw")
        def draw(count):
            _meet(count)
            return [[each.random() for each in kind] for kind in ([*unseeded, shared()], seeded)]
        """
    pool = serve_python(serve, with_meeting(source), workers=2, **settings)
    one, other = from_every_worker(pool, "draw")
    assert len({*one[0], *other[0]}) == 10
    assert one[1] == other[1]


def test_the_codes_own_exit_hook_runs_in_each_worker_beside_a_shared_resource(serve):
    source = """
        import atexit, os, shutil, mwpool
        app, gathered = mwpool.App(), []
        app.resource(shared=True)(lambda: 1)
        os.makedirs("cache", exist_ok=True)
        atexit.register(shutil.rmtree, "cache")

        @atexit.register
        def save():
            with open("saved", "a") as saved:
                print(gathered, os.path.exists("cache"), file=saved)

        @app.method("gather")
        def gather(count):
            _meet(count)
            gathered.append(7)
        """
    pool = serve_python(serve, with_meeting(source), workers=2)
    from_every_worker(pool, "gather")
    assert pool.stop() == 0
    assert (serve.folder / "saved").read_text() == "[7] True\n" * 2
    assert not (serve.folder / "cache").exists()


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("os.getenv('MWPOOL_WORKER_INDEX')", "reads $MWPOOL_WORKER_INDEX"),
        ("d = tempfile.mkdtemp(dir='.'); atexit.register(lambda: os.rmdir(d))", "atexit hook"),
        ("p = subprocess.Popen(['sleep', '9']); atexit.register(lambda: p.kill())", "a program"),
    ],
)
def test_an_import_that_a_shared_resource_would_make_wrong_fails_the_boot(folder, statement, words):
    write_code(folder, f"import atexit, os, subprocess, tempfile\n{statement}{SHARED}")
    flags = ["--python", "tasks.py", "--set", f"interpreter={sys.executable}"]
    done = run_cli("check", *flags, cwd=folder)
    assert (done.returncode, words in done.stderr) == (1, True)
    assert run_cli("check", *flags, "--set", "preload=false", cwd=folder).returncode == 0
