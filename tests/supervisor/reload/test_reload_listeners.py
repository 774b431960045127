"""A listener's rules, keys and limits follow a reload, on open connections too."""

import grp
import os
import pwd
import signal
import stat
import subprocess

import pytest
import zmq
from harness import BUILD, Stopwatch, pack, wait_until

AS_ROOT = pytest.mark.skipif(os.getuid() != 0, reason="needs root")
KINDS = pytest.mark.parametrize("kind", ["unix", "zmq+tcp"])


class Curve:
    """A CURVE listener's settings and key files."""

    def __init__(self, serve, *names, kind="zmq+tcp"):
        self.folder = serve.folder
        self.endpoint = serve.endpoint(kind)
        self.keys = {}
        self.listener = {"endpoint": self.endpoint, "auth": "curve"}
        self.listener |= {"key": "server.key", "clients": "clients.d"}
        (self.folder / "clients.d").mkdir()
        self.make_server_key()
        for name in names:
            self.add(name)

    def make_server_key(self):
        self.server_key, secret = zmq.curve_keypair()
        (self.folder / "server.key").write_bytes(secret)
        (self.folder / "server.key").chmod(0o600)

    def add(self, name):
        self.keys[name] = zmq.curve_keypair()
        (self.folder / f"clients.d/{name}.pub").write_bytes(self.keys[name][0])

    def revoke(self, name):
        (self.folder / f"clients.d/{name}.pub").unlink()

    def connect(self, pool, name):
        public, secret = self.keys[name]
        keys = {"curve_publickey": public, "curve_secretkey": secret}
        return pool.connect(self.endpoint, curve_serverkey=self.server_key, **keys)


def replace_router(pool):
    pool.router_may_restart = True
    workers = pool.worker_pids()
    os.kill(pool.router_pid(), signal.SIGKILL)
    pool.wait_ready(without=workers)


@KINDS
def test_allow_and_errors_change_under_an_open_connection(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[{"endpoint": endpoint, "allow": ["test.ping"]}])
    client = pool.connect(endpoint)
    assert client.error("test.echo", 1)["code"] == "denied"
    listener = {"endpoint": endpoint, "allow": ["test.echo"], "errors": "text"}
    assert pool.reload(listen=[listener]) == []
    assert client.call("test.echo", 1) == 1
    assert client.error("test.ping").startswith("denied: ")


def test_allow_changes_for_http(gateway):
    http = gateway({"allow": ["test.ping"]})
    assert http.pool.reload(listen=[{"endpoint": http.url, "allow": ["test.echo"]}]) == []
    assert http.call("test.ping").refusal == (403, "denied")
    assert http.call("test.echo", 1).result == 1


@KINDS
def test_a_subscription_that_is_no_longer_allowed_ends_and_says_so(serve, kind):
    closed, other = serve.endpoint(kind), serve.endpoint(kind)
    pool = serve(listen=[closed, other])
    loser, keeper = pool.connect(closed), pool.connect(other)
    for client in (loser, keeper):
        client.call("event.subscribe", "news")
    assert pool.reload(listen=[{"endpoint": closed, "allow": ["test.*"]}, other]) == []
    pool.call("event.fire", "news", 1)
    assert keeper.event() == ("news", 1)
    assert loser.call("test.ping") is True
    assert list(loser.notifications) == [("event", ["mwpool/unsubscribed", None])]


def test_a_revoked_key_is_refused_at_once_and_loses_its_calls_and_events(serve, probe):
    curve = Curve(serve, "alice", "bob", "carol")
    pool = serve(listen=[curve.listener], modules=probe.modules, workers=3)
    alice, bob, idle = (curve.connect(pool, name) for name in ("alice", "bob", "carol"))
    assert idle.call("test.ping") is True
    held = {}
    for name, client in (("alice", alice), ("bob", bob)):
        client.call("event.subscribe", "news")
        held[name], _ = probe.hold(client, name)
    curve.revoke("bob")
    curve.revoke("carol")
    curve.add("dave")
    assert pool.reload() == []

    assert bob.answer(held["bob"]).code == "cancelled"
    pool.call("event.fire", "news", 1)
    for client in (bob, idle):
        assert client.error("probe.run", "revoked", "answer")["code"] == "denied"
    assert (list(bob.notifications), probe.runs("revoked")) == ([], [])
    assert alice.event() == ("news", 1)
    for name in held:
        probe.release(name)
    alice.answer(held["alice"]).unwrap()
    assert curve.connect(pool, "dave").call("test.ping") is True
    curve.connect(pool, "bob")
    pool.wait_log("refused a client")


@pytest.mark.parametrize("kind", ["zmq+tcp", "zmq+ipc"])
def test_a_new_server_key_ends_the_connections_of_the_old(serve, probe, kind):
    curve = Curve(serve, "alice", kind=kind)
    pool = serve(listen=[curve.listener], modules=probe.modules)
    old = curve.connect(pool, "alice")
    held, _ = probe.hold(old)
    curve.make_server_key()
    assert pool.reload() == []
    assert old.answer(held).code == "cancelled"
    probe.release()
    old.send("probe.run", "old", "answer")
    assert curve.connect(pool, "alice").call("test.ping") is True
    old.poll(0.3)
    assert (old.answers, probe.runs("old")) == ({}, [])


