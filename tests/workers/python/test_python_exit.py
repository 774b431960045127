"""A worker ends as a Python process does."""

import gzip
import shelve
import zipfile

import pytest
from harness import proc, wait_until
from harness.python import interpreters, line_of, serve_python

WRITES = """
    import gzip, os
    out = open("out", "a")
    print("loaded", file=out)
    archives = []
    def write(line):
        print(line, file=out)
        if not archives:
            archives.append(gzip.open(f"archive-{os.getpid()}", "wt"))
        print(line, file=archives[0])
        return os.getpid()
    """


def lines_of(path):
    return path.read_text().splitlines()


@pytest.mark.parametrize("preload", [{}, {"preload": True}])
@pytest.mark.parametrize("way", ["stop", "reload", "max_requests"])
def test_files_are_flushed_on_every_way_out(serve, way, preload):
    limit = 3 if way == "max_requests" else 0
    pool = serve_python(serve, WRITES, max_requests=limit, **preload)
    (worker,) = {pool.call("tasks.write", line) for line in "abc"}
    if way == "stop":
        assert pool.stop() == 0
    elif way == "reload":
        pool.call("pool.reload")
    wait_until(lambda: not proc.alive(worker), "the worker to go")
    lines = lines_of(serve.folder / "out")
    assert [line for line in lines if line != "loaded"] == list("abc")
    if preload:
        assert lines.count("loaded") == (2 if way == "reload" else 1)
    assert gzip.decompress((serve.folder / f"archive-{worker}").read_bytes()) == b"a\nb\nc\n"
    assert not pool.complaints()


@pytest.mark.parametrize("interpreter", interpreters())
def test_threads_end_before_atexit_hooks_and_finalizers_come_last(serve, interpreter):
    source = """
        import atexit, concurrent.futures, threading, time, mwpool
        app, gathered = mwpool.App(encode=lambda value: str(value)), []
        executor = concurrent.futures.ThreadPoolExecutor()

        def note(text):
            with open("notes", "a") as notes:
                print(text, file=notes)

        class Journal:
            def __init__(self):
                self.file = open("journal", "w")
            def __del__(self):
                print(*gathered, file=self.file, flush=True)

        journal = Journal()
        atexit.register(lambda: note(" ".join(sorted(gathered))))

        @app.resource
        def db():
            yield
            note("closed")

        def later(word):
            while threading.main_thread().is_alive() and word == "thread":
                time.sleep(0.01)
            time.sleep(0.3)
            gathered.append(word)

        @app.method("start")
        async def start():
            gathered.append("handler")
            threading.Thread(target=later, args=["thread"]).start()
            executor.submit(later, "executor")
        """
    pool = serve_python(serve, source, spares=0, interpreter=interpreter)
    pool.call("start")
    assert pool.stop() == 0
    assert lines_of(serve.folder / "notes") == ["closed", "executor handler thread"]
    assert sorted((serve.folder / "journal").read_text().split()) == [
        "executor",
        "handler",
        "thread",
    ]
    assert not pool.complaints()


@pytest.mark.parametrize("way", ["stop", "reload"])
def test_an_unused_spare_does_not_overwrite_what_a_worker_saves(serve, way):
    source = """
        import atexit, json, time
        gathered = []
        def _save():
            time.sleep(0 if gathered else 0.4)
            with open("saved", "w") as saved:
                json.dump(gathered, saved)
        atexit.register(_save)
        def gather(item): gathered.append(item)
        """
    pool = serve_python(serve, source)
    processes = [pool.wait_spare(), *pool.worker_pids()]
    pool.call("tasks.gather", 7)
    pool.call(f"pool.{way}")
    wait_until(lambda: not any(map(proc.alive, processes)), "the worker and the spare to go")
    assert (serve.folder / "saved").read_text() == "[7]"


def test_a_large_heap_is_neither_a_hang_nor_a_loss(serve):
    """The pause stands for the freeing of a far larger heap."""
    source = """
        import atexit, time
        rows = [[number] for number in range(600_000)]
        out = open("out", "a")
        atexit.register(print, "from atexit", file=out)
        class Slow:
            def __del__(self):
                time.sleep(2.5)
        slow = Slow()
        def f(): pass
        """
    pool = serve_python(serve, source, spares=0, close_timeout="2s")
    assert pool.stop() == 0
    assert (lines_of(serve.folder / "out"), pool.complaints()) == (["from atexit"], [])


def test_a_preloaded_worker_closes_its_own_archives(serve):
    source = """
        import shelve, tarfile, zipfile
        def write():
            global _open
            _open = zipfile.ZipFile("a.zip", "w"), tarfile.open("a.tgz", "w:gz"), shelve.open("a")
            _open[0].writestr("name", "text")
            _open[1].add("tasks.py")
            _open[2]["key"] = 7
        """
    pool = serve_python(serve, source, preload=True)
    pool.call("tasks.write")
    assert pool.stop() == 0
    with zipfile.ZipFile(serve.folder / "a.zip") as archive:
        assert archive.read("name") == b"text"
    assert gzip.decompress((serve.folder / "a.tgz").read_bytes()).endswith(bytes(1024))
    with shelve.open(str(serve.folder / "a"), "r") as shelf:
        assert shelf["key"] == 7
    assert not pool.complaints()


def test_a_thread_that_never_ends_is_named_and_costs_nothing_else(serve):
    source = """
        import atexit, threading, mwpool
        out = open("out", "a")
        atexit.register(print, "from atexit", file=out)
        def linger():
            print("from a handler", file=out)
            threading.Thread(target=threading.Event().wait, name="poller").start()
            mwpool.retire()
        """
    pool = serve_python(serve, source, close_timeout="2s", spares=0)
    pool.call("tasks.linger")
    (incident,) = pool.wait_incidents()
    assert incident["kind"] == "close_hung"
    assert incident["account"].endswith('while waiting for thread "poller"')
    assert lines_of(serve.folder / "out") == ["from a handler", "from atexit"]


def test_an_atexit_hook_that_hangs_is_named_and_files_are_flushed(serve):
    source = """
        import atexit, time, mwpool
        out = open("out", "a")
        def _upload():
            time.sleep(60)
        def hook():
            print("kept", file=out)
            atexit.register(_upload)
            mwpool.retire()
        """
    pool = serve_python(serve, source, close_timeout="1s")
    pool.call("tasks.hook")
    (incident,) = pool.wait_incidents()
    assert incident["account"].endswith("while running its atexit hooks")
    assert f"line {line_of(serve.folder, 'sleep(60)')} in _upload" in incident["stack"]
    assert lines_of(serve.folder / "out") == ["kept"]


def test_a_preloaded_worker_cleans_up_what_it_made_and_not_what_the_template_did(serve):
    source = """
        import tempfile, mwpool
        folders = [tempfile.TemporaryDirectory(dir=".")]
        def make():
            folders.append(tempfile.TemporaryDirectory(dir="."))
            mwpool.retire()
            return [folder.name for folder in folders]
        """
    pool = serve_python(serve, source, preload=True)
    (worker,) = pool.worker_pids()
    templates, workers = (serve.folder / name for name in pool.call("tasks.make"))
    wait_until(lambda: not proc.alive(worker), "the worker to go")
    assert (templates.exists(), workers.exists()) == (True, False)
    assert pool.stop() == 0
    assert not templates.exists()
