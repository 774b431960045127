"""What must hold for Django, Flask and FastAPI alike, however each is deployed."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.projects import CONTENT, DEPLOYMENTS, DESCRIPTION, MARKS, Deployment
from harness.server import shared_launcher

pytestmark = MARKS

BINARY = {"Content-Type": "application/octet-stream"}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in DEPLOYMENTS],
)
def shared_site(request):
    with shared_launcher() as launcher:
        yield Deployment(launcher, request.param)


@pytest.fixture
def site(shared_site):
    """No test here may cost a worker."""
    before = shared_site.server.worker_pids("web")
    yield shared_site
    print(shared_site.server.log)
    assert shared_site.server.worker_pids("web") == before


def test_the_view_knows_where_it_is_and_who_asks(site):
    seen = site.json("/whoami?q=1")
    assert (seen["url"], seen["client"]) == (f"{site.url}/whoami?q=1", "127.0.0.1")


def test_escapes_are_undone_once(site):
    seen = site.json("/whoami/gr%C3%BC%C3%9F%20%2541+?q=%E2%82%AC+%26%2541")
    assert (seen["word"], seen["query"]) == ("grüß %41+", "€ &%41")


def test_urllib_sends_and_fetches_a_file(site):
    assert site.json("/raw", CONTENT, BINARY) == DESCRIPTION
    with site.open("/download") as reply:
        assert reply.headers.get_all("Content-Length") == [str(len(CONTENT))]
        assert reply.headers.get_filename() == "download.bin"
        assert reply.read() == CONTENT


@pytest.mark.parametrize(
    "words",
    [
        "/upload --form file=@download.bin",
        "/upload --form file=@download.bin --http1.0",
        "/upload --form file=@download.bin --header Transfer-Encoding:chunked",
        # It would wait for longer than it is given, were it not told to continue.
        "/raw --request POST --upload-file download.bin --expect100-timeout 100 --max-time 60",
    ],
)
def test_curl_uploads(site, words):
    assert json.loads(site.curl(*words.split())) == DESCRIPTION


def test_curl_downloads_on_the_connection_that_asked_for_the_head(site):
    report = ("--write-out", "%{num_connects} %{size_download} %header{content-length}\n")
    head = ("--head", "--output", "head", *report, f"{site.url}/download")
    lines = site.curl("/download", *head, "--next", "--output", "copy", *report).splitlines()
    size = len(CONTENT)
    assert [list(map(int, line.split())) for line in lines] == [[1, 0, size], [0, size, size]]
    assert (site.folder / "copy").read_bytes() == CONTENT


def test_httpx_does_it_all_on_one_connection(site):
    outcome = site.client("with_httpx.py", site.url, "download.bin")
    assert outcome == {"seen": [DESCRIPTION] * 4, "connections": 1}


def test_a_streamed_reply_is_not_held_back(site):
    site.assert_streams("direct")


def test_an_exception_gets_the_frameworks_own_page_and_is_logged(site):
    page = site.read("/fail", status=500)
    assert b"RuntimeError" in page or b"Internal Server Error" in page
    site.server.wait_log("RuntimeError: a fault in the view")


def test_no_route_of_mwpool_is_on_the_site(site):
    for path in ("/metrics", "/healthz", "/call/pool.status"):
        site.read(path, status=404)


def test_each_of_many_callers_gets_its_own_reply(site):
    words = [f"word{number}" for number in range(300)]
    with ThreadPoolExecutor(16) as callers:
        assert list(callers.map(lambda word: site.json(f"/whoami/{word}")["word"], words)) == words
