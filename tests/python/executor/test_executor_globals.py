"""A script's globals reach its workers, follow its changes, and never replace a worker's own."""

import textwrap

import pytest
from harness.python import interpreters

CALL = """
def call(function, *args):
    return pool.submit(function, *args).result()
"""


@pytest.fixture(params=interpreters())
def run(scripts, request):
    return lambda source: scripts.run(CALL + textwrap.dedent(source), python=request.param)


def test_what_the_initializer_sets_lasts(run):
    run("""
        model, level, CACHE, LOG = None, 0, {}, []

        class Model:
            weights = None
            rate = 1

        def start():
            global model, level
            model, level = "loaded", 0
            globals()["hidden"] = "set"
            CACHE["key"] = 1
            Model.weights = [2]

        def look():
            return model, level, hidden, CACHE, Model.weights, Model.rate

        for tasks in (None, 1):  # a replacement starts from the initializer's old shipment
            Model.rate, level = 1, 0
            with ProcessPoolExecutor(1, initializer=start, max_tasks_per_child=tasks) as pool:
                assert call(look) == ("loaded", 0, "set", {"key": 1}, [2], 1)
                model, level, hidden, Model.weights, Model.rate = "no", 7, "no", "no", 3
                CACHE["other"] = 2
                assert call(look) == ("loaded", 0, "set", {"key": 1}, [2], 3)
                assert call(lambda: model) == "loaded"
            del hidden
            CACHE.clear()
    """)


def test_a_workers_state_lasts_from_task_to_task(run):
    run("""
        import functools, itertools
        count, SEEN, IDS = 10, [], itertools.count(5)

        @functools.lru_cache(None)
        def square(n):
            SEEN.append(n)
            return n * n

        def make():
            total = 0
            def add():
                nonlocal total
                total += 1
            return add, lambda: total
        add, total = make()

        def step(memo=[]):
            global count
            count += 1
            memo.append(add())
            return count, square(3), SEEN, total(), len(memo), next(IDS)

        with ProcessPoolExecutor(1) as pool:
            assert call(step) == (11, 9, [3], 1, 1, 5)
            count = 0
            assert call(square, 3) == 9
            assert call(step) == (12, 9, [3], 2, 2, 6)
    """)


def test_later_tasks_see_the_owners_changes(run):
    run("""
        SCALE, CONFIG, max = 2, {"inner": {"k": 1}}, min

        class Config:
            rate = 1

        def helper():
            return "old"

        def look(default=1):
            extra = getattr(Config, "extra", None)
            return SCALE, CONFIG["inner"]["k"], Config.rate, extra, helper(), max(1, 2), default

        with ProcessPoolExecutor(1) as pool:
            assert call(look) == (2, 1, 1, None, "old", 1, 1)
            for change in (
                "SCALE = 3",
                "CONFIG['inner']['k'] = 2",
                "pass",
                "pass",
                "CONFIG['inner'] = {'k': 2}",
                "CONFIG['inner']['k'] = 2.0",
                "Config.rate = 0.1",
                "Config.extra = 5",
                "del Config.extra",
                "def helper(): return LATER\\nLATER = 'new'",
                "del max",
                "look.__defaults__ = (4,)",
                "class Config: rate = 9",
            ):
                exec(change)
                assert repr(call(look)) == repr(look()), change
            Config.extra = 6
            assert call(lambda: Config.extra) == 6
            del Config.extra
            assert call(look) == look()
            del SCALE
            with kit.raises(NameError, "SCALE"):
                call(look)
    """)


def test_what_a_library_caches_is_no_change_of_the_workers(scripts):
    library = """
        class Table:
            total = 1
            def read(self):
                self.has_index = True
                return self.total
    """
    scripts.write(library, "tables.py")
    scripts.run("""
        from tables import Table
        READ, FILLED = Table(), Table()

        def start():
            FILLED.total = 10

        def totals():
            return READ.read(), FILLED.read()

        with ProcessPoolExecutor(1, initializer=start) as pool:
            assert pool.submit(totals).result() == (1, 10)
            READ.total = FILLED.total = 2
            assert pool.submit(totals).result() == (2, 10)
    """)


