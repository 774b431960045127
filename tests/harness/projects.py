"""The Django, Flask and FastAPI projects of tests/web, served by `mwpool web`, and their clients.

All three have the same few views, so that one test can be put to each of them."""

import errno
import json
import os
import random
import shutil
import socket
import subprocess
import urllib.error
import urllib.request
import zlib

import pytest
import seccomp

from harness.build import MWPOOL, ROOT, environment
from harness.python import virtual_environment
from harness.server import Server
from harness.waiting import PATIENCE

HERE = ROOT / "tests/web"
# The time is for the first run, which installs the frameworks.
MARKS = [pytest.mark.slow, pytest.mark.timeout(900)]

# The project, and the words after `mwpool web`, as they would stand after `gunicorn`.
DEPLOYMENTS = {
    "django": ("django", "shop.wsgi"),
    "django-threads": ("django", "shop.wsgi:application", "--threads", "4"),
    "django-preload": ("django", "shop.wsgi", "--preload"),
    "django-asgi": ("django", "shop.asgi"),
    "channels": ("django", "shop.routing", "-k", "uvicorn.workers.UvicornWorker"),
    "flask": ("flask", "blog:create_app(title='Notes')"),
    "fastapi": ("fastapi", "main:app"),
}

# Too large to travel inside one call, or one piece of a reply.
CONTENT = random.Random(1).randbytes(3_000_000)
DESCRIPTION = {"size": len(CONTENT), "crc32": zlib.crc32(CONTENT)}


def activated(folder):
    """The variables of a shell in which the frameworks' environment is active."""
    venv = virtual_environment("web")
    return {
        "VIRTUAL_ENV": venv,
        "PATH": f"{venv}/bin:{os.environ['PATH']}",
        "TMPDIR": folder,
        "DJANGO_SUPERUSER_PASSWORD": "correct horse",
        "no_proxy": "*",
    }


def run(folder, *command, timeout=15 * PATIENCE, **keywords):
    """The output of a command that must succeed."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=folder,
        env=environment(activated(folder)),
        capture_output=True,
        timeout=timeout,
        **keywords,
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def make_project(folder, name):
    if name == "django":
        run(folder, "django-admin", "startproject", "shop", ".")
    shutil.copytree(HERE / "projects" / name, folder, dirs_exist_ok=True)
    shutil.copy(HERE / "projects/common.py", folder)
    (folder / "download.bin").write_bytes(CONTENT)
    if name == "django":
        _install_store(folder)


def _install_store(folder):
    """The steps of Django's tutorial for a new app."""
    (folder / "store/__init__.py").touch()
    with (folder / "shop/settings.py").open("a") as settings:
        settings.write('INSTALLED_APPS += ["store"]\n')
    with (folder / "shop/urls.py").open("a") as urls:
        urls.write("from django.urls import include\n")
        urls.write('urlpatterns += [path("", include("store.urls"))]\n')
    for words in (
        "makemigrations store",
        "migrate",
        "createsuperuser --no-input --username ada --email ada@example.com",
    ):
        run(folder, "python", "manage.py", *words.split())


def _without_udp():
    """Whatever its flags say, Chromium aims a UDP socket at a public host, to test for a route."""
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    datagrams = seccomp.Arg(1, seccomp.MASKED_EQ, 0xF, socket.SOCK_DGRAM)
    for family in (socket.AF_INET, socket.AF_INET6):
        domain = seccomp.Arg(0, seccomp.EQ, family)
        rules.add_rule(seccomp.ERRNO(errno.EACCES), "socket", domain, datagrams)
    return {"preexec_fn": rules.load}


class Visitor:
    """urllib with cookies, and the other clients, at one address."""

    def __init__(self, folder, url, tls=None):
        self.folder = folder
        self.url = url
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}),
            urllib.request.HTTPSHandler(context=tls),
            urllib.request.HTTPCookieProcessor(),
        )

    def open(self, path, data=None, headers=None, method=None):
        """The reply, whatever its status."""
        request = urllib.request.Request(self.url + path, data, headers or {}, method=method)
        try:
            return self._opener.open(request, timeout=2 * PATIENCE)
        except urllib.error.HTTPError as reply:
            return reply

    def read(self, *request, status=200, **keywords):
        with self.open(*request, **keywords) as reply:
            body = reply.read()
        assert reply.status == status, body[:2000]
        return body

    def json(self, *request, **keywords):
        return json.loads(self.read(*request, **keywords))

    def curl(self, path, *flags, **keywords):
        return run(self.folder, "curl", "-qsS", "--fail", *flags, self.url + path, **keywords)

    def client(self, script, *arguments):
        """What one of tests/web/clients has printed."""
        command = ("python", HERE / "clients" / script, *arguments)
        return json.loads(run(self.folder, *command, **_without_udp()))

    def browse(self, scene, *arguments):
        return self.client("browser.py", scene, self.url, *arguments)

    def open_gate(self, name):
        (self.folder / f"{name}.gate").touch()

    def assert_streams(self, gate):
        """The first line comes while the view still waits to make the second."""
        with self.open(f"/stream?gate={gate}") as reply:
            assert reply.readline() == b"first\n"
            self.open_gate(gate)
            assert reply.read() == b"second\n"


class Deployment(Visitor):
    """One of DEPLOYMENTS, in the launcher's folder. `flags` follow its own."""

    def __init__(self, serve, name, *flags, workers=2):
        project, *words = DEPLOYMENTS[name]
        self.address = f"127.0.0.1:{serve.port()}"
        super().__init__(serve.folder, f"http://{self.address}")
        make_project(serve.folder, project)
        self.server = self._start(serve, *words, "-b", self.address, "-w", workers, *flags)

    def _start(self, serve, *words):
        state = serve.folder / "state"
        command = list(map(str, [MWPOOL, "web", *words, "--state-dir", state]))
        log = serve.folder / "serve.log"
        server = Server(command, state, log, activated(serve.folder), cwd=serve.folder)
        serve.servers.append(server)
        server.wait_ready()
        return server
