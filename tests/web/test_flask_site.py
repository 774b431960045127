"""A Flask project with an application factory."""

import pytest
from harness.projects import CONTENT, MARKS, Deployment

pytestmark = MARKS


@pytest.fixture
def site(serve):
    return Deployment(serve, "flask")


def test_the_factory_gets_its_arguments(site):
    assert site.read("/title") == b"Notes"


def test_a_session_and_a_second_cookie_follow_a_redirect(site):
    assert site.json("/account") == {"user": None, "theme": None}
    assert site.json("/login", b"user=Zo%C3%AB") == {"user": "Zoë", "theme": "dark"}


def test_send_file_serves_ranges_and_knows_what_the_client_has(site):
    for wanted, part in (
        ("0-0", slice(1)),
        ("1000-1999999", slice(1000, 2_000_000)),
        ("-10", slice(-10, None)),
    ):
        assert (
            site.read("/download", None, {"Range": f"bytes={wanted}"}, status=206) == CONTENT[part]
        )
    site.read("/download", None, {"Range": f"bytes={len(CONTENT)}-"}, status=416)
    with site.open("/download", method="HEAD") as reply:
        known = {"If-None-Match": reply.headers["ETag"]}
    assert site.read("/download", None, known, status=304) == b""


def test_curl_resumes_a_download(site):
    (copy := site.folder / "copy").write_bytes(CONTENT[:12345])
    site.curl("/download", "--continue-at", "-", "--output", copy)
    assert copy.read_bytes() == CONTENT