def test_a_task_that_waits_sees_the_names_as_they_were_at_its_submit(scripts):
    scripts.run("""
        import resource, weakref
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

        class Table(list):
            pass

        def look():
            return table[0] + step

        with ProcessPoolExecutor(1) as pool:
            kit.held(pool, "first")
            futures = []
            for step in range(200):
                table = Table([1000 * step, bytes(40_000)])  # which needs a descriptor
                futures += [pool.submit(look), pool.submit(look)]
            unused = Table()
            gone = weakref.ref(unused)
            futures.append(pool.submit(abs, 0))
            del table, unused
            step = None
            kit.mark("first.go")
            expected = [1001 * (n // 2) for n in range(400)] + [0]
            assert [future.result() for future in futures] == expected
            kit.until(lambda: gone() is None)
    """)


def test_rebinding_replaces_what_a_worker_only_filled(run):
    run("""
        CACHE = {}
        def fill(key):
            CACHE[key] = True
            return sorted(CACHE)

        with ProcessPoolExecutor(1) as pool:
            assert (call(fill, 1), call(fill, 2)) == ([1], [1, 2])
            CACHE = {}
            assert call(fill, 3) == [3]
    """)


def test_globals_share_what_they_shared_in_the_owner(run):
    run("""
        MISSING, REGISTRY = object(), {}
        ALIAS = NAMES = []

        class Node:
            UNSET = object()
            registry = REGISTRY
            def __init__(self, name):
                self.name, self.peers = name, set()
            def is_unset(self, value=UNSET):
                return value is self.UNSET

        REGISTRY["node"] = Node
        NODES = [Node("a"), Node("b")]
        NODES[0].peers.add(NODES[1]); NODES[1].peers.add(NODES[0])
        INDEX = {node.name: node for node in NODES}

        def check(value=MISSING):
            assert value is MISSING and ALIAS is NAMES and NODES[0].is_unset()
            assert REGISTRY["node"] is Node and Node.registry is REGISTRY
            assert INDEX["a"] is NODES[0] and INDEX["b"] in NODES[0].peers
            return len(NODES), len(REGISTRY), ALIAS

        with ProcessPoolExecutor(1) as pool:
            assert call(lambda: len(NODES) + len(NAMES)) == 2  # these go first, and alone
            for change in (
                "pass",
                "NODES.append(Node('c'))",
                "NODES = NODES + [Node('d')]",
                "INDEX = dict(INDEX)",
                "REGISTRY['other'] = int",
                "NAMES.append(1)",
            ):
                exec(change)
                assert call(check) == check(), change
    """)


def test_a_part_that_was_replaced_by_its_equal_goes_its_own_way(run):
    run("""
        import types
        PLAIN, OBJECT = {"items": []}, types.SimpleNamespace(items=[])
        with ProcessPoolExecutor(1) as pool:
            call(lambda: (PLAIN, OBJECT))
            TAKEN, PLAIN["items"], OBJECT.items = (PLAIN["items"], OBJECT.items), [], []
            for items in TAKEN:
                items.append(1)
            assert call(lambda: (TAKEN, PLAIN, OBJECT)) == (([1], [1]), PLAIN, OBJECT)
    """)


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.slow) for n in (2, 3, 4))])
def test_workers_see_a_changing_web_of_objects_as_the_owner_does(scripts, seed):
    source = """
        import random
        chance, NAMES = random.Random(int(os.environ["SEED"])), "ABCDE"

        class Node:
            pass

        def slots(thing):
            return thing if type(thing) is dict else vars(thing)

        def survey(*roots):
            "All that they lead to, and its shape."
            things, places, shape = [], {}, []
            def place(thing):
                if type(thing) is int:
                    return str(thing)
                if id(thing) not in places:
                    places[id(thing)] = len(things)
                    things.append(thing)
                return places[id(thing)]
            shape.append([place(root) for root in roots])
            for thing in things:
                shape.append({key: place(each) for key, each in slots(thing).items()})
            return things, shape

        def new():
            return chance.choice([dict, dict, Node])()

        A, B, C, D, E, Node.root = (new() for _ in range(6))
        VIEWS = ["A", "B, A", "C, D", "E, Node.root, B", "D, C, B, A, E, Node.root"]
        views = [eval(f"lambda: survey({view})[1]") for view in VIEWS]

        with ProcessPoolExecutor(2, max_tasks_per_child=150) as pool:
            for step in range(300):
                things = survey(A, B, C, D, E, Node.root)[0]
                for _ in range(chance.randrange(3)):
                    value = chance.choice([new(), new(), chance.choice(things)])
                    if (dice := chance.random()) < 0.2:
                        globals()[chance.choice(NAMES)] = value
                    elif dice < 0.25:
                        Node.root = value
                    else:
                        holder = slots(chance.choice(things))
                        holder[chance.choice("xy")] = chance.choice([value, step])
                chosen = chance.sample(views, 3)
                futures = [pool.submit(view) for view in chosen]
                assert [each.result() for each in futures] == [view() for view in chosen], step
    """
    scripts.run(source, env={"SEED": seed})


