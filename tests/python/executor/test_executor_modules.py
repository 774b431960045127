"""What a program has done to its modules before its first task reaches the workers."""

import textwrap

import pytest
from harness.python import interpreters, virtual_environment

CALL = """
pool = ProcessPoolExecutor(1)

def call(function, *args):
    return pool.submit(function, *args).result()
"""

CONFIG = """
    import sqlite3

    LIMIT, OPTIONS, HANDLERS, NAMES, MISSING = 1, {"a": 1}, {}, [], object()
    MIXED = {"x": 1, "connection": sqlite3.connect(":memory:")}
    _is_verbose = False

    class Mode:
        is_strict = False

        def __init__(self, speed):
            self.speed = speed

    FAST, SLOW = Mode(2), Mode(1)
    current = FAST

    def be_verbose():
        global _is_verbose
        _is_verbose = True

    def register(function):
        assert function.__name__ not in HANDLERS
        HANDLERS[function.__name__] = function
        return function

    def limit():
        return LIMIT
"""


@pytest.fixture(params=interpreters())
def run(scripts, request):
    scripts.write(CONFIG, "config.py")
    return lambda source: scripts.run(CALL + textwrap.dedent(source), python=request.param)


def test_settings_that_the_script_assigned(run, scripts):
    user = """
        import config, functools
        from config import MISSING, OPTIONS

        SEEN = 10 // (config.LIMIT - 1)

        def given(options):
            return lambda function: functools.wraps(function)(lambda: function(kept=options))

        @given(OPTIONS)
        def decorated(kept):
            return kept

        def check(default=MISSING, options=OPTIONS):
            assert (config.LIMIT, SEEN, config.NEW, config._is_verbose) == (6, 2, [MISSING], True)
            assert OPTIONS == {"a": 2} and options is decorated() is OPTIONS is config.OPTIONS
            assert default is MISSING
            assert config.current is config.SLOW and config.FAST.speed == 2
            assert config.Mode.is_strict and config.MIXED["x"] == 7
            config.MIXED["connection"].execute("select 1")
    """
    scripts.write(user, "user.py")
    run("""
        import config

        config.LIMIT, config.NEW, config.current = 6, [config.MISSING], config.SLOW
        config.OPTIONS["a"], config.MIXED["x"], config.Mode.is_strict = 2, 7, True
        config.be_verbose()
        import user

        call(user.check)
        config.LIMIT = 9
        assert pool.submit(os._exit, 1).exception().code == "crashed"
        call(user.check)  # a later worker starts as the first did
    """)


def test_an_initializers_settings_win_and_spawn_starts_afresh(run):
    run("""
        import config, multiprocessing

        config.LIMIT = 2
        with ProcessPoolExecutor(1, initializer=setattr, initargs=(config, "LIMIT", 3)) as pool:
            assert call(config.limit) == 3
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            assert call(config.limit) == 1
    """)


def test_registries_hold_each_entry_once(run, scripts):
    scripts.write("import config\n@config.register\ndef plugin(): return 1", "plugin.py")
    scripts.write("import config\nconfig.NAMES.append('late')\ndef nothing(): pass", "late.py")
    run("""
        import config, late, plugin

        K = 2

        @config.register
        def mine():
            return K

        def look():
            return {name: each() for name, each in config.HANDLERS.items()}, config.NAMES

        assert call(plugin.plugin) == 1
        call(late.nothing)
        assert call(look) == ({"plugin": 1, "mine": 2}, ["late"])
    """)


def test_a_modules_locks_and_values_are_the_owners(run, scripts):
    shared = """
        import multiprocessing

        LOCK, COUNT = multiprocessing.Lock(), multiprocessing.Value("i")
        RAW, QUEUE = multiprocessing.RawValue("i"), multiprocessing.Queue()

        def touch(lock=LOCK):
            COUNT.value, RAW.value = 1, 2
            QUEUE.put(3)
            return lock.acquire(block=False)
    """
    scripts.write(shared, "shared.py")
    run("""
        import shared

        with shared.LOCK:
            assert not call(shared.touch)
        assert (shared.COUNT.value, shared.RAW.value, shared.QUEUE.get()) == (1, 2, 3)
    """)


def test_patches_and_mocks(run):
    run("""
        import config, functools, json, pickle, sqlite3
        from unittest import mock

        config.limit = functools.wraps(config.limit)(lambda first=config.limit: first() + 1)
        config.be_verbose = mock.MagicMock(return_value=7, **{"part.__len__.return_value": 3})
        config.register = sqlite3.connect(":memory:").execute
        config.NAMES.append(config.register)
        json.dumps, json.loads = lambda value: "patched", mock.Mock(return_value="mocked")

        assert call(config.limit) == 2
        assert call(lambda: (json.dumps(1), json.loads("1"))) == ("patched", "mocked")
        assert call(lambda: (config.be_verbose(), len(config.be_verbose.part))) == (7, 3)
        error = pool.submit(lambda: config.register(len)).exception()
        assert isinstance(error, pickle.PicklingError) and "config.register" in str(error)
        assert "config.NAMES" in str(pool.submit(lambda: len(config.NAMES)).exception())
    """)


