"""Large bodies and slow readers hold no worker, and the disk that they take has a bound."""

import http.client
import os
import resource
import shutil
import signal
import socket
import stat
import zlib
from pathlib import Path

import pytest
from harness import PATIENCE, holds_for, proc, wait_until
from harness.gateway import Reply
from harness.memory import assert_peak_below
from harness.scripted_site import CHUNKED, SOURCE, pattern, script
from harness.system import require_mount_namespace
from harness.web import Site, shared_site

MIB = 1 << 20


@pytest.fixture(scope="module")
def server():
    with shared_site(SOURCE, {"max_body": "6M", "max_spool": "16M"}) as site:
        yield site


@pytest.fixture
def shop(server):
    """Whatever a test does, nothing stays in the spool."""
    yield server
    server.close()
    server.source = "127.0.0.1"
    wait_until(lambda: not bodies(server) and not open_files(server))


def bodies(shop):
    return list(shop.pool.state_dir.glob("spool*/*"))


def spooled(shop):
    return sum(path.stat().st_size for path in bodies(shop))


def open_files(shop):
    pid = shop.pid
    names = (os.path.realpath(f"/proc/{pid}/fd/{fd}") for fd in proc.descriptors(pid))
    return [name for name in names if "/body-" in name]


def begin_upload(shop, size):
    """All of it but the last byte is in the spool."""
    before = spooled(shop)
    sock = shop.send("POST", "/", pattern(size - 1), {"Content-Length": size})
    wait_until(lambda: spooled(shop) - before > size - 20_000)
    return sock


def in_chunks(body, size):
    chunks = (body[start : start + size] for start in range(0, len(body), size))
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in chunks) + b"0\r\n\r\n"


@pytest.mark.parametrize("size", [256 * 1024, 256 * 1024 + 1, 6 * MIB])
def test_a_body_arrives_whole_however_it_is_kept(shop, size):
    body = os.urandom(size)
    for sent, headers in ((body, {}), (in_chunks(body, 999), CHUNKED)):
        seen = shop.request("POST", "/", sent, headers).result
        assert (seen["CONTENT_LENGTH"], seen["crc"]) == (str(size), zlib.crc32(body))
        assert not bodies(shop)


def test_an_unfinished_body_is_a_private_file_and_holds_no_worker(shop):
    begin_upload(shop, MIB)
    (path,) = bodies(shop)
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)] == [0o600, 0o700]
    assert shop.get("/healthz").result


def test_a_body_over_max_body_is_refused_as_soon_as_that_shows(shop):
    assert shop.request("POST", "/", headers={"Content-Length": 6 * MIB + 1}).status == 413
    unended = in_chunks(pattern(6 * MIB + 1), MIB)[:-5]
    assert shop.request("POST", "/", unended, CHUNKED).status == 413
    assert not bodies(shop)


def test_a_body_is_removed_when_its_request_fails(shop):
    assert shop.request("POST", "/", pattern(MIB), script(["raise"])).status == 500
    broken = in_chunks(pattern(MIB), MIB)[:-5] + b"x"
    assert shop.request("POST", "/", broken, CHUNKED).status == 400
    assert not bodies(shop)


def test_one_caller_cannot_use_up_the_spool_and_all_together_have_a_limit(shop):
    first = begin_upload(shop, 6 * MIB)
    refused = shop.request("POST", "/", headers={"Content-Length": 3 * MIB})
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert shop.request("POST", "/", in_chunks(pattern(3 * MIB), MIB), CHUNKED).status == 503
    shop.source = "127.0.0.2"
    begin_upload(shop, 6 * MIB)
    shop.source = "127.0.0.3"
    assert shop.request("POST", "/", pattern(5 * MIB)).status == 503
    assert shop.request("POST", "/", pattern(3 * MIB)).status == 200
    first.sendall(b"x")
    assert Reply.read(first).result["size"] == 6 * MIB
    assert shop.request("POST", "/", pattern(5 * MIB)).status == 200


def download(shop, *steps):
    """With a small window, so that little of it waits in the kernel."""
    sock = shop.enter_context(socket.socket())
    sock.settimeout(PATIENCE)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    sock.connect(("127.0.0.1", shop.port))
    sock.sendall(shop.encode("GET", "/", headers=script(*steps)))
    return sock


def test_a_slow_reader_holds_no_worker(shop, tmp_path):
    sock = download(shop, 8 * MIB, ["touch", tmp_path / "made"])
    wait_until((tmp_path / "made").exists)
    assert shop.get("/healthz").result and open_files(shop)
    assert Reply.read(sock).body == pattern(8 * MIB)


@pytest.mark.slow
def test_a_slow_reader_that_never_stops_is_not_cut(site):
    """The kernel could take megabytes, and then nothing more for longer than send_timeout."""
    shop = site(SOURCE, send_timeout="1500ms")
    with http.client.HTTPResponse(download(shop, 12 * MIB)) as response:
        response.begin()
        taken = []
        holds_for(3, lambda: taken.append(response.read(32768)) or taken[-1])
        assert b"".join(taken) + response.read() == pattern(12 * MIB)


def test_what_was_spooled_before_a_failure_is_sent_and_then_the_cut_shows(shop):
    sock = download(shop, 8 * MIB, ["raise"])
    wait_until(lambda: open_files(shop))
    assert shop.get("/healthz").result
    with pytest.raises(http.client.IncompleteRead) as cut:
        Reply.read(sock)
    assert cut.value.partial == pattern(8 * MIB)


def test_past_its_share_a_reply_holds_its_application_back_and_loses_nothing(shop, tmp_path):
    sock = download(shop, 40 * MIB, ["touch", tmp_path / "made"])
    shop.pool.wait_log("does not fit in its share of max_spool (16M)")
    holds_for(0.2, lambda: not (tmp_path / "made").exists())
    assert Reply.read(sock).body == pattern(40 * MIB)
    sock.sendall(shop.encode("GET", "/healthz"))
    assert Reply.read(sock).result


