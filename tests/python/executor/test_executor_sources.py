"""An executor finds a program's code however that was started or loaded."""

import subprocess
import sys
import textwrap

import pytest
from harness.build import BUILD, environment
from harness.python import virtual_environment
from harness.waiting import PATIENCE

PROGRAM = """
import mwpool
state = None

class Answer:
    def __init__(self):
        self.parts = state, OFFSET, __name__

def start():
    global state
    state = "started"

with mwpool.ProcessPoolExecutor(1, initializer=start) as pool:
    for OFFSET in (1, 2):
        answer = pool.submit(Answer).result()
        assert type(answer) is Answer, answer
        assert answer.parts == ("started", OFFSET, __name__), answer.parts
print("done")
"""

STARTS = {
    "command": ["-c", PROGRAM],
    "stdin": ["-"],
    "module": ["-m", "program"],
    "import": ["-c", "import program"],
    "profile": ["-m", "cProfile", "-o", "profile", "program.py"],
    "debugger": ["-m", "pdb", "-c", "continue", "-c", "quit", "program.py"],
    "runpy": ["-c", "import runpy; runpy.run_path('program.py')"],
    "exec": ["-c", "exec(open('program.py').read(), {'__name__': 'x'})"],
}


def run_python(scripts, *arguments, python=sys.executable, text=""):
    done = subprocess.run(
        [python, *arguments],
        cwd=scripts.folder,
        env=environment({"PYTHONPATH": BUILD / "python"}),
        input=text,
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("start", STARTS)
def test_ways_to_start_a_program(scripts, start):
    scripts.write(PROGRAM, "program.py")
    text = PROGRAM if start == "stdin" else ""
    assert "done" in run_python(scripts, *STARTS[start], text=text).splitlines()


def test_a_packages_main_imports_its_neighbours(scripts):
    (scripts.folder / "shop").mkdir()
    scripts.write("PRICE = 3", "shop/prices.py")
    source = """
        import mwpool
        def price():
            from . import prices
            return prices.PRICE, __spec__.name
        with mwpool.ProcessPoolExecutor(1) as pool:
            print(*pool.submit(price).result())
    """
    scripts.write(source, "shop/__main__.py")
    assert run_python(scripts, "-m", "shop") == "3 shop.__main__\n"


def test_modules_that_the_first_path_would_miss(scripts):
    (scripts.folder / "far").mkdir()
    for name in ("added", "by_file", "unlisted", "removed"):
        scripts.write(f"NAME = {name!r}\ndef name(): return NAME", f"far/{name}.py")
    scripts.write("def name(): return 'another of that name'", "shadowed.py")
    scripts.run("""
        import importlib.util

        def load(name, file, is_listed=True):
            spec = importlib.util.spec_from_file_location(name, f"{kit.FOLDER}/far/{file}.py")
            module = importlib.util.module_from_spec(spec)
            if is_listed:
                sys.modules[name] = module
            spec.loader.exec_module(module)
            return module

        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(abs, -1).result() == 1
            sys.modules["empty"] = type(sys)("empty")
            for name in ("no.such.package", "empty.package.module", "shadowed"):
                assert pool.submit(load(name, "by_file").name).result() == "by_file"
            unlisted = load("unlisted", "unlisted", is_listed=False)
            assert pool.submit(lambda: unlisted.name() + unlisted.NAME).result() == "unlisted" * 2

            sys.path.append("far")
            import removed
            sys.path.pop()
            assert pool.submit(removed.name).result() == "removed"
            sys.path.append("far")
            assert pool.submit(lambda: __import__("added").NAME).result() == "added"
    """)


def test_a_test_that_pytest_loaded_from_its_file(scripts):
    (scripts.folder / "checks").mkdir()
    source = """
        import mwpool
        def double(n):
            return 2 * n
        def test_it():
            with mwpool.ProcessPoolExecutor(1) as pool:
                assert pool.submit(double, 2).result() == 4
    """
    scripts.write(source, "checks/test_one.py")
    plugins = ["-p", "no:xdist", "-p", "no:cacheprovider"]
    run_python(
        scripts, "-c", "import pytest; exit(pytest.main())", *plugins, "--import-mode=importlib"
    )


def test_plain_tasks_need_no_cloudpickle(scripts):
    scripts.run("""
        class Point:
            x = property(lambda self: 1)
        def has_it():
            return Point(), "cloudpickle" in sys.modules
        with ProcessPoolExecutor(1) as pool:
            assert not pool.submit(has_it).result()[1] and "cloudpickle" not in sys.modules
    """)


CELLS = [
    "import mwpool\npool = mwpool.ProcessPoolExecutor(1)",
    "def helper(n): return n + 1\ndef work(n): return helper(n)",
    "assert pool.submit(work, 1).result() == 2",
    "def helper(n): return n * SCALE\nSCALE = 10",
    "assert pool.submit(work, 1).result() == pool.submit(lambda: eval('SCALE')).result() == 10",
    "class Row: size = 1\nold = Row()",
    "class Row: size = 2",
    "rows = pool.submit(lambda: [old, Row()]).result()",
    "assert [type(row) for row in rows] == [type(old), Row]",
    "def fail():\n    return 1 / 0  # in a cell",
    "assert '# in a cell' in str(pool.submit(fail).exception().__cause__)",
    "pool.shutdown()",
]


@pytest.mark.slow
def test_a_notebook(scripts):
    source = f"""
        from jupyter_client.manager import KernelManager
        kernel = KernelManager(transport="ipc", ip="kernel", connection_file="kernel.json")
        kernel.start_kernel()
        try:
            client = kernel.client()
            client.start_channels()
            client.wait_for_ready({PATIENCE})
            for cell in {CELLS!r}:
                reply = client.execute_interactive(cell, timeout={PATIENCE})
                assert reply["content"]["status"] == "ok", cell
        finally:
            kernel.shutdown_kernel(now=True)
    """
    python = virtual_environment("notebook") / "bin/python"
    folders = dict.fromkeys(["IPYTHONDIR", "JUPYTER_DATA_DIR"], scripts.folder)
    scripts.run(textwrap.dedent(source), python=python, env=folders, stderr=None)


def test_a_package_that_replaces_itself_is_imported_as_usual(scripts):
    (scripts.folder / "backends").mkdir()
    package = """
        import sys, types

        class StandIn(types.ModuleType):
            def __getattr__(self, name):
                return getattr(real, name)

        ANSWER = 42
        real, sys.modules[__name__] = sys.modules[__name__], StandIn(__name__)
        import backends.cpu
    """
    scripts.write(package, "backends/__init__.py")
    scripts.write("", "backends/cpu.py")
    scripts.run("""
        import backends

        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(lambda: backends.ANSWER).result() == 42
    """)


def test_a_package_that_uses_an_executor_as_it_is_imported(scripts):
    (scripts.folder / "package").mkdir()
    scripts.write("class Thing: pass\ndef make(): return Thing()", "package/part.py")
    start = """
        from mwpool import ProcessPoolExecutor
        from . import part

        with ProcessPoolExecutor(1) as pool:
            assert type(pool.submit(part.make).result()) is part.Thing
    """
    scripts.write(start, "package/__init__.py")
    scripts.run("import package")
