"""The settings of a nats:// listener: credentials, TLS, and what is refused."""

import base64
import hashlib
import json
import os
import re
import subprocess

import pytest
from harness import ROOT, run_cli, wait_until
from harness.nats import import_from_environment

OPERATOR, ACCOUNT, USER = 14 << 3, 0, 20 << 3


def reaches(endpoint, **variables):
    return run_cli("call", "test.ping", "--connect", endpoint, env=variables).returncode == 0


def make_key(role):
    nkeys = import_from_environment("nkeys")
    return nkeys.from_seed(bytearray(nkeys.encode_seed(os.urandom(32), role)))


def make_jwt(issuer, subject, **nats):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    claims = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "iat": 1}
    claims |= {"jti": hashlib.sha256(subject.public_key).hexdigest(), "nats": nats | {"version": 2}}
    head = {"typ": "JWT", "alg": "ed25519-nkey"}
    signed = b".".join(part(json.dumps(each).encode()) for each in (head, claims))
    return (signed + b"." + part(issuer.sign(signed))).decode()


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


def test_a_token(network, folder):
    node = network.node("authorization {token: s3cret}")
    (folder / "token").write_text("s3cret\n")
    network.pool(nats={"token_file": "token"})
    wait_until(lambda: reaches(node.endpoint(), NATS_TOKEN="s3cret"))


def test_an_nkey(network, folder):
    key = make_key(USER)
    public, seed = key.public_key.decode(), folder / "seed"
    seed.write_bytes(key.seed + b"\n")
    node = network.node(f"authorization {{users: [{{nkey: {public}}}]}}")
    network.pool(nats={"nkey": public, "nkey_file": "seed"})
    wait_until(lambda: reaches(node.endpoint(), NATS_NKEY=seed, NATS_NKEY_PUBLIC=public))


def test_a_credentials_file(network, folder):
    operator, account, user = map(make_key, (OPERATOR, ACCOUNT, USER))
    limits = {"subs": -1, "data": -1, "payload": -1}
    account_jwt = make_jwt(operator, account, type="account", limits=limits | {"conn": -1})
    node = network.node(
        f'operator: "{make_jwt(operator, operator, type="operator")}"\nresolver: MEMORY\n'
        f'resolver_preload: {{{account.public_key.decode()}: "{account_jwt}"}}'
    )
    parts = {"NATS USER JWT": make_jwt(account, user, type="user", **limits)}
    parts["USER NKEY SEED"] = user.seed.decode()
    form = "-----BEGIN {0}-----\n{1}\n------END {0}------\n\n"
    (folder / "app.creds").write_text("".join(form.format(*part) for part in parts.items()))
    network.pool(nats={"credentials_file": "app.creds"})
    wait_until(lambda: reaches(node.endpoint(), NATS_CREDS=folder / "app.creds"))


def test_tls_checks_both_sides(network, folder):
    (theirs, their_key), (ours, our_key) = (make_certificate(folder, n) for n in ("nats", "pool"))
    files = f'cert_file: "{theirs}", key_file: "{their_key}", ca_file: "{ours}"'
    node = network.node(f"tls {{{files}, verify: true, timeout: 20}}")
    endpoint = f"nats://localhost:{node.port}/app"
    identity = {"tls_certificate": ours, "tls_key": our_key}
    wary = network.pool(identity | {"tls_ca": ours}, {"endpoint": endpoint}, joined=False)
    wary.wait_log("cannot connect")
    network.pool(identity | {"tls_ca": theirs}, {"endpoint": endpoint})
    variables = {"NATS_CA": theirs, "NATS_CERT": ours, "NATS_KEY": our_key}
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
