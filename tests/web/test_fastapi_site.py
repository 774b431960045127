"""A FastAPI project with a lifespan and two kinds of middleware."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until
from harness.gateway import JSON
from harness.projects import MARKS, Deployment

pytestmark = MARKS


def marked(site, suffix):
    return {int(path.stem) for path in site.folder.glob(f"*.{suffix}")}


def test_the_lifespan_runs_around_each_worker_on_the_loop_of_its_requests(serve):
    site = Deployment(serve, "fastapi")
    workers = site.server.worker_pids("web")
    assert (marked(site, "started"), marked(site, "stopped")) == (workers, set())
    assert site.json("/state") == {"same_loop": True}
    assert site.server.stop() == 0
    assert marked(site, "stopped") == workers
    assert site.server.complaints() == []


def test_def_views_run_side_by_side_in_one_worker(serve):
    site = Deployment(serve, "fastapi", workers=1)
    with ThreadPoolExecutor(3) as callers:
        assert sorted(callers.map(site.json, ["/meet"] * 3)) == [0, 1, 2]


def test_a_background_task_follows_the_reply_and_a_stop_waits_for_it(serve):
    site = Deployment(serve, "fastapi")
    item = {"name": "tea", "count": 2}
    assert site.json("/items", json.dumps(item).encode(), JSON, status=201) == item
    site.server.process.terminate()
    site.server.wait_log("stopping")
    assert not (site.folder / "tea.recorded").exists()
    site.open_gate("tea")
    assert site.server.wait_exit() == 0
    assert (site.folder / "tea.recorded").exists()


def test_the_docs_the_middleware_and_validation_are_the_applications_own(serve):
    site = Deployment(serve, "fastapi")
    assert b"<title>Inventory - Swagger UI</title>" in site.read("/docs")
    with site.open("/openapi.json", None, {"Accept-Encoding": "gzip"}) as reply:
        assert reply.headers["X-Stamp"] == "GET"
        assert "/items" in json.loads(gzip.decompress(reply.read()))["paths"]
    (fault,) = site.json("/items", b'{"name": "tea"}', JSON, status=422)["detail"]
    assert fault["loc"] == ["body", "count"]


def test_a_websocket_and_events_reach_a_client_and_a_browser(serve):
    site = Deployment(serve, "fastapi")
    assert site.client("with_websockets.py", site.url) == [4001, "as you wish"]
    chat, events = site.browse("chat_and_events")
    assert chat == ["hello stranger", "grüß dich", 300_000, 4001, "as you wish", True]
    assert events == ["one", "two"]
    wait_until((site.folder / "events.ended").exists, "the generator to hear that its reader left")
    assert site.server.complaints() == []