def test_curve_can_be_turned_on_and_off(serve, probe):
    curve = Curve(serve, "alice")
    pool = serve(listen=[curve.endpoint], modules=probe.modules)
    plain = pool.connect(curve.endpoint)
    assert plain.call("test.ping") is True
    assert pool.reload(listen=[curve.listener]) == []
    plain.send("probe.run", "plain", "answer")
    assert curve.connect(pool, "alice").call("test.ping") is True
    plain.poll(0.3)
    assert (plain.answers, probe.runs("plain")) == ({}, [])
    assert pool.reload(listen=[curve.endpoint]) == []
    assert pool.connect(curve.endpoint).call("test.ping") is True


@KINDS
def test_max_message_grows_and_shrinks_under_an_open_connection(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint], max_message="64K")
    client = pool.connect(endpoint)
    large = "x" * 100_000
    assert client.call("test.ping") is True
    assert pool.reload(max_message="1M") == []
    assert client.call("test.echo", large) == large
    assert pool.reload(max_message="64K") == []
    assert client.error("test.echo", large)["code"] == "too_large"


@pytest.mark.slow
def test_zeromq_takes_a_max_message_past_the_limit_that_its_socket_had(serve):
    endpoint = serve.endpoint("zmq+ipc")
    pool = serve(listen=[endpoint], max_message="1M")
    assert pool.reload(max_message="300M") == []
    assert pool.connect(endpoint).error("no.such", bytes(260 << 20))["code"] == "not_found"


def test_a_shorter_send_timeout_reaches_a_connection_that_is_waited_for(serve):
    pool = serve()
    client = pool.connect()
    client.write(pack([0, client.expect(), "test.echo", ["cut short"]])[:-1])
    pool.call("test.ping")
    watch = Stopwatch()
    assert pool.reload(send_timeout="200ms") == []
    client.wait_closed()
    watch.assert_within(5)


def test_an_opaque_listener_takes_a_new_error_reply_but_keeps_its_framing(serve, folder):
    endpoint = serve.endpoint("zmq+ipc")
    listener = {"endpoint": endpoint, "opaque": "no.such", "error_reply": "sorry"}
    (folder / "sorry").write_text("old")
    pool = serve(listen=[listener])
    sock = pool.connect(endpoint).socket
    (folder / "sorry").write_text("new")
    for listen, needs_restart in ([listener], []), ([endpoint], ["listen"]):
        assert pool.reload(listen=listen) == needs_restart
        sock.send(b"anything")
        assert sock.recv() == b"new"


def test_a_socket_file_takes_its_new_mode_and_group(serve, folder):
    group = grp.getgrnam("nogroup") if os.getuid() == 0 else grp.getgrgid(os.getgid())
    endpoint = f"unix:{folder}/app.sock"
    pool = serve(listen=[{"endpoint": endpoint, "mode": "0666"}], popen={"umask": 0o077})
    for settings, expected in [
        ({"mode": "0660", "group": group.gr_name}, (0o660, group.gr_gid)),
        ({}, (0o700, os.getgid())),
    ]:
        assert pool.reload(listen=[{"endpoint": endpoint} | settings]) == []
        facts = (folder / "app.sock").stat()
        assert (stat.S_IMODE(facts.st_mode), facts.st_gid) == expected


def test_a_new_router_has_the_latest_listeners_and_rules(serve):
    stays, goes, comes = (serve.endpoint() for _ in range(3))
    pool = serve(listen=[stays, goes])
    listen = [{"endpoint": each, "allow": ["test.ping"]} for each in (comes, stays)]
    assert pool.reload(listen=listen) == []
    for _ in range(2):
        for client in map(pool.connect, (stays, comes)):
            assert client.call("test.ping") is True
            assert client.error("test.echo", 1)["code"] == "denied"
        with pytest.raises(FileNotFoundError):
            pool.connect(goes)
        replace_router(pool)


def test_a_reload_that_fails_revokes_nothing(serve):
    curve = Curve(serve, "alice", "bob")
    pool = serve(listen=[curve.listener])
    curve.revoke("bob")
    pool.reconfigure(pools={"default": {"modules": ["./absent.so"]}})
    assert pool.connect().error("pool.reload")["code"] == "unavailable"
    assert curve.connect(pool, "bob").call("test.ping") is True


@pytest.mark.parametrize("how", ["hup", "watch"])
def test_hup_and_watch_apply_the_rules_too(serve, how):
    endpoint = serve.endpoint()
    pool = serve(*["--watch"] * (how == "watch"), listen=[endpoint])
    client = pool.connect(endpoint)
    pool.reconfigure(listen=[{"endpoint": endpoint, "allow": ["test.echo"]}])
    if how == "hup":
        pool.signal(signal.SIGHUP)
    wait_until(lambda: client.ask("test.ping").code == "denied", "the new allow list")


@AS_ROOT
def test_a_file_that_only_root_may_read_stops_a_reload_only_once_it_has_changed(serve, folder):
    if subprocess.run(["test", "-x", BUILD / "mwpool"], user="nobody", check=False).returncode:
        pytest.skip("the build folder is closed to other users")
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    curve = Curve(serve, "alice")
    pool = serve(user="nobody", listen=[curve.listener])
    assert pool.reload() == []
    assert curve.connect(pool, "alice").call("test.ping") is True

    curve.make_server_key()
    message = pool.connect().error("pool.reload")["message"]
    assert "server.key" in message and "let that user read it, or restart" in message
    os.chown(folder / "server.key", nobody.pw_uid, -1)
    assert pool.reload() == []
    assert curve.connect(pool, "alice").call("test.ping") is True
