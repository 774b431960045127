"""What the tests of stuck views share. A comment marks each line that hangs."""

import json

from harness.gateway import Reply
from harness.waiting import wait_until
from harness.web import POOL

SECRET = "hunter2"
LIMITS = {"timeout": "500ms", "close_timeout": "1s"}


def start(site, path):
    """With a secret in each place that must never be recorded."""
    headers = {"Cookie": f"session={SECRET}", "Authorization": f"Bearer {SECRET}"}
    return site.send("POST", f"{path}?token={SECRET}", json.dumps(SECRET).encode(), headers)


def status_of(site, path):
    with start(site, path) as sock:
        return Reply.read(sock).status


def incidents_of(site, path):
    return [each for each in site.pool.incidents() if each["meta"].get("http") == f"POST {path}"]


def check_incident(site, path, kind, name):
    """The one incident of this path, which must be at the line that is marked `# NAME`."""
    (incident,) = wait_until(lambda: incidents_of(site, path), f"an incident for {path}")
    place = f"(app.py:{site.line_of(f'# {name}')})"
    assert incident["kind"] == kind
    assert (incident["place"] or "").endswith(place), incident["stack"]
    site.pool.wait_log(incident["id"], f"in POST {path}, at", place)
    assert SECRET not in json.dumps([site.pool.incidents(), site.pool.status()]) + site.pool.log
    return incident


def check_replaced(site, incident):
    """Its worker has gone and another serves, with no further incident."""
    pid = incident["pid"]
    wait_until(lambda: pid not in site.worker_pids(), "the worker's end")
    wait_until(lambda: site.pool.workers(POOL, "idle"), "its replacement")
    assert [each["id"] for each in site.pool.incidents() if each["pid"] == pid] == [incident["id"]]
