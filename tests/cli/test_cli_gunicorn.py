"""docs/gunicorn.md, the code and gunicorn itself agree about each flag."""

import re
import subprocess
import sys

import pytest
from harness import PATIENCE, ROOT
from harness.python import virtual_environment
from harness.web_command import ask

FLAG = re.compile(r"`(--?[A-Za-z][\w-]*)( [^`]+)?`")
LIST_FLAGS = """
from gunicorn.config import KNOWN_SETTINGS
for setting in KNOWN_SETTINGS:
    for flag in setting.cli or ():
        stores = setting.action in (None, "store", "append")
        print(flag, stores and not getattr(setting, "nargs", None))
"""


@pytest.fixture
def web(web_command):
    return web_command


def documented(heading=None):
    """The flags in the first column under a heading, each with whether it takes a value."""
    page = (ROOT / "docs/gunicorn.md").read_text()
    text = page.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else page
    cells = "".join(line.split(" | ")[0] for line in text.splitlines() if line.startswith("| `-"))
    return {flag: bool(value) for flag, value in FLAG.findall(cells)}


def words(flags):
    return [word for flag, has_value in flags.items() for word in (flag, "1")[: 1 + has_value]]


def in_code(name):
    source = (ROOT / "src/cli/gunicorn.c").read_text() + (ROOT / "src/cli/web.c").read_text()
    table = source.split(f"{name}[] = {{")[1].split("{0},")[0]
    return {f"--{flag}" for flag in re.findall(r'^    \{"([\w-]+)"', table, re.MULTILINE)}


def long_ones(flags):
    return {flag for flag in flags if flag.startswith("--")}


def test_the_page_has_the_codes_flags():
    assert long_ones(documented("Flags that are refused")) == in_code("gunicorn_refused")
    assert long_ones(documented("Flags that change nothing")) == in_code("gunicorn_idle")
    own = {"--access-log", "--ignore-unsupported", "--watch"}
    working = in_code("web_options") | in_code("rare_options") | {"--config"}
    assert long_ones(documented("Flags that work")) == working - own


def test_each_flag_is_taken_with_or_without_a_value_as_the_page_says(web):
    done = web.run("web", *words(documented()), "--help")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("newest", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_page_has_each_of_gunicorns_flags(newest):
    if not newest:
        pytest.importorskip("gunicorn")
    python = virtual_environment("web") / "bin/python" if newest else sys.executable
    lines = subprocess.check_output([python, "-c", LIST_FLAGS], text=True, timeout=PATIENCE)
    theirs = {flag: value == "True" for flag, value in map(str.split, lines.splitlines())}
    assert len(theirs) > 60
    assert theirs.items() <= documented().items()


def test_each_refusal_names_its_flag_and_gives_advice(web):
    refused = documented("Flags that are refused")
    complaint = web.refusal("app", *words(refused))
    for flag in long_ones(refused):
        assert re.search(rf"^mwpool: {flag} is not supported: .{{20,}}$", complaint, re.MULTILINE)
    assert "--ignore-unsupported" in complaint


@pytest.mark.parametrize(
    ("args", "env", "complaint"),
    [
        ("-k gevent", {}, "the worker class gevent is not supported: use --threads"),
        ("--worker-class=eventlet", {}, "the worker class eventlet is not supported"),
        ("--limit-request-fields 50", {}, "lower it as in --set max_head"),
        ("--limit-request-line 1024", {}, "--limit-request-line 1024 is not supported"),
        ("--proxy-protocol v2", {}, "--proxy-protocol is not supported"),
        ("-c deploy/settings.py", {}, "deploy/settings.py is gunicorn's, and is not read"),
        ("-c python:shop.conf", {}, "python:shop.conf is gunicorn's"),
        ("--config /etc/gunicorn.conf", {}, "/etc/gunicorn.conf is gunicorn's"),
        ("", {"GUNICORN_CMD_ARGS": "-D"}, "--daemon, in $GUNICORN_CMD_ARGS, is not supported"),
    ],
)
def test_what_cannot_be_honoured_is_refused(web, args, env, complaint):
    assert complaint in web.refusal("app", *args.split(), env=env)


def test_a_file_that_lies_in_the_folder_is_refused_unless_ignored(web, folder):
    (folder / "gunicorn.conf.py").write_text("open('was-run', 'w')")
    (folder / "elsewhere").mkdir()
    assert "./gunicorn.conf.py is gunicorn's" in web.refusal("app")
    assert "gunicorn.conf.py" in web.refusal("app", "--chdir", folder, cwd=folder / "elsewhere")
    assert web.run("web", "app", "-c", "/dev/null", "--check-config").returncode == 0

    server = web.on_port("app", "-k", "gevent", "-D", "--ignore-unsupported")
    assert ask(server.port) == "hello"
    assert len(server.log_lines("warning", "ignored: ")) == 3
    assert not (folder / "was-run").exists()


@pytest.mark.parametrize("name", ["uvicorn.workers.UvicornWorker", "uvicorn_worker.UvicornWorker"])
def test_uvicorns_worker_class_means_asgi(web, folder, name):
    """Nothing else tells what this application is."""
    source = """
async def reply(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": scope["type"].encode()})

def app(*args):
    return reply(*args)
"""
    (folder / "app.py").write_text(source)
    assert ask(web.on_port("app", "-k", name, "--worker-connections", 10).port) == "http"
