"""What Django and Flask projects lean on in the process that serves them."""

import json
import os
import signal

import pytest
from harness.python import virtual_environment, write_code

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

DJANGO = """
import importlib.metadata, logging, os, signal, subprocess, threading
from pathlib import Path

import mwpool
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import connection, connections
from django.db.migrations.loader import MigrationLoader
from django.http import JsonResponse
from django.template.loader import render_to_string
from django.urls import path

HERE = Path(__file__).parent
settings.configure(
    SECRET_KEY="x", ALLOWED_HOSTS=["*"], ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.contenttypes", "store"],
    MIDDLEWARE=["django.middleware.locale.LocaleMiddleware"],
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}],
    DATABASES={"default": {
        "ENGINE": "django.db.backends.sqlite3", "NAME": HERE / "db", "CONN_MAX_AGE": None}},
    LOGGING={
        "version": 1, "disable_existing_loggers": False,
        "handlers": {"console": {"class": "logging.StreamHandler"},
                     "file": {"class": "logging.FileHandler", "filename": HERE / "shop.log"}},
        "root": {"handlers": ["console", "file"], "level": "INFO"},
    },
)
application = get_wsgi_application()
connection.cursor().execute("select 1")
signal.signal(signal.SIGUSR2, lambda *_: print("heard the signal"))

def facts(request):
    logging.getLogger("store").info("a line of %s", request.GET["word"])
    with connection.cursor() as cursor:
        cursor.execute("create temp table if not exists visits (n)")
        cursor.execute("insert into visits values (1)")
        (visits,) = cursor.execute("select count(*) from visits").fetchone()
    return JsonResponse({
        "visits": [threading.current_thread().name, visits],
        "page": render_to_string("page.html").strip(),
        "migrations": [n for a, n in MigrationLoader(None).disk_migrations if a == "store"],
        "version": importlib.metadata.version("django")[0],
        "echo": subprocess.check_output(["echo", "hello"], text=True),
    })

async def asynchronous(request):
    methods = await mwpool.acall("pool.methods")
    return JsonResponse([mwpool.request().meta["http"], len(methods)], safe=False)

urlpatterns = [path("facts", facts), path("async", asynchronous), path("bad", lambda _: 1 / 0)]
"""

STORE = {
    "__init__.py": "",
    "templates/page.html": "{% load i18n %}{% translate 'Monday' %}",
    "migrations/__init__.py": "",
    "migrations/0001_first.py": "from django.db.migrations import Migration",
}

FLASK = """
import flask

def create_app():
    app = flask.Flask(__name__)
    app.add_url_rule("/bad", "bad", lambda: 1 / 0)
    app.add_url_rule("/", "home", lambda: app.logger.warning("one line") or "home")
    return app
"""


@pytest.fixture
def python():
    return str(virtual_environment("web") / "bin/python")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("preload", [False, True])
def test_a_django_project_is_at_home(site, serve, python, threads, preload):
    for name, source in STORE.items():
        (serve.folder / "store" / name).parent.mkdir(exist_ok=True)
        write_code(serve.folder / "store", source, name)
    shop = site(DJANGO, interpreter=python, threads=threads, preload=preload, strict_fork=False)
    visits = {}
    for word, (language, monday) in enumerate([("fr", "lundi"), ("", "Monday")] * 2):
        facts = json.loads(shop.get(f"/facts?word={word}", {"Accept-Language": language}).body)
        thread, count = facts.pop("visits")
        assert count == visits.get(thread, 0) + 1, "the connection did not last"
        visits[thread] = count
        assert facts.pop("version").isdigit()
        assert facts == {"page": monday, "migrations": ["0001_first"], "echo": "hello\n"}
        assert len(shop.pool.wait_log(f"a line of {word}")) == 1
        assert (serve.folder / "shop.log").read_text().count(f"a line of {word}") == 1
    assert json.loads(shop.get("/async").body)[0] == "GET /async"
    assert shop.get("/bad").status == 500
    assert len(shop.pool.wait_log("ZeroDivisionError")) == 1
    os.kill(*shop.worker_pids(), signal.SIGUSR2)
    shop.pool.wait_log("heard the signal")
    assert shop.pool.stop() == 0
    assert not shop.pool.log_lines("incident")


def test_flask_logs_each_line_once_at_its_level(site, python):
    blog = site(FLASK, interpreter=python, web="app:create_app()")
    assert (blog.get("/").body, blog.get("/bad").status) == (b"home", 500)
    assert len(blog.pool.wait_log("ZeroDivisionError")) == 1
    (line,) = blog.pool.log_lines("one line")
    assert " warning " in line


DATABASES = """
import sqlalchemy
from django.conf import settings
from django.db import connections

settings.configure(DATABASES={
    name: {"ENGINE": "django.db.backends.sqlite3", "NAME": path}
    for name, path in (("default", "django.db"), ("memory", ":memory:"))})
engines = [sqlalchemy.create_engine(url) for url in ("sqlite:///alchemy.db", "sqlite://")]

def run(statement):
    results = [connections[name].cursor().execute(statement).fetchall() for name in connections]
    for engine in engines:
        with engine.begin() as connection:
            results.append(connection.connection.cursor().execute(statement).fetchall())
    return results

run("create temp table of_the_import (n)")

def app(environ, start_response):
    start_response("200 OK", [])
    return [str([len(rows) for rows in run("select * from sqlite_temp_master")]).encode()]
"""


def test_preload_hands_on_no_connection_but_to_a_database_in_memory(site, python):
    shop = site(DATABASES, interpreter=python, preload=True)
    assert shop.get("/").body == b"[0, 1, 0, 1]"
