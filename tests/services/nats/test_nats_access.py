"""The settings of a nats:// listener: credentials, TLS, their change, and what is refused."""

import json
import os
import re
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ROOT, holds_for, run_cli, wait_until
from harness.nats import reload_with
from harness.nats_callers import python_client
from harness.nats_keys import USER, make_account, make_key


def reaches(endpoint, **variables):
    return run_cli("call", "test.ping", "--connect", endpoint, env=variables).returncode == 0


def make_certificate(folder, name):
    """For localhost, and its own authority."""
    paths = [str(folder / f"{name}.{ending}") for ending in ("pem", "key")]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", paths[1]]
    names = ["-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost"]
    command = ["openssl", "req", "-x509", *key, *names, "-out", paths[0]]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    return paths


def test_a_wrong_password_is_reported_and_can_be_mended_in_place(network, folder):
    node = network.node("authorization {user: ann, password: right}")
    (folder / "password").write_text("wrong")
    pool = network.pool(nats={"user": "ann", "password_file": "password"}, joined=False)
    pool.wait_log("cannot connect", "Authorization")
    (folder / "password").write_text("\ufeffright\r\n")
    network.client(user="ann", password="right")
    assert reaches(node.endpoint(), NATS_USER="ann", NATS_PASSWORD="right")
    assert not reaches(node.endpoint())
    assert "right" not in pool.log


@pytest.mark.parametrize(
    ("given", "missing"),
    [("NATS_NKEY", "NATS_NKEY_PUBLIC"), ("NATS_PASSWORD", "NATS_USER"), ("NATS_CERT", "NATS_KEY")],
)
def test_a_command_names_the_missing_half_of_its_credentials(network, given, missing):
    done = run_cli("call", "test.ping", "--connect", network.node().endpoint(), env={given: "x"})
    assert done.returncode == 3 and f"{given} needs {missing}" in done.stderr


def test_the_subjects_that_the_manual_lists_are_enough(network, folder):
    manual = (ROOT / "docs/nats.md").read_text()
    listed = re.findall("`(.*?)`", manual.split("The bridge's NATS user needs")[1].split("##")[0])
    subjects = [each.replace("PREFIX", "app") for each in listed]
    users = [
        {"user": name, "password": "p", "permissions": {"publish": own, "subscribe": own}}
        for name, own in [("bridge", subjects), ("caller", [subjects[0], subjects[-1]])]
    ]
    network.node(f"authorization {json.dumps({'users': users})}", jetstream=True)
    (folder / "password").write_text("p")
    pool = network.pool(nats={"user": "bridge", "password_file": "password", "events": "*"})
    client = network.client(user="caller", password="p")
    job = client.call("job.submit", "test.ping")
    assert client.call("job.wait", job)["state"] == "done"
    assert [each["id"] for each in client.call("job.list")["jobs"]] == [job]
    assert not pool.log_lines("NATS reports")


# Each writes fresh credentials over the last ones. It returns the NATS server's settings that admit
# only those, the listener's settings, and the commands' variables.


def make_password(folder):
    password = "p" + os.urandom(8).hex()
    (folder / "password").write_text(password)
    return (
        f"authorization {{user: ann, password: {password}}}",
        {"user": "ann", "password_file": "password"},
        {"NATS_USER": "ann", "NATS_PASSWORD": password},
    )


def make_token(folder):
    token = "t" + os.urandom(8).hex()
    (folder / "token").write_text(f"{token}\n")
    return f"authorization {{token: {token}}}", {"token_file": "token"}, {"NATS_TOKEN": token}


def make_nkey(folder):
    key = make_key(USER)
    public = key.public_key.decode()
    (folder / "seed").write_bytes(key.seed + b"\n")
    return (
        f"authorization {{users: [{{nkey: {public}}}]}}",
        {"nkey": public, "nkey_file": "seed"},
        {"NATS_NKEY": folder / "seed", "NATS_NKEY_PUBLIC": public},
    )


def make_credentials(folder):
    return (
        make_account(folder / "app.creds"),
        {"credentials_file": "app.creds"},
        {"NATS_CREDS": folder / "app.creds"},
    )


def make_certificates(folder):
    (theirs, their_key), (ours, our_key) = (make_certificate(folder, n) for n in ("nats", "pool"))
    files = f'cert_file: "{theirs}", key_file: "{their_key}", ca_file: "{ours}"'
    return (
        f"tls {{{files}, verify: true, timeout: 20}}",
        {"tls_ca": theirs, "tls_certificate": ours, "tls_key": our_key},
        {"NATS_CA": theirs, "NATS_CERT": ours, "NATS_KEY": our_key},
    )


