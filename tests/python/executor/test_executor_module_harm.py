"""The state that workers take from the owner's modules breaks nothing that plain imports allow."""

import textwrap

import pytest
from harness.python import interpreters


@pytest.fixture(params=interpreters())
def run(scripts, request):
    return lambda source: scripts.run(textwrap.dedent(source), python=request.param)


def test_a_modules_exit_hooks_leave_the_owners_files(run, scripts):
    scratch = """
        import atexit, shutil, tempfile

        FOLDER = tempfile.mkdtemp(prefix="scratch-", dir=".")

        @atexit.register
        def clean():
            shutil.rmtree(FOLDER)
    """
    later = """
        import atexit, os, scratch

        FILE = os.path.join(scratch.FOLDER, "file")
        open(FILE, "a").close()
        atexit.register(os.remove, FILE)

        def where():
            atexit.register(lambda: open("seen", "w").write(scratch.FOLDER))
            return FILE
    """
    scripts.write(scratch, "scratch.py")
    scripts.write(later, "later.py")
    run("""
        import glob, later, scratch

        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(later.where).result() == later.FILE
        assert os.path.exists(later.FILE) and len(glob.glob("scratch-*")) == 1
        assert open("seen").read() == scratch.FOLDER
    """)


def test_a_copy_of_the_owners_object_is_never_finalized(run, scripts):
    space = """
        import os, sqlite3, tempfile

        class Space:
            def __init__(self, connection=None):
                self.path = tempfile.mkdtemp(prefix="space-", dir=".")
                self.connection = connection

            def __del__(self, remove=os.rmdir):
                remove(self.path)

        WHOLE, PART = Space(), Space(sqlite3.connect(":memory:"))
    """
    scripts.write(space, "space.py")
    run("""
        import glob, space

        mine = space.Space()

        def paths():
            return [each.path for each in (space.WHOLE, space.PART, mine)]

        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(paths).result() == paths()
        assert sorted(glob.glob("space-*")) == sorted(map(os.path.basename, paths()))
    """)


@pytest.mark.parametrize("use", ["CLIENT.get", "Shared.get", "from_dict", "borrow", "Lazy().get"])
def test_a_connection_that_is_opened_at_need_is_opened_again(run, scripts, use):
    store = """
        import sqlite3

        class Client:
            def __init__(self):
                self.name, self.opened, self.connection = "/no/such/file", 0, None

            def get(self):
                if not self.opened:
                    self.connection, self.opened = sqlite3.connect(self.name), 1
                return self.connection

        class Shared:
            is_open, connection = False, None

            @classmethod
            def get(cls):
                if not cls.is_open:
                    cls.connection, cls.is_open = sqlite3.connect(":memory:"), True
                return cls.connection

        class Lazy:
            def get(self):
                global CONNECTION
                CONNECTION = CONNECTION or sqlite3.connect(":memory:")
                return CONNECTION

        CLIENT, STATE, IDLE, CONNECTION = Client(), {"is_open": False}, [], None

        def from_dict():
            if not STATE["is_open"]:
                STATE["connection"], STATE["is_open"] = sqlite3.connect(":memory:"), True
            return STATE["connection"]

        def borrow():
            connection = IDLE.pop() if IDLE else sqlite3.connect(":memory:")
            IDLE.append(connection)
            return connection
    """
    scripts.write(store, "store.py")
    run(f"""
        import store

        def ask():
            return store.{use}().execute("select 1").fetchone()

        store.CLIENT.name = ":memory:"
        with ProcessPoolExecutor(1) as pool:
            assert ask() == pool.submit(ask).result()
    """)


def test_a_registry_that_refuses_a_name_twice(run, scripts):
    registry = """
        NAMES, HOOKS = {}, {"start": []}

        def register(name):
            assert name not in NAMES
            NAMES[name] = len(NAMES)
            HOOKS["start"].append(name)

        def names():
            return NAMES
    """
    scripts.write(registry, "registry.py")
    plugin = "from registry import NAMES, register\nregister('plugin')\ndef names(): return NAMES"
    scripts.write(plugin, "plugin.py")
    run("""
        import plugin, registry

        registry.register("script")
        with ProcessPoolExecutor(1) as pool:
            for names in (registry.names, plugin.names, registry.names):
                assert pool.submit(names).result() == {"plugin": 0, "script": 1}
            assert pool.submit(lambda: registry.HOOKS).result() == {"start": ["plugin", "script"]}
    """)


def test_an_import_that_fails_is_not_tried_on_other_settings(run, scripts):
    config = """
        import sqlite3

        OPTIONS = {"file": ":memory:"}

        def connect():
            return sqlite3.connect(OPTIONS["file"])
    """
    scripts.write(config, "config.py")
    scripts.write("import config\nCONNECTION = config.connect()\ndef ask(): pass", "db.py")
    run("""
        import config, shutil, sqlite3

        os.mkdir("gone")
        config.OPTIONS["file"] = "gone/db"
        import db

        shutil.rmtree("gone")
        with ProcessPoolExecutor(1) as pool:
            pool.submit(config.connect).exception()
            assert isinstance(pool.submit(db.ask).exception(), sqlite3.OperationalError)
    """)


def test_a_cache_that_changes_as_it_is_read(run, scripts):
    cache = """
        import itertools

        class Entry:
            def __reduce__(self, reads=itertools.count(1)):
                if next(reads) % 2 == 0:  # as when another thread is at work
                    raise RuntimeError("dictionary changed size during iteration")
                return Entry, ()

        ENTRIES, OPTIONS = {}, {}

        def options():
            return OPTIONS
    """
    scripts.write(cache, "cache.py")
    run("""
        import cache

        cache.ENTRIES["a"], cache.OPTIONS["a"] = cache.Entry(), 1
        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(cache.options).result() == {"a": 1}
    """)


def test_a_lazy_module_stays_asleep(run, scripts):
    user = """
        import importlib.util, sys

        spec = importlib.util.find_spec("heavy")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        heavy = sys.modules["heavy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(heavy)
        del spec

        def nothing():
            pass
    """
    scripts.write(user, "user.py")
    scripts.write("print('woken')", "heavy.py")
    source = """
        import user

        with ProcessPoolExecutor(1) as pool:
            pool.submit(user.nothing).result()
    """
    assert run(source) == ""


@pytest.mark.parametrize("first", ["scratch", "journal"])
def test_an_import_does_not_overwrite_the_owners_temporary_files(run, scripts, first):
    scripts.write("import tempfile\nFOLDER = tempfile.mkdtemp(dir='.')\ndef ask(): 0", "scratch.py")
    journal = """
        import scratch

        FILE = scratch.FOLDER + "/journal"
        open(FILE, "w").close()

        def ask():
            return open(FILE).read(), scratch.FOLDER
    """
    scripts.write(journal, "journal.py")
    run(f"""
        import journal, scratch

        with open(journal.FILE, "w") as file:
            file.write("kept")
        with ProcessPoolExecutor(1) as pool:
            pool.submit({first}.ask).result()
            assert pool.submit(journal.ask).result() == ("kept", scratch.FOLDER)
    """)


def test_an_exit_hook_that_was_made_of_the_owners_setting_is_not_run(run, scripts):
    scripts.write("FILE = 'default'", "config.py")
    marker = "import atexit, config, os\natexit.register(os.remove, config.FILE)\ndef ask(): pass"
    scripts.write(marker, "marker.py")
    run("""
        import config

        config.FILE = "mine"
        open("mine", "w").close()
        import marker

        with ProcessPoolExecutor(1) as pool:
            pool.submit(marker.ask).result()
        assert os.path.exists("mine")
    """)
