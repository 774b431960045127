"""Who may connect, and what they may call."""

import contextlib
import grp
import os
import pwd
import stat
import subprocess

import pytest
import zmq
import zmq.auth
from harness import BUILD, proc, run_cli

ADMIN = [
    "pool.status",
    "pool.incidents",
    "pool.reload",
    "pool.scale",
    "pool.stop",
    "pool.stack",
    "pool.kill",
    "pool.quarantine",
    "pool.health",
    "pool.quarantine_clear",
]
AS_ROOT = pytest.mark.skipif(os.getuid() != 0, reason="needs root")


@pytest.mark.parametrize("kind", ["unix", "tcp", "zmq+tcp"])
def test_admin_methods_are_denied_off_the_control_socket(serve, kind):
    endpoint = serve.endpoint(kind)
    pool = serve(listen=[endpoint])
    client = pool.connect(endpoint)
    for method in ADMIN:
        error = client.error(method)
        assert (error["code"], error["started"]) == ("denied", False)
        client.notify(method)
    assert client.call("pool.methods")
    assert client.call("test.ping") is True
    assert pool.status()["state"] == "serving"


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_an_allow_list_admits_nothing_else(serve, probe, kind):
    endpoint = serve.endpoint(kind)
    listener = {"endpoint": endpoint, "allow": ["test.p*", "pool.status"]}
    client = serve(listen=[listener], modules=probe.modules, workers=1).connect(endpoint)
    client.notify("probe.run", "forbidden", "answer")
    for call in (["test.echo", 1], ["event.fire", "tag", 1], ["pool.stop"], ["no.such_method"]):
        assert client.error(*call)["code"] == "denied"
    assert client.call("test.ping") is True
    assert client.call("pool.status")["state"] == "serving"
    assert probe.runs("forbidden") == []


def test_a_wildcard_does_not_open_the_admin_methods(serve):
    endpoint = serve.endpoint()
    client = serve(listen=[{"endpoint": endpoint, "allow": ["*"]}]).connect(endpoint)
    assert client.call("test.ping") is True
    assert client.error("pool.stop")["code"] == "denied"


def test_the_control_socket_is_private_whatever_the_umask(serve):
    pool = serve(popen={"umask": 0})
    assert stat.S_IMODE((pool.state_dir / "control.sock").stat().st_mode) == 0o600


@pytest.mark.parametrize("scheme", ["unix:", "zmq+ipc://"])
def test_a_socket_gets_its_mode_and_group_whatever_the_umask(serve, folder, scheme):
    group = grp.getgrnam("nogroup") if os.getuid() == 0 else grp.getgrgid(os.getgid())
    listener = {"endpoint": f"{scheme}{folder}/app.sock", "mode": "0660", "group": group.gr_name}
    serve(listen=[listener], popen={"umask": 0o077})
    facts = (folder / "app.sock").stat()
    assert (stat.S_IMODE(facts.st_mode), facts.st_gid) == (0o660, group.gr_gid)


@AS_ROOT
def test_user_leaves_no_process_with_roots_rights(serve, folder):
    nobody = pwd.getpwnam("nobody")
    if subprocess.run(["test", "-x", BUILD / "mwpool"], user="nobody", check=False).returncode:
        pytest.skip("the build folder is closed to other users")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    endpoint = serve.endpoint()
    pool = serve(user="nobody", listen=[endpoint], modules=["test", "fault"], timeout="300ms")
    assert pool.connect(endpoint).error("fault.block")["code"] == "wedged"
    assert "fault_block" in pool.wait_incidents()[0]["stack"]
    pool.wait_ready()
    for pid in [pool.pid, pool.router_pid(), *pool.template_pids(), *pool.worker_pids()]:
        status = proc.status(pid)
        assert set(status["Uid"].split()) == {str(nobody.pw_uid)}
        assert set(status["Gid"].split()) == {str(nobody.pw_gid)}
        assert "0" not in status["Groups"].split()
        assert int(status["CapEff"], 16) == 0


def test_an_unknown_user_is_named(serve):
    server = serve(user="no-such-user", wait=False)
    assert server.wait_exit() in (1, 2)
    assert server.log_lines("no-such-user")


