"""Only a reload deploys: a generation keeps its code, whatever happens on disk."""

import os
import py_compile
import shutil
import signal
import sys

import pytest
from harness import proc, run_cli, wait_until
from harness.app import deploy
from harness.python import interpreters, serve_python, write_code

TASKS = """
    import importlib, inspect, multiprocessing, os, pkgutil, shop
    try:
        from shop import local
    except ImportError:
        local = None
    plugins = [each.name for each in pkgutil.iter_modules(shop.__path__)]

    def look():
        import late, space.late
        return [%d, shop.VERSION, late.version(), space.late.VERSION, plugins, local is None]
    def source(): return inspect.getsource(importlib.import_module("late").version)
    def spawned():
        with multiprocessing.get_context("spawn").Pool(1) as children:
            return children.apply(importlib.import_module("late").version)
    def die(number): os._exit(1)
    """


def release(folder, version):
    for name in ("shop", "space"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    write_code(folder, TASKS % version)
    write_code(folder, f"def version(): return {version}\n", "late.py")
    for name in ("shop/__init__.py", "shop/cart.py", "space/late.py"):
        write_code(folder, f"VERSION = {version}", name)


def looks(version):
    return [version] * 4 + [["cart"], True]


def edit(folder):
    release(folder, 2)


def spoil(folder):
    for path in [*folder.rglob("*.py"), folder / "shop/local.py"]:
        path.write_text("def broken(:")


def remove(folder):
    for name in ("shop", "space"):
        shutil.rmtree(folder / name)
    for path in folder.glob("*.py"):
        path.unlink()


def kill_template(pool):
    generation = pool.pool()["generation"]
    pool.wait_ready()
    wait_until(lambda: len(pool.template_pids()) == 1, "the last generation's template to go")
    template = min(pool.template_pids(), key=proc.started)
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: pool.pool()["generation"] > generation, "a new template")


def use_up_the_workers(pool):
    client = pool.connect()
    assert [client.error("tasks.die", number)["code"] for number in range(2)] == ["crashed"] * 2


def point(link, target):
    link.with_name("next").symlink_to(target)
    link.with_name("next").replace(link)


@pytest.mark.parametrize("settings", [{}, {"preload": True}, {"python": "tasks"}])
@pytest.mark.parametrize("change", [edit, spoil, remove])
def test_late_imports_workers_and_templates_get_the_generations_code(serve, change, settings):
    release(serve.folder, 1)
    usual = {"python": "tasks.py", "interpreter": sys.executable, "workers": 1}
    pool = serve(**usual | settings)
    if "preload" not in settings:
        pool.wait_spare()
    change(serve.folder)
    if change is not edit:
        assert pool.cli("reload").returncode == 1
    assert pool.call("tasks.look") == looks(1)
    use_up_the_workers(pool)
    assert pool.call("tasks.look") == looks(1)
    kill_template(pool)
    assert pool.call("tasks.look") == looks(1)
    assert pool.call("tasks.source") == "def version(): return 1\n"
    (serve.folder / "shop/local.py").unlink(missing_ok=True)
    release(serve.folder, 3)
    pool.call("pool.reload")
    assert pool.call("tasks.look") == looks(3)


@pytest.mark.parametrize("interpreter", interpreters())
def test_an_interpreter_that_multiprocessing_starts_gets_it_too(serve, interpreter):
    release(serve.folder, 1)
    pool = serve(python="tasks.py", interpreter=interpreter, workers=1)
    edit(serve.folder)
    assert pool.call("tasks.spawned") == 1
    assert pool.call("tasks.look") == looks(1)


@pytest.mark.parametrize("named_by", ["flag", "file"])
def test_a_release_link_is_followed_by_a_reload_and_by_nothing_else(serve, named_by):
    current = serve.folder / "current"
    for version in (1, 2):
        release(serve.folder / f"r{version}", version)
        settings = "pools: {default: {python: tasks.py, workers: 1}}\nlisten: ['unix:app.sock']"
        write_code(serve.folder / f"r{version}", settings, "pool.yaml")
    point(current, "r1")
    flags = ["--python", "tasks.py", "--workers", "1", "--listen", "unix:app.sock"]
    flags = flags if named_by == "flag" else ["-c", "pool.yaml"]
    pool = serve(*flags, popen={"cwd": current}, env={"PWD": current})
    point(current, "r2")
    use_up_the_workers(pool)
    kill_template(pool)
    assert pool.call("tasks.look") == looks(1)
    assert pool.call("pool.reload")["needs_restart"] == []
    assert pool.call("tasks.look") == looks(2)
    assert pool.connect(f"unix:{serve.folder}/r1/app.sock").call("tasks.look") == looks(2)


def test_code_on_the_python_path_is_kept_too(serve):
    release(serve.folder / "r1", 1)
    release(serve.folder / "r2", 2)
    point(serve.folder / "current", "r1")
    pool = serve(python="tasks", workers=1, env={"PYTHONPATH": serve.folder / "current"})
    spoil(serve.folder / "r1")
    point(serve.folder / "current", "r2")
    kill_template(pool)
    assert pool.call("tasks.look") == looks(1)