@pytest.mark.parametrize(
    "make", [make_password, make_token, make_nkey, make_credentials, make_certificates]
)
def test_credentials_change_at_a_reload_and_calls_in_hand_are_answered(
    network, folder, probe, make
):
    admitted, settings, variables = make(folder)
    node = network.node(admitted)
    endpoint = f"nats://localhost:{node.port}/app"
    pool = network.pool(settings, {"endpoint": endpoint}, modules=probe.modules)
    wait_until(lambda: reaches(endpoint, **variables))
    probe.raise_flag("held")
    with ThreadPoolExecutor() as threads:
        call = ("call", "probe.run", "held", "hold", "--connect", endpoint)
        held = threads.submit(run_cli, *call, env=variables)
        (pid,) = probe.wait_runs("held")
        admitted, settings, variables = make(folder)
        assert reload_with(pool, settings).returncode == 0
        pool.wait_log("cannot connect")
        probe.release()
        assert held.result().stdout == f"{pid}\n"
    node.stop()
    node.configure(admitted)
    node.start()
    wait_until(lambda: reaches(endpoint, **variables))


@pytest.mark.parametrize(
    ("make", "name", "spoil", "words"),
    [
        (make_password, "password", lambda text: "", "first line is empty"),
        (make_token, "token", lambda text: "\n" + text, "first line is empty"),
        (make_nkey, "seed", lambda text: text[:-9], "no valid seed"),
        (make_nkey, "seed", lambda text: text.replace("\n", "\r\n"), "CR"),
        (make_credentials, "app.creds", lambda text: text.split("\n\n")[0], "no valid seed"),
        (make_credentials, "app.creds", lambda text: text.split("\n\n")[1], "no JWT"),
        (make_certificates, "nats.pem", lambda text: "nothing", "nats.pem"),
        (make_certificates, "pool.key", None, "pool.key"),
    ],
)
def test_unusable_credentials_fail_the_reload(network, folder, make, name, spoil, words):
    admitted, settings, _ = make(folder)
    node = network.node(admitted)
    pool = network.pool(settings, {"endpoint": f"nats://localhost:{node.port}/app"})
    path = folder / name
    path.write_text(spoil(path.read_text()) if spoil else (folder / "nats.key").read_text())
    done = pool.cli("reload")
    assert done.returncode != 0 and words in done.stderr
    assert not pool.log_lines("cannot connect")


@pytest.mark.parametrize("make", [make_password, make_credentials, make_certificates])
def test_credentials_that_are_renewed_on_disk_need_no_reload(network, folder, make):
    admitted, settings, _ = make(folder)
    node = network.node(admitted)
    endpoint = f"nats://localhost:{node.port}/app"
    pool = network.pool(settings, {"endpoint": endpoint})
    admitted, _, variables = make(folder)
    node.stop()
    node.configure(admitted)
    node.start()
    wait_until(lambda: reaches(endpoint, **variables))
    assert not pool.log_lines("reload")


def test_each_new_cause_of_a_failed_connection_is_logged_once_and_named_in_health(network, folder):
    def trouble():
        return pool.call("pool.health")["troubles"].get("mwpool.nats", "")

    admitted, settings, variables = make_certificates(folder)
    node = network.node(admitted, alone=True)
    endpoint = f"nats://localhost:{node.port}/app"
    pool = network.pool(settings, {"endpoint": endpoint})
    node.stop()
    pool.wait_log("cannot connect", "No server available")
    (folder / "other").mkdir()
    node.configure(make_certificates(folder / "other")[0])
    node.start()
    pool.wait_log("cannot connect", "SSL")
    wait_until(lambda: "SSL" in trouble() and endpoint in trouble())
    (folder / "pool.key").rename(folder / "away")
    pool.wait_log("cannot connect", "pool.key", "No such file")
    (folder / "away").rename(folder / "pool.key")
    causes = [line.split("cannot connect")[1] for line in pool.log_lines("cannot connect")]
    holds_for(1.2, lambda: len(pool.log_lines("cannot connect")) == len(set(causes)))
    node.stop()
    node.configure(admitted)
    node.start()
    wait_until(lambda: reaches(endpoint, **variables) and not trouble())


def test_a_bridge_finds_the_other_nodes_of_a_cluster_under_the_name_that_it_knows(network, folder):
    """The cluster gives their addresses, and their certificate is only for `localhost`."""
    admitted, settings, variables = make_certificates(folder)
    first, second = network.cluster(2, admitted, jetstream=False)
    endpoint = f"nats://localhost:{first.port}/app"
    network.pool(settings | {"servers": []}, {"endpoint": endpoint})
    first.stop()
    wait_until(lambda: reaches(f"nats://localhost:{second.port}/app", **variables))


def test_a_server_with_handshake_first_is_reached_or_named(network, folder):
    if network.rig.version < (2, 10, 4):
        pytest.skip("this nats-server has no handshake_first")
    admitted, settings, variables = make_certificates(folder)
    node = network.node(admitted.replace("timeout: 20", "handshake_first: true"), alone=True)
    endpoint = f"nats://localhost:{node.port}/app"
    pool = network.pool(settings, {"endpoint": endpoint}, joined=False)
    context = ssl.create_default_context(cafile=variables["NATS_CA"])
    context.load_cert_chain(variables["NATS_CERT"], variables["NATS_KEY"])
    with python_client(endpoint, nats_options={"tls": context}) as client:
        client.subscribe("*").close()
    library = subprocess.check_output(["pkg-config", "--modversion", "libnats"], text=True)
    if [*map(int, library.split(".")[:2])] >= [3, 9]:
        wait_until(lambda: reaches(endpoint, **variables))
    else:
        words = f"handshake_first, which this libnats ({library.strip()}) cannot"
        assert words in run_cli("call", "test.ping", "--connect", endpoint, env=variables).stderr
        pool.wait_log("cannot connect", words)


