"""A project made by `django-admin startproject`."""

import pytest
from harness.projects import (
    CONTENT,
    DEPLOYMENTS,
    MARKS,
    Deployment,
    Visitor,
    activated,
    make_project,
)

pytestmark = MARKS

DJANGOS = [name for name, (project, *_) in DEPLOYMENTS.items() if project == "django"]


@pytest.mark.parametrize("name", DJANGOS)
def test_a_browser_logs_in_to_the_admin_and_adds_an_object(serve, name):
    site = Deployment(serve, name)
    assert site.browse("admin", "Café", site.folder / "download.bin") == {
        "user": "ada",
        "message": "The product “Café” was added successfully.",
        "styled": True,
        "complaints": [],
    }
    assert site.json("/products") == {"Café": "manuals/download.bin"}
    assert (site.folder / "manuals/download.bin").read_bytes() == CONTENT
    assert site.server.complaints() == []


def test_a_channels_consumer_talks_to_a_client_and_knows_a_browsers_session(serve):
    site = Deployment(serve, "channels")
    assert site.client("with_websockets.py", site.url) == [4001, "as you wish"]
    heard = site.browse("chat_as_admin")
    assert heard == ["hello ada", "grüß dich", 300_000, 4001, "as you wish", True]
    assert site.server.complaints() == []


@pytest.mark.parametrize("name", ["django", "django-asgi"])
def test_links_and_redirects_lead_below_the_script_name(serve, name):
    site = Deployment(serve, name, "--env", "SCRIPT_NAME=/shop")
    with site.open("/shop/admin/") as reply:
        assert (reply.status, reply.url) == (200, f"{site.url}/shop/admin/login/?next=/shop/admin/")


@pytest.mark.parametrize(
    "pool",
    [{"web": "shop.wsgi"}, {"web": "shop.wsgi", "threads": 4}, {"web": "shop.asgi"}],
    ids=str,
)
def test_a_view_submits_a_job_to_another_pool_of_its_server(serve, pool):
    make_project(serve.folder, "django")
    site = Visitor(serve.folder, serve.endpoint("http"))
    config = {
        "listen": [{"endpoint": site.url, "web": "site"}],
        "pools": {"site": pool | {"workers": 1}, "jobs": {"python": "tasks.py", "workers": 1}},
    }
    server = serve(config=config, env=activated(serve.folder))
    job = server.call("job.wait", site.json("/order", b"name=Tea")["job"])
    assert job["state"] == "done", job
    assert {job["result"]} == server.worker_pids("jobs")
    assert site.json("/products") == {"Tea": ""}
