"""The Python examples in contrib/examples do what they say."""

import io
import sys

from harness import ROOT
from PIL import Image

EXAMPLES = ROOT / "contrib/examples"


def test_thumbnails_shrinks_a_picture_and_refuses_junk(serve):
    client = serve(python=str(EXAMPLES / "thumbnails.py"), interpreter=sys.executable).connect()
    picture = io.BytesIO()
    Image.new("RGBA", (640, 320), "red").save(picture, "PNG")
    small = Image.open(io.BytesIO(client.call("thumbnails.make", picture.getvalue(), 64)))
    assert (small.format, small.size) == ("JPEG", (64, 32))
    assert client.error("thumbnails.make", b"junk")["type"] == "UnidentifiedImageError"
    assert client.error("thumbnails.make", picture.getvalue(), 0)["type"] == "ValueError"


def test_the_bank_commits_whole_transfers_only(serve):
    pool = serve(python=str(EXAMPLES / "bank.py"), interpreter=sys.executable, strict_fork=True)
    client = pool.connect()
    client.call("account.open", "a", 20)
    client.call("account.open", "b", 0)
    assert client.error("account.open", "a", 5)["type"] == "AccountExists"
    assert client.error("account.transfer", "a", "nobody", 5)["type"] == "NoSuchAccount"
    answers = client.gather([client.send("account.transfer", "a", "b", 1) for _ in range(25)])
    refusals = [answer.error["type"] for answer in answers if answer.error]
    assert refusals == ["InsufficientFunds"] * 5
    assert [client.call("account.balance", name) for name in "ab"] == [0, 20]