def test_a_reader_that_leaves_frees_its_worker_and_its_file(shop, tmp_path):
    with download(shop, ["repeat", tmp_path / "closed", MIB]):
        wait_until(lambda: open_files(shop))
    wait_until((tmp_path / "closed").exists)


def test_a_disk_that_takes_no_more_refuses_bodies_and_still_sends_replies(site):
    shop = site(SOURCE)
    resource.prlimit(shop.pid, resource.RLIMIT_FSIZE, (MIB, MIB))
    assert shop.request("POST", "/", pattern(2 * MIB)).status == 507
    assert not bodies(shop)
    sock = download(shop, 16 * MIB)
    wait_until(lambda: len(shop.pool.log_lines("cannot write a large body or reply")) > 1)
    assert Reply.read(sock).body == pattern(16 * MIB)


def test_a_new_gateway_removes_what_the_last_one_left_and_the_folder_may_vanish(site):
    shop = site(SOURCE)
    begin_upload(shop, MIB)
    (path,) = bodies(shop)
    os.kill(shop.pid, signal.SIGKILL)
    wait_until(lambda: not path.exists())
    assert shop.get("/healthz").result
    (folder,) = shop.pool.state_dir.glob("spool*")
    folder.rmdir()
    assert shop.request("POST", "/", pattern(MIB)).result["size"] == MIB


def test_a_new_gateway_sweeps_every_spool_but_those_in_use(site):
    shop = site(SOURCE)
    sock = begin_upload(shop, MIB)
    left = shop.pool.state_dir / "spool-7.1/body-0"
    left.parent.mkdir()
    left.touch()
    endpoints = (shop.url, f"unix:{shop.folder}/a")
    assert shop.pool.reload(listen=[{"endpoint": each, "web": "web"} for each in endpoints]) == []
    wait_until(lambda: not left.parent.exists() and list(shop.pool.state_dir.glob("spool-2.*")))
    sock.sendall(b"x")
    assert Reply.read(sock).result["size"] == MIB
    assert shop.pool.stop() == 0
    assert not list(shop.pool.state_dir.glob("spool*")) and not shop.pool.log_lines("left open")


@pytest.mark.slow
def test_what_a_gateway_leaves_after_its_successor_has_started_is_removed(site):
    shop = site(SOURCE)
    shop.pool.router_may_restart = True
    begin_upload(shop, MIB)
    old, (path,) = shop.pid, bodies(shop)
    os.kill(shop.pool.router_pid(), signal.SIGKILL)
    wait_until(lambda: len(list(shop.pool.state_dir.glob("spool*"))) == 2)
    assert path.exists()
    os.kill(old, signal.SIGKILL)
    wait_until(lambda: not path.parent.exists())


@pytest.mark.slow
def test_a_small_disk_keeps_its_reserve_and_a_full_one_stops_only_large_bodies(serve, folder):
    require_mount_namespace()
    state = folder / "state"
    state.mkdir()

    def on_a_small_disk(**settings):
        mount = 'mount -t tmpfs -o size=6M none "$0" && exec "$@"'
        prefix = ["unshare", "--mount", "sh", "-c", mount, state]
        pool = serve(prefix=prefix, state_dir=state, **settings | {"wait": False})
        pool.state_dir = Path(f"/proc/{pool.pid}/root{state}")
        pool.control = f"unix:{pool.state_dir}/control.sock"
        pool.wait_ready()
        return pool

    on_a_small_disk.folder, on_a_small_disk.port = serve.folder, serve.port
    with Site(on_a_small_disk, SOURCE, {"access_log": str(state / "access.log")}) as shop:
        disk = shop.pool.state_dir
        assert shop.request("POST", "/", headers={"Content-Length": 6 * MIB}).status == 507
        assert shop.request("POST", "/", in_chunks(pattern(6 * MIB), MIB), CHUNKED).status == 507
        sock = download(shop, 16 * MIB)
        wait_until(lambda: open_files(shop) and shutil.disk_usage(disk).free < MIB)
        holds_for(0.2, lambda: shutil.disk_usage(disk).free > MIB // 2)
        assert Reply.read(sock).body == pattern(16 * MIB)

        with pytest.raises(OSError, match="No space"):
            (disk / "filler").write_bytes(bytes(6 * MIB))
        assert shop.request("POST", "/", pattern(MIB)).status == 507
        assert shop.get("/" + "a" * 5000, script(4 * MIB)).body == pattern(4 * MIB)
        shop.pool.wait_log("cannot write the access log")
        (disk / "filler").unlink()
        assert shop.request("POST", "/", pattern(MIB)).result["size"] == MIB
        assert not bodies(shop)


@pytest.mark.slow
def test_a_gigabyte_goes_each_way_in_little_memory_while_others_are_served(site, tmp_path):
    shop = site(SOURCE, timeout="2m")
    block, crc = os.urandom(MIB), 0
    sock = shop.send("POST", "/", headers={"Content-Length": 1024 * MIB})
    for count in range(1024):
        if count % 64 == 0:
            assert shop.get("/healthz").result
        sock.sendall(block)
        crc = zlib.crc32(block, crc)
    assert Reply.read(sock).result["crc"] == crc

    sock = download(shop, 1024 * MIB, ["touch", tmp_path / "made"])
    wait_until((tmp_path / "made").exists, timeout=120)
    with http.client.HTTPResponse(sock) as response:
        response.begin()
        assert list({response.read(MIB) for _ in range(1024)}) == [pattern(MIB)]
        assert response.read() == b""
    assert_peak_below(shop.pid, 64 * MIB)