def test_code_that_the_boot_finds_elsewhere_is_kept_too(serve):
    release(serve.folder / "lib", 1)
    (serve.folder / "app").mkdir()
    source = """
        import os, sys
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "lib"))
        import shop
        def look():
            import shop.cart
            return [shop.VERSION, shop.cart.VERSION]
        def die(number): os._exit(1)
        """
    pool = serve(python=str(write_code(serve.folder / "app", source)), workers=1)
    edit(serve.folder / "lib")
    use_up_the_workers(pool)
    assert pool.call("tasks.look") == [1, 1]


@pytest.mark.parametrize("made_anew", [True, False])
def test_the_codes_folder_itself_may_go(serve, made_anew):
    release(app := serve.folder / "app", 1)
    pool = serve(python="tasks", directory="app", workers=1)
    shutil.rmtree(app)
    if made_anew:
        release(app, 2)
    use_up_the_workers(pool)
    assert pool.call("tasks.look") == looks(1)
    kill_template(pool)
    assert pool.call("tasks.look") == looks(1)


def test_a_librarys_cache_of_generated_code_is_not_kept(serve):
    source = """
        import importlib.util
        def render(price):
            with open("page.html.py", "w") as cache:
                cache.write(f"PRICE = {price}")
            spec = importlib.util.spec_from_file_location("page", "page.html.py")
            spec.loader.exec_module(page := importlib.util.module_from_spec(spec))
            return page.PRICE
        """
    write_code(serve.folder, "PRICE = 10", "page.html.py")
    assert serve_python(serve, source).call("tasks.render", 20) == 20


def test_code_may_write_a_module_and_import_it(serve):
    source = """
        import importlib, os
        def _make(name):
            if not os.path.exists(f"{name}.py"):
                with open(f"{name}.py", "w") as file:
                    file.write(f"NAME = {name!r}")
            importlib.invalidate_caches()
            return importlib.import_module(name).NAME
        _early = _make("early")
        def make(): return [_early, _make("later")]
        def die(number): os._exit(1)
        """
    pool = serve_python(serve, source)
    assert pool.call("tasks.make") == ["early", "later"]
    use_up_the_workers(pool)
    assert pool.call("tasks.make") == ["early", "later"]


@pytest.mark.parametrize("preload", [{}, {"preload": True}])
def test_a_module_that_each_import_generates_is_never_the_last_deploys(serve, preload):
    source = """
        import os
        with open(f"made-{os.getpid()}", "w") as made:
            made.write("VERSION = %d")
        os.replace(made.name, "generated.py")
        import generated
        def version(): return generated.VERSION
        def die(number): os._exit(1)
        """
    pool = serve_python(serve, source % 1, **preload)
    write_code(serve.folder, source % 22)
    pool.call("pool.reload")
    assert pool.call("tasks.version") == 22
    use_up_the_workers(pool)
    kill_template(pool)
    assert pool.call("tasks.version") == 22


def test_bytecode_never_hides_an_edit_and_none_is_written(serve):
    helper = write_code(serve.folder, "VERSION = 1", "helper.py")
    bytecode = py_compile.compile(helper)
    pool = serve_python(serve, "import helper\ndef version(): return helper.VERSION")
    # An edit after the compiling, but within the second that the bytecode has recorded.
    second = helper.stat().st_mtime_ns // 10**9 * 10**9
    helper.write_text("VERSION = 2")
    os.utime(bytecode, ns=(second, second + 1))
    os.utime(helper, ns=(second, second + 2))
    pool.call("pool.reload")
    assert pool.call("tasks.version") == 2
    assert [str(path) for path in serve.folder.rglob("*.pyc")] == [bytecode]


def test_a_folder_too_large_to_search_neither_stops_the_boot_nor_deploys_itself(serve):
    (media := serve.folder / "media").mkdir()
    for number in range(10_001):
        (media / str(number)).touch()
    for name in ("same.py", "edited.py"):
        write_code(media, "VERSION = 1", name)
    (serve.folder / "loop").symlink_to(".")
    os.mkfifo(serve.folder / "pipe.py")
    source = "import importlib\ndef load(name): return importlib.import_module(name).VERSION"
    pool = serve_python(serve, source)
    write_code(media, "VERSION = 2", "edited.py")
    assert pool.call("tasks.load", "media.same") == 1
    assert "reload the pool" in pool.connect().error("tasks.load", "media.edited")["message"]


def test_source_past_the_limit_is_refused(folder):
    write_code(folder, "def f(): pass")
    with (folder / "huge.py").open("wb") as huge:
        huge.truncate(257 << 20)
    done = run_cli("check", "--python", "tasks.py", cwd=folder)
    assert done.returncode == 1
    assert f"passes 256M at {folder}/huge.py" in done.stderr


@pytest.mark.parametrize("preload", [True, False])
def test_a_replaced_c_module_waits_for_a_reload_too(serve, folder, preload):
    pool = serve(modules=[deploy(folder, 1)], workers=1, preload=preload)
    deploy(folder, 2)
    kill_template(pool)
    assert pool.call("app.version") == 1
    pool.call("pool.reload")
    assert pool.call("app.version") == 2
