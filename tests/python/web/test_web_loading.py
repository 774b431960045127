"""Finding a web application, and replacing it."""

import json
import os
import signal

import pytest
from harness.python import write_code
from harness.web import shared_site

SAYS = """
def says(text):
    def application(environ, start_response):
        start_response("200 OK", [])
        return [str(text() if callable(text) else text).encode()]
    return application
"""

FILES = {
    "says.py": SAYS,
    "app.py": """
        import types, mwpool
        from says import says
        application, app = says("application"), says("app")
        holder = types.SimpleNamespace(inner=says("inner"))
        def create_app(*args, **keywords): return says((args, keywords))
        def forgetful(): pass
        def broken(): return len(1)
        tasks = mwpool.App()
        """,
    "lacking.py": "import not_installed",
    "factory.py": "def create_app(): pass",
    "shop/__init__.py": "",
    "shop/colorsys.py": "raise SystemExit('it hid the standard module')",
    "shop/wsgi.py": "import colorsys, says\napp = says.says(__name__)",
    "a:b/main.py": "import says\nsite = says.says(__file__.rpartition('/')[2])",
}


@pytest.fixture(scope="module")
def shop():
    with shared_site(SAYS + "app = says('first')", spares=0) as site:
        for name, source in FILES.items():
            (site.folder / name).parent.mkdir(exist_ok=True)
            write_code(site.folder, source, name)
        yield site


def reload_with(shop, target):
    pools = json.loads(shop.pool.config_path.read_text())["pools"]
    pools["web"]["web"] = target
    shop.pool.reconfigure(pools=pools)
    return shop.pool.cli("reload")


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("app", "application"),
        ("app:holder.inner", "inner"),
        ("app:create_app('a/b.py:c', n=[1, None])", "(('a/b.py:c',), {'n': [1, None]})"),
        ("shop/wsgi.py", "shop.wsgi"),
        ("app.py:app", "app"),
    ],
)
def test_the_application_is_found(shop, target, text):
    done = reload_with(shop, target)
    assert done.returncode == 0, done.stderr
    assert shop.get("/").body.decode() == text


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("missing.wsgi", "there is no module missing in"),
        ("shop", "shop has nothing called application or app; did you mean shop.wsgi?"),
        ("lacking", "No module named 'not_installed'"),
        ("factory", "did you mean 'factory:create_app()'?"),
        ("app:holder.outer", "app:holder has nothing called outer"),
        ("app:holder", "app:holder is of type SimpleNamespace, not a WSGI or an ASGI application"),
        ("app:tasks", "use `mwpool serve`"),
        ("app:forgetful", "put () after its name"),
        ("app:forgetful()", "what app:forgetful() returned is None"),
        ("app:forgetful(1)", "cannot call app:forgetful: forgetful() takes 0 positional"),
        ("app:broken()", "line 7, in broken"),
        ("app:create_app(open('made', 'w'))", "must be literals"),
    ],
)
def test_a_target_that_cannot_be_loaded_says_why(shop, target, words):
    done = reload_with(shop, target)
    assert done.returncode != 0 and words in done.stderr
    assert "importlib" not in done.stderr
    assert shop.get("/").status == 200


@pytest.mark.parametrize("preload", [False, True])
def test_only_a_reload_deploys_even_what_a_view_imports(site, serve, preload):
    late = write_code(serve.folder, "version = 'old'", "late.py")
    source = SAYS + "app = says(lambda: __import__('late').version)"
    shop = site(source, preload=preload)
    late.write_text("version = 'new'")
    (pid,) = shop.worker_pids()
    os.kill(pid, signal.SIGKILL)
    shop.pool.wait_ready(without=[pid])
    assert shop.get("/").body == b"old"
    shop.pool.reload()
    assert shop.get("/").body == b"new"
