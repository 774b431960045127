"""The gateway checks a reply itself, whatever its worker has let through."""

import msgpack
import pytest
from harness.build import find_module
from harness.gateway import Reply
from harness.web import shared_site

# So that the C module's method serves the site.
SOURCE = """
import mwpool._web.wsgi
mwpool._web.wsgi.declare = lambda application: None

def app(environ, start_response):
    pass
"""

FORGERIES = [
    [200, b"", b"a\0b\r\nForged: c\0", b""],
    [200, b"", b"a\0b\nForged: c\0", b""],
    [200, b"", b"a\r\nForged\0c\0", b""],
    [200, b"", b"Forged: a\0b\0", b""],
    [200, b"", b"\0b\0", b""],
    [200, b"", b"Forged\0", b""],
    [200, b"", b"Forged\0b", b""],
    [200, b"OK\r\nForged: c", b"", b""],
    [200, b"", b"Content-Length\0-1\0", b""],
    [200, b"", b"Content-Length\0\0", b""],
    [200, b"", b"Content-Length\x001\0Content-Length\x002\0", b"a"],
    [100, b"", b"", b""],
    [101, b"", b"", b""],
    [1000, b"", b"", b""],
    [65536 + 200, b"", b"", b""],
    [200, b"", b""],
    [1000, "a close"],
    b"a body with no head",
    "text",
    None,
]


@pytest.fixture(scope="module")
def shop():
    with shared_site(SOURCE, modules=[find_module("forger")]) as site:
        yield site


def ask(shop, sock, piece):
    sock.sendall(shop.encode("POST", "/", msgpack.packb(piece)))
    return Reply.read(sock)


@pytest.mark.parametrize("piece", FORGERIES, ids=repr)
def test_a_forged_piece_is_a_500_and_spoils_no_later_reply(shop, piece):
    with shop.connect() as sock:
        refused = ask(shop, sock, piece)
        assert (refused.status, refused.headers["Forged"]) == (500, None)
        sound = ask(shop, sock, [201, b"", b"a\0b\0", b"c"])
        assert (sound.status, sound.headers["a"], sound.body) == (201, "b", b"c")