def test_a_global_that_cannot_cross_fails_only_the_tasks_that_need_it(run):
    run("""
        import contextvars, pickle, sqlite3, struct, threading
        connection, source = sqlite3.connect(":memory:"), open(__file__)
        LOCKS, LOCAL = (threading.Lock(), threading.RLock()), threading.local()
        HEADER, USER = struct.Struct("!H"), contextvars.ContextVar("user", default="nobody")

        class Fragile:
            def __reduce__(self):
                return int, ("x",)
        fragile = Fragile()

        def connect():
            global connection
            connection = sqlite3.connect(":memory:")

        def query():
            with LOCKS[0], LOCKS[1]:
                LOCAL.row = connection.execute("select 1").fetchone()
            return HEADER.pack(*LOCAL.row), USER.get()

        with ProcessPoolExecutor(1) as pool, LOCKS[0], source:
            with kit.raises(pickle.PicklingError, "'connection', which cannot be pickled"):
                call(query)
            with kit.raises(pickle.PicklingError, "initializer"):
                call(lambda: kit.mark("ran") or source.read())
            for _ in range(2):
                with kit.raises(pickle.UnpicklingError, "the global 'fragile'"):
                    call(lambda: kit.mark("ran") or (HEADER, fragile))
            assert not kit.marks("ran")
            call(connect)
            assert call(query) == (b"\\0\\1", "nobody")
            fragile = 1
            assert call(lambda: fragile) == 1
        connection.close()
    """)


def test_a_class_may_have_methods_that_only_work_at_home(run):
    run("""
        import contextlib, pickle, sqlite3, types
        connection = sqlite3.connect(":memory:")

        class Record:
            own = connection
            def size(self):
                return 1
            def save(self):
                return connection.total_changes
            def save_quietly(self):
                try:
                    return self.own.total_changes
                except Exception:
                    return -1

        with ProcessPoolExecutor(1) as pool, contextlib.closing(connection):
            assert call(Record().size) == 1
            with kit.raises(pickle.PicklingError, "the global 'connection'"):
                call(Record().save)
            with kit.raises(pickle.PicklingError, "Record.own"):
                call(Record().save_quietly)
            assert call(Record().size) == 1
            with kit.raises(pickle.PicklingError, "the global 'connection'"):
                call(lambda: connection is None)
            connection = types.SimpleNamespace(total_changes=2)
            assert call(Record().save) == 2
    """)


def test_globals_that_are_found_by_name(run):
    run("""
        A, B, unrelated = 1, [2], open(__file__)

        class Base: pass
        class First(Base): pass

        def by_name(name):
            return globals()[name]()

        def target():
            return A

        with ProcessPoolExecutor(1) as pool, unrelated:
            assert call(lambda: eval("A + B[0]")) == 3
            B[0] = 3
            assert call(lambda: eval("A + B[0]")) == 4
            assert call(by_name, "target") == 1
            def later():
                return "later"
            assert call(by_name, "later") == "later"
            C = 5
            assert call(lambda: getattr(sys.modules[__name__], "c".upper())) == 5
            family = lambda: Base.__subclasses__()
            assert call(family) == [First]
            class Second(Base): pass
            assert call(family) == [First, Second]
    """)