def users(*names):
    return f"authorization {json.dumps({'users': [{'user': n, 'password': 'p'} for n in names]})}"


def test_no_call_is_lost_or_run_twice_while_the_user_changes(network, folder, probe):
    node = network.node(users("ann", "bob", "caller"))
    (folder / "password").write_text("p")
    pool = network.pool({"user": "ann", "password_file": "password"}, modules=probe.modules)
    client = network.client(user="caller", password="p")
    answered = []

    def call_until(condition):
        def call():
            calls = [client.send("probe.run", "counted", "answer") for _ in range(20)]
            answered.extend(each.result()["result"] for each in calls)
            return condition()

        wait_until(call)

    with ThreadPoolExecutor() as threads:
        for count, user in [(1, "ann"), (2, "bob"), (3, "ann"), (4, "bob")]:
            reload = threads.submit(reload_with, pool, {"user": user})
            call_until(reload.done)
            assert reload.result().returncode == 0
            call_until(lambda count=count: len(pool.log_lines("connected to NATS")) == count)
    assert len(probe.runs("counted")) == len(answered)
    node.configure(users("bob", "caller"))
    node.signal(signal.SIGHUP)
    wait_until(lambda: not reaches(node.endpoint(), NATS_USER="ann", NATS_PASSWORD="p"))
    assert client.call("test.ping") and not pool.complaints()


def test_a_running_job_outlasts_a_change_of_user(network, folder, probe):
    network.node(users("ann", "bob", "caller"), jetstream=True)
    (folder / "password").write_text("p")
    pool = network.pool({"user": "ann", "password_file": "password"}, modules=probe.modules)
    client = network.client(user="caller", password="p")
    probe.raise_flag("held")
    job = client.call("job.submit", "probe.run", ["held", "hold"])
    (pid,) = probe.wait_runs("held")
    waiting = client.send("job.wait", job)
    assert reload_with(pool, {"user": "bob"}).returncode == 0
    wait_until(lambda: len(pool.log_lines("connected to NATS")) == 2, "a new connection")
    probe.release()
    assert waiting.result()["result"]["result"] == pid
    assert client.call("job.wait", client.call("job.submit", "test.ping"))["state"] == "done"
    assert probe.runs("held") == [pid] and not pool.complaints()


def test_a_reply_waits_for_the_credentials_that_replace_revoked_ones(network, folder, probe):
    node = network.node(users("ann", "caller"))
    (folder / "password").write_text("p")
    pool = network.pool({"user": "ann", "password_file": "password"}, modules=probe.modules)
    client = network.client(user="caller", password="p")
    probe.raise_flag("held")
    held = client.send("probe.run", "held", "hold")
    (pid,) = probe.wait_runs("held")
    node.configure(users("bob", "caller"))
    node.signal(signal.SIGHUP)
    pool.wait_log("lost the connection")
    probe.release()
    wait_until(lambda: not pool.workers(state="busy"), "the call to end")
    assert reload_with(pool, {"user": "bob"}).returncode == 0
    assert held.result() == {"result": pid}


def test_tls_checks_both_sides(network, folder):
    admitted, settings, variables = make_certificates(folder)
    node = network.node(admitted)
    endpoint = f"nats://localhost:{node.port}/app"
    wrong = settings | {"tls_ca": settings["tls_certificate"]}
    wary = network.pool(wrong, {"endpoint": endpoint}, joined=False)
    wary.wait_log("cannot connect")
    network.pool(settings, {"endpoint": endpoint})
    wait_until(lambda: reaches(endpoint, **variables))
    assert not reaches(node.endpoint(), **variables), "the certificate is for another name"
    assert not wary.log_lines("connected to NATS")


def test_tls_is_not_given_up_for_a_server_without_it(network):
    network.node()
    network.pool({"tls": True}, joined=False).wait_log("cannot connect", "ecure")


@pytest.mark.parametrize(
    ("listener", "words"),
    [
        ({"endpoint": "nats://192.0.2.1:4222/app"}, "auth: none"),
        ({"endpoint": "tcp://127.0.0.1:1", "nats": {}}, "applies only to a nats://"),
        ({"nats": {"user": "ann"}}, "password_file"),
        ({"nats": {"token_file": "missing"}}, "No such file"),
        ({"nats": {"servers": ["somewhere"]}}, "HOST:PORT"),
        ({"nats": {"evnts": "*"}}, 'did you mean "events"'),
        ({"events": "*"}, "under nats:"),
        ({"errors": "text"}, "only to a stream"),
    ],
)
def test_settings_that_cannot_work_are_refused(folder, listener, words):
    path = folder / "mwpool.yaml"
    path.write_text(json.dumps({"listen": [{"endpoint": "nats://127.0.0.1:1/app"} | listener]}))
    done = run_cli("check", "-c", path, "--no-boot")
    assert done.returncode == 2 and words in done.stderr