def test_a_module_sets_up_again_what_cannot_cross(run, scripts):
    store = """
        import sqlite3

        is_adapted = is_open = False
        connection = None

        def adapt():
            global is_adapted
            if not is_adapted:
                sqlite3.register_adapter(complex, str)
                is_adapted = True

        def open_once(name):
            global is_open, connection
            if not is_open:
                connection, is_open = sqlite3.connect(name), True

        def ask():
            adapt()
            open_once(":memory:")
            return connection.execute("select ?", [1j]).fetchone()
    """
    scripts.write(store, "store.py")
    run("""
        import store

        assert store.ask() == call(store.ask)
    """)


def test_a_module_keeps_its_own_threads_and_descriptors(run, scripts):
    service = """
        import concurrent.futures, os, queue, threading

        LOG = os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        THREADS = concurrent.futures.ThreadPoolExecutor(1)

        class Writer:
            def __init__(self):
                self.text, self.texts = b"first", queue.Queue()
                threading.Thread(target=self.drain, daemon=True).start()

            def drain(self):
                while os.write(LOG, self.texts.get()):
                    self.texts.task_done()

        WRITER = Writer()

        def write():
            THREADS.submit(WRITER.texts.put, WRITER.text).result()
            WRITER.texts.join()
    """
    scripts.write(service, "service.py")
    run("""
        others = [os.open("/dev/null", os.O_RDONLY) for _ in range(50)]
        import service

        service.write()
        service.WRITER.text = b" second"
        call(service.write)
        assert open("log").read() == "first second"
    """)


def test_the_standard_librarys_settings(run, scripts):
    scripts.write("import warnings\nwarnings.warn('old', DeprecationWarning)", "old.py")
    run("""
        import contextlib, csv, decimal, old, warnings

        class Mine(UserWarning):
            pass

        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "quiet", Mine)
        decimal.getcontext().prec = 3
        csv.field_size_limit(10**7)

        def look():
            warnings.warn("quiet", Mine)
            print("é")
            return str(decimal.Decimal(1) / 3), csv.field_size_limit(), old.__name__

        with open("log", "w+", encoding="utf-16-le") as log, contextlib.redirect_stdout(log):
            assert call(look) == ("0.333", 10**7, "old")
            log.seek(0)
            assert log.read() == "é\\n"
        assert isinstance(pool.submit(warnings.warn, "loud").exception(), UserWarning)
    """)


def test_a_reducer_that_the_script_registered(run):
    run("""
        import copyreg, threading

        class Guard:
            def __init__(self):
                self.lock = threading.Lock()

        copyreg.pickle(Guard, lambda guard: (Guard, ()))
        assert type(call(Guard)) is Guard
    """)


def test_a_task_logs_after_the_scripts_last_line(run):
    source = """
        import logging, threading

        logging.basicConfig(stream=sys.stdout)

        def late():
            kit.until(lambda: os.path.exists("ended"))
            logging.warning("late")

        pool.submit(late)
        threading._register_atexit(lambda: open("ended", "w").close())
    """
    assert run(source) == "WARNING:root:late\n"


@pytest.mark.slow
def test_numpys_and_pandas_settings(scripts):
    source = """
        import numpy as np, pandas as pd

        np.seterr(divide="raise")
        pd.set_option("display.max_rows", 3)
        np.random.seed(1)

        def look():
            return np.geterr()["divide"], pd.get_option("display.max_rows"), np.random.rand()

        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            first, second = pool.submit(look).result(), pool.submit(look).result()
        assert first == look() and first[:2] == second[:2] and first[2] != second[2]
    """
    scripts.run(source, python=virtual_environment("science") / "bin/python")


@pytest.mark.slow
def test_django_is_set_up_with_the_owners_settings(scripts):
    (packages,) = virtual_environment("django").glob("lib/*/site-packages")
    scripts.write("SECRET_KEY, DATABASES = 'key', {'default': {'NAME': 'real'}}", "settings.py")
    source = f"""
        sys.path.append({str(packages)!r})
        os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
        import django
        from django.apps import apps
        from django.conf import settings

        django.setup()
        settings.DATABASES["default"]["NAME"] = "test"  # as its test runner does

        def look():
            return apps.ready, settings.DATABASES["default"]["NAME"]

        with ProcessPoolExecutor(1) as pool:
            assert (seen := pool.submit(look).result()) == (True, "test"), seen
    """
    scripts.run(source)