def test_what_was_imported_by_name_is_still_its_modules(run, scripts):
    library = """
        import sqlite3
        NOTHING, LIMITS, LOADED, database = object(), {"size": 1}, {}, sqlite3.connect(":memory:")
        def load():
            LOADED["model"] = 1
        def size(value):
            return value is NOTHING and LIMITS["size"]
    """
    scripts.write(library, "library.py")
    run("""
        import library, random as module
        from library import LIMITS, LOADED, NOTHING, database
        from os import environ
        from random import random
        LIMITS["size"] = 2

        def look():
            module.seed(1)
            assert environ is os.environ and database is library.database
            return LIMITS["size"], library.size(NOTHING), LOADED, random()

        with ProcessPoolExecutor(1, initializer=library.load) as pool:
            assert call(look) == (2, 2, {"model": 1}, look()[-1])
            LIMITS["size"] = 3
            assert call(look)[:3] == (3, 3, {"model": 1})
        database.close()
    """)


def test_a_large_global_is_sent_once(scripts):
    scripts.run("""
        import gc, numpy
        gc.disable()

        class Counted:
            def __reduce__(self):
                return arrive, ()

        def arrive():
            kit.mark("arrived")

        DATA, step = (numpy.zeros(1 << 20)[::2], Counted()), 0

        def look(index):
            return DATA[0][index] + step

        with ProcessPoolExecutor(1) as pool:
            for step in range(5):
                assert list(pool.map(look, range(100))) == [step] * 100
            assert len(kit.marks("arrived")) == 1
            DATA[0][-1] = 10
            assert pool.submit(look, -1).result() == 14
        assert not [each for each in os.scandir("/proc/self/fd") if "-buffers" in os.readlink(each)]
    """)


def test_a_global_memmap_is_its_file(scripts):
    scripts.run("""
        import numpy, pickle, tempfile
        OUT = numpy.memmap("out", "i4", "w+", shape=4)
        TAIL, NAMELESS = OUT[2:], numpy.memmap(tempfile.TemporaryFile(), "i4", "w+", shape=1)

        def write():
            OUT[0], TAIL[1] = 1, 2

        with ProcessPoolExecutor(1) as pool:
            pool.submit(write).result()
            assert list(OUT) == [1, 0, 0, 2]
            with kit.raises(pickle.PicklingError, "NAMELESS"):
                pool.submit(lambda: NAMELESS.fill(1)).result()
            MOVED = numpy.memmap("moved", "i4", "w+", shape=1)
            os.rename("moved", "aside")
            os.rename("out", "moved")
            assert pool.submit(lambda: list(MOVED)).result() == [0]
    """)


def test_old_versions_are_let_go_on_both_sides(scripts):
    scripts.run("""
        import gc

        class Version:
            def __init__(self):
                self.shared = [bytes(100_000)]

        def census():
            gc.collect()
            things = gc.get_objects()
            versions = sum(type(each) is Version for each in things)
            classes = sum(isinstance(each, type) and each.__name__ == "Local" for each in things)
            return versions, classes, len(os.listdir("/proc/self/fd"))

        def local():
            class Local:
                def size(self):
                    return len(WINDOW)
            return Local()

        WINDOW = [Version(), Version()]
        with ProcessPoolExecutor(1) as pool:
            for _ in range(400):
                WINDOW = [WINDOW[1], Version()]
                assert pool.submit(eval("lambda x: x.size()"), local()).result() == 2
            gc.collect()
            for versions, classes, files in (pool.submit(census).result(), census()):
                assert versions < 10 and classes < 200 and files < 50, (versions, classes, files)
    """)


def test_executors_nest(run):
    run("""
        OFFSET, state = 1, None

        class Point:
            def __init__(self, x):
                self.x = x

        def start():
            global state
            state = 10

        def inner(x):
            return Point(x + OFFSET + state)

        def outer():
            with ProcessPoolExecutor(1) as own:
                return own.submit(inner, 100).result()

        with ProcessPoolExecutor(1, initializer=start) as pool:
            point = call(outer)
        assert type(point) is Point and point.x == 111
    """)
