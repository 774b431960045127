"""Real projects under what a server meets in service: deploys, huge uploads and stuck views."""

import contextlib
import http.client
import json
import re
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, proc, wait_until
from harness.projects import CONTENT, DEPLOYMENTS, MARKS, Deployment

pytestmark = MARKS

GIGABYTE = 1 << 30
CALLERS = 8


def call_until(done, site, releases):
    """On one connection, with no second try: a reload must not so much as close it."""
    with contextlib.closing(http.client.HTTPConnection(site.address, timeout=PATIENCE)) as link:
        while not done.is_set():
            link.request("POST", "/raw", b"an order", {"Content-Type": "text/plain"})
            reply = link.getresponse()
            assert (reply.status, json.load(reply)["size"], reply.will_close) == (200, 8, False)
            link.request("GET", "/whoami")
            releases.append(json.load(link.getresponse())["release"])


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_reloads_under_load_bring_new_code_and_drop_no_request(serve, name):
    site = Deployment(serve, name)
    done, histories = threading.Event(), [[] for _ in range(CALLERS)]

    def all_have_seen(release):
        for caller in filter(lambda caller: caller.done(), callers):
            caller.result()
        return all(release in history for history in histories)

    with ThreadPoolExecutor(CALLERS) as threads:
        callers = [threads.submit(call_until, done, site, history) for history in histories]
        try:
            wait_until(lambda: all_have_seen("first"), "the load")
            for release in ("second", "third", "fourth"):
                with (site.folder / "common.py").open("a") as code:
                    code.write(f"RELEASE = {release!r}\n")
                outcome = site.server.cli("reload", timeout=3 * PATIENCE)
                assert outcome.returncode == 0, outcome.stderr
                wait_until(lambda release=release: all_have_seen(release), f"the {release} release")
        finally:
            done.set()
    assert [caller.result() for caller in callers] == [None] * CALLERS
    assert site.server.incidents() == []


@pytest.mark.parametrize("name", ["channels", "fastapi"])
def test_a_reload_tells_a_websocket_that_the_service_restarts(serve, name):
    site = Deployment(serve, name)
    mark = site.folder / "connected"
    with ThreadPoolExecutor(1) as thread:
        talk = thread.submit(site.client, "with_websockets.py", site.url, mark)
        wait_until(lambda: mark.exists() or talk.done(), "the WebSocket", 3 * PATIENCE)
        site.server.call("pool.reload")
        assert talk.result()[0] == 1012
    assert site.server.complaints() == []


def write_gigabyte(path):
    """Mostly holes, with marks that show a piece out of place. Returns its checksum."""
    checksum = 0
    with path.open("wb") as file:
        file.truncate(GIGABYTE)
        for offset in range(0, GIGABYTE, 1 << 20):
            mark = CONTENT[offset >> 20 :][:64]
            file.seek(offset)
            file.write(mark)
            checksum = zlib.crc32(mark.ljust(1 << 20, b"\0"), checksum)
    return checksum


@pytest.mark.xdist_group("gigabyte")
@pytest.mark.parametrize("name", ["django", "django-asgi", "flask", "fastapi"])
def test_a_gigabyte_is_uploaded_through_little_memory(serve, name):
    site = Deployment(serve, name, "--timeout", "300", workers=1)
    checksum = write_gigabyte(site.folder / "huge.bin")
    seen = json.loads(site.curl("/upload", "--form", "file=@huge.bin"))
    assert seen == {"size": GIGABYTE, "crc32": checksum}
    for pid in proc.descendants(site.server.pid):
        assert proc.memory(pid, "VmHWM") < GIGABYTE / 2, proc.title(pid)

    def kept():
        return [path for path in site.server.state_dir.rglob("*") if is_large(path)]

    wait_until(lambda: not kept(), "the body's file to go")


def is_large(path):
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size >= GIGABYTE
    return False


@pytest.mark.parametrize("name", ["django", "django-threads", "django-asgi", "flask", "fastapi"])
def test_a_stuck_view_gets_504_and_its_incident_has_the_line(serve, name):
    site = Deployment(serve, name, "--timeout", "3")
    assert b"hang" not in site.read("/hang?token=hush", status=504)
    incident = site.server.wait_incidents()[0]
    report = site.server.cli("incidents", incident["id"]).stdout
    assert "GET /hang" in report
    path, number = re.search(r'File "(.*)", line (\d+) in hang$', report, re.MULTILINE).groups()
    assert (site.folder / path).read_text().splitlines()[
        int(number) - 1
    ].strip() == "time.sleep(600)"
    assert "hush" not in report + site.server.log
    site.json("/whoami")