@pytest.mark.parametrize(
    "listener",
    [
        '"tcp://0.0.0.0:7411"',
        '"tcp://[::]:7411"',
        '"zmq+tcp://0.0.0.0:7411"',
        '{endpoint: "tcp://127.0.0.1:7411", auth: curve}',
        '{endpoint: "zmq+tcp://127.0.0.1:7411", auth: token}',
    ],
)
def test_a_listener_with_missing_or_unfitting_auth_is_refused(folder, listener):
    (folder / "mwpool.yaml").write_text(f"listen: [{listener}]\n")
    done = run_cli("check", "-c", folder / "mwpool.yaml", "--no-boot")  # which never listens
    assert done.returncode == 2
    assert "auth" in done.stderr


def start_curve(serve, probe):
    """A server that knows one client. Returns it, its endpoint, and that client's options."""
    keys = serve.folder / "clients.d"
    keys.mkdir()
    _, server_file = zmq.auth.create_certificates(serve.folder, "server")
    _, client_file = zmq.auth.create_certificates(serve.folder, "client")
    os.chmod(server_file, 0o600)
    (serve.folder / "client.key").rename(keys / "client.key")
    public, secret = zmq.auth.load_certificate(client_file)
    options = {
        "curve_serverkey": zmq.auth.load_certificate(server_file)[0],
        "curve_publickey": public,
        "curve_secretkey": secret,
    }
    endpoint = serve.endpoint("zmq+tcp")
    listener = {"endpoint": endpoint, "auth": "curve", "key": server_file, "clients": "clients.d"}
    return serve(listen=[listener], modules=probe.modules), endpoint, options


@pytest.mark.parametrize("key", ["unlisted", "wrong server", "none"])
def test_curve_serves_a_listed_key_and_no_other(serve, probe, key):
    pool, endpoint, listed = start_curve(serve, probe)
    public, secret = zmq.curve_keypair()
    options = {
        "unlisted": listed | {"curve_publickey": public, "curve_secretkey": secret},
        "wrong server": listed | {"curve_serverkey": public},
        "none": {},
    }[key]
    stranger = pool.connect(endpoint, **options, sndtimeo=500)
    with contextlib.suppress(zmq.Again):
        stranger.send("probe.run", "stranger", "answer")
    assert pool.connect(endpoint, **listed).call("test.ping") is True
    stranger.poll(0.5)
    assert not stranger.answers
    assert probe.runs("stranger") == []


@pytest.fixture
def keyed(serve, folder):
    """A listener that lets in alice, with keys from `mwpool keygen`; and a way to call it."""
    for name in ("server", "alice", "bob"):
        assert run_cli("keygen", name, cwd=folder).returncode == 0
    (folder / "clients.d").mkdir()
    (folder / "alice.pub").rename(folder / "clients.d/alice.pub")
    endpoint = serve.endpoint("zmq+tcp")
    listener = {"endpoint": endpoint, "auth": "curve", "key": "server.key", "clients": "clients.d"}
    serve(listen=[listener])

    def call(keys, command=("call", "test.ping")):
        return run_cli(*command, "--connect", endpoint, *keys, cwd=folder)

    return call


def test_the_command_line_gets_in_with_the_keys_that_keygen_made(keyed):
    keys = ["--key", "alice.key", "--server-key", "server.pub"]
    done = keyed(keys)
    assert (done.returncode, done.stdout) == (0, "true\n")
    plan = ("run", "--actor", "pool.Call", "--option", "method=test.ping")
    assert (keyed(keys, plan).returncode, keyed([], plan).returncode) == (0, 2)


def test_the_command_line_says_what_is_wrong_with_its_keys(keyed):
    for keys, status, words in [
        ("--key bob.key --server-key server.pub", 3, "does not accept this client's CURVE key"),
        ("--key alice.key --server-key bob.pub", 3, "check the kind of listener and the keys"),
        ("", 3, "check the kind of listener and the keys"),
        ("--key alice.key", 2, "both --key and --server-key"),
        ("--key bob.pub --server-key server.pub", 2, "bob.pub holds no secret-key"),
        ("--key alice.key --server-key lost.pub", 2, "lost.pub: No such file"),
    ]:
        done = keyed(keys.split())
        assert (done.returncode, done.stdout) == (status, ""), keys
        assert words in done.stderr


def test_errors_come_as_text_where_the_listener_says_so(serve):
    endpoint = serve.endpoint()
    pool = serve(listen=[{"endpoint": endpoint, "errors": "text"}], modules=["test", "fault"])
    client = pool.connect(endpoint)
    assert client.error("no.such_method").startswith("not_found: ")
    assert client.error("test.sleep", "soon").startswith("bad_request: ")
    assert client.error("fault.exit").startswith("crashed: ")
    assert client.call("test.ping") is True
