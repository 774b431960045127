"""A real Salt master on the pool, with three real minions that all these tests share."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import StreamClient, holds_for
from harness.salt import PING, SITES, new_site, salt_package  # noqa: F401

pytestmark = pytest.mark.timeout(1800)  # the first may have to install Salt

MINIONS = ("m1", "m2", "m3")
EXTENSIONS = Path(__file__).with_name("salt_extensions")
# Longer than any test waits, so what is sent again was sent because of the pool's reply.
MINION_TIMERS = {
    "return_retry_timer": 600,
    "return_retry_timer_max": 601,
    "request_channel_timeout": 600,
    "auth_timeout": 30,
}
MASTER = {
    "timeout": 90,
    "minimum_auth_version": 2,
    "master_job_cache": "trap",
    "autosign_file": "/autosign",  # under root_dir
    "ext_pillar": [{"trap": {}}],
    "external_auth": {"gate": {"*": [".*", "@wheel", "@runner"]}},
    "peer": {"m1": ["test.ping"]},
    "peer_run": {"m1": ["gate.echo"]},
    "mwpool": {
        "pool": {"strict_fork": True},  # workers must share no thread or socket
        "commands": {
            "_auth": {"timeout": "1m", "max_wait": 30},
            "_return": {"timeout": "8s", "max_wait": "10m"},
            "_pillar": {"timeout": 12},
            "mk_token": {"timeout": "10m", "max_wait": "10m"},
            "wheel": {"max_wait": "10m"},
            "minion_pub": {"max_wait": "10m"},
            "runner": {"max_wait": "3s"},
        },
    },
}


@pytest.fixture(scope="module", params=SITES)
def running_site(request, salt_package):  # noqa: F811
    series, transport = request.param
    with new_site(series, salt_package, transport=transport, **MASTER) as site:
        shutil.copytree(EXTENSIONS, site.folder / "master/extensions")
        site.write("pillar/top.sls", "base: {'*': [own]}")
        site.write("pillar/own.sls", "own: pillar of {{ grains.id }}")
        site.start_master()
        site.wait_for_master()
        for name in MINIONS:
            site.start_minion(name, **MINION_TIMERS)
        pending = site.folder / "master/etc/salt/pki/master/minions_pre"
        site.wait_until(lambda: all((pending / name).exists() for name in MINIONS), "their keys")
        site.keys_at_first = site.ask("salt-key", "--list=all")

        def accept():
            """Salt removes a key before it writes it as accepted. A sign-in that comes between the
            two makes it pending again."""
            site.run("salt-key", "--accept-all", "--yes")
            return not any((pending / name).exists() for name in MINIONS)

        site.wait_until(accept, "the keys to be accepted")
        site.wait_for_minions(*MINIONS)
        yield site


@pytest.fixture
def site(running_site):
    yield running_site
    for name in ("master", *MINIONS):
        print(f"--- {name}\n{running_site.output(name)[-5000:]}")


def control(site, method):
    with StreamClient(f"unix:{site.state_dir}/control.sock") as client:
        return client.call(method)


def workers(site):
    (pool,) = [each for each in control(site, "pool.status")["pools"] if each["name"] == "salt"]
    return pool["workers"]


def labels(site):
    return sorted(each["label"] for each in workers(site) if each["label"])


def replace_workers(site):
    old = {each["pid"] for each in workers(site)}
    for pid in old:
        os.kill(pid, signal.SIGKILL)
    site.wait_until(
        lambda: sum(w["state"] == "idle" and w["pid"] not in old for w in workers(site)) == 5,
        "new workers",
    )


def is_accepted(site, key):
    """Whether a request in the older protocol, which uses the shared key, is let in with `key`."""
    code = """if True:
        import sys, salt.crypt
        crypticle = salt.crypt.Crypticle({}, sys.argv[1].encode())
        sys.stdout.buffer.write(crypticle.dumps({"cmd": "_file_envs"}))
    """
    command = [site.venv / "bin/python", "-c", code, key]
    with site.connect() as caller:
        caller.send(subprocess.check_output(command, env=site.env, timeout=180), "aes", version=2)
        return caller.receive() != "bad load"


def wait_incident(site, label, text):
    def found():
        incidents = control(site, "pool.incidents")
        return [each for each in incidents if each["label"] == label and text in each["stack"]]

    return site.wait_until(found, f"an incident of {label}")[-1]


def blocking_line(name):
    lines = (EXTENSIONS / name).read_text().splitlines()
    number = next(number for number, line in enumerate(lines, 1) if "for ever" in line)
    return f'{name}", line {number}'


def log_file(site):
    return (site.folder / "master/var/log/salt/master").read_text(errors="replace")


def login(name, gate):
    return {"eauth": "gate", "username": name, "password": str(gate)}


def sign_in(site, name):
    key = (site.folder / "m1/etc/salt/pki/minion/minion.pub").read_text()
    return {"cmd": "_auth", "id": name, "pub": key, "nonce": "1"}


def test_keys_wait_until_they_are_accepted(site):
    assert site.keys_at_first["minions_pre"] == list(MINIONS)
    assert site.keys_at_first["minions"] == []
    assert site.ask("salt-key", "--list=accepted")["minions"] == list(MINIONS)


def test_worker_threads_is_the_size_of_the_pool(site):
    assert len(workers(site)) == 5
    assert (site.folder / "master/var/run/salt/master/workers.ipc").exists()  # for salt-api


def test_a_state_gets_its_file_and_its_pillar(site):
    filler = "0123456789" * 200_000
    site.write("states/text", "{{ pillar.own }}, {{ pillar.external }} " + filler)
    state = {"name": f"{site.folder}/{{{{ grains.id }}}}.text", "source": "salt://text"}
    arguments = [{name: value} for name, value in (state | {"template": "jinja"}).items()]
    site.write("states/copy.sls", json.dumps({"copy": {"file.managed": arguments}}))
    results = site.ask("salt", "*", "state.apply", "copy")
    for name in MINIONS:
        assert [each["result"] for each in results[name].values()] == [True], results
        text = (site.folder / f"{name}.text").read_text()
        assert text.strip() == f"pillar of {name}, for {name} {filler}"


def test_the_mine_is_shared(site):
    assert site.ask("salt", "m2", "mine.send", "test.ping") == {"m2": True}
    assert site.ask("salt", "m3", "mine.get", "*", "test.ping") == {"m3": {"m2": True}}


def test_a_minion_publishes_to_a_peer_and_calls_a_runner(site):
    published = site.ask("salt", "m1", "publish.publish", "m2", "test.ping", "timeout=60")
    assert published == {"m1": {"m2": True}}
    assert site.ask("salt", "m1", "publish.runner", "gate.echo", "arg=hello") == {"m1": "hello"}


def test_wheel_answers(site):
    with site.connect() as caller:
        caller.send({"cmd": "wheel", "fun": "key.list_all", **login("w", site.folder / "open")})
        assert caller.receive()["data"]["return"]["minions"] == list(MINIONS)


@pytest.mark.parametrize(
    ("load", "enc", "reply"),
    [
        ({"cmd": "no such\ncommand"}, "clear", {}),
        ({"cmd": ["ping"]}, "clear", {}),
        ("ping", "clear", "payload and load must be a dict"),
        ("not ciphertext", "aes", "bad load"),
        (PING, "rot13", "bad load"),
    ],
)
def test_a_malformed_request_is_answered(site, load, enc, reply):
    with site.connect() as caller:
        caller.send(load, enc)
        assert caller.receive() == reply


def test_a_returner_that_blocks_for_ever_costs_one_worker_and_no_request(site):
    trap = site.write("master/trap-return", "")
    jid = site.run("salt", "--async", "*", "test.echo", "stored").stdout.split()[-1]
    site.wait_until(lambda: not trap.exists(), "the returner to block")
    assert all(site.answers_ping(60) for _ in range(100))
    incident = wait_incident(site, "_return", blocking_line("returners/trap.py"))
    assert (incident["kind"], incident["diagnosis"]) == ("wedged", "blocked")
    stored = dict.fromkeys(MINIONS, "stored")
    site.wait_until(lambda: site.ask("salt-run", "jobs.lookup_jid", jid) == stored, "the job")
    assert incident["id"] in (site.folder / "master/var/log/salt/master").read_text()


def test_an_ext_pillar_that_blocks_with_salts_locks_held_stops_nobody(site):
    site.write("master/trap-pillar", "")
    pillar = site.ask("salt", "m1", "pillar.items")["m1"]
    assert set(pillar) == {"own", "external"}
    assert wait_incident(site, "_pillar", blocking_line("pillar/trap.py"))["kind"] == "wedged"
    assert site.ask("salt", "*", "test.ping") == dict.fromkeys(MINIONS, True)


def test_slow_kinds_leave_a_worker_and_a_stale_request_is_not_run(site):
    gate = site.write("slow", "")
    seen = gate.with_suffix(".seen")
    with contextlib.ExitStack() as stack:
        stack.callback(gate.unlink, missing_ok=True)
        callers = [stack.enter_context(site.connect()) for _ in range(8)]
        for number, caller in enumerate(callers):
            command = "wheel" if number % 2 else "mk_token"
            caller.send({"cmd": command, "fun": "key.list_all", **login("patient", gate)})
        site.wait_until(lambda: seen.exists() and len(seen.read_text().split()) == 4, "four")
        late = stack.enter_context(site.connect())
        late.send({"cmd": "runner", "fun": "gate.echo", **login("late", gate)})

        assert site.ask("salt", "*", "test.ping") == dict.fromkeys(MINIONS, True)
        with site.connect() as newcomer:
            newcomer.send(sign_in(site, "newcomer"))
            assert "load" in newcomer.receive()
        holds_for(3, lambda: len(seen.read_text().split()) == 4)
        assert sum(label in ("mk_token", "wheel") for label in labels(site)) == 4

        gate.unlink()
        assert all({"token", "data"} & set(caller.receive()) for caller in callers)
        site.wait_until(lambda: "Dropped a runner" in site.output("master"), "the drop")
        assert seen.read_text().split() == ["patient"] * 8
        assert late.receive(0.2) is None
    assert log_file(site).count("Dropped a runner") == 1 and "Stale" not in log_file(site)


def test_an_exception_that_escapes_salt_is_logged_once(site):
    with site.connect() as caller:
        caller.send({"cmd": "mk_token", **login("escape", site.folder / "open")})
        assert "error" in caller.receive()
    site.wait_until(lambda: "mwpool: the handler raised Escape" in log_file(site), "the log")
    for text in (log_file(site), site.output("master")):
        assert text.count("the handler raised Escape") == 1


def test_a_request_that_must_not_run_twice_gets_the_error_when_its_worker_dies(site):
    gate = site.write("once", "")
    with site.connect() as caller:
        caller.send({"cmd": "mk_token", **login("once", gate)})
        site.wait_until(gate.with_suffix(".seen").exists, "the request to start")
        (pid,) = [each["pid"] for each in workers(site) if each["label"] == "mk_token"]
        os.kill(pid, signal.SIGKILL)
        assert "may or may not have run" in caller.receive()["error"]
    assert gate.with_suffix(".seen").read_text().split() == ["once"]


def test_a_sign_in_whose_workers_die_is_tried_again_and_never_gets_an_error(site):
    """Salt opens autosign_file at each sign-in, and to open a named pipe is to block."""
    pipe = site.folder / "master/autosign"
    os.mkfifo(pipe, 0o600)
    killed = []

    def next_victim():
        signing_in = [each["pid"] for each in workers(site) if each["label"] == "_auth"]
        return next((pid for pid in signing_in if pid not in killed), None)

    try:
        with site.connect() as caller:
            caller.send(sign_in(site, "unlucky"))
            for _ in range(2):
                killed.append(site.wait_until(next_victim, "a worker to take the sign-in"))
                os.kill(killed[-1], signal.SIGKILL)
            assert caller.receive(2) is None
    finally:
        pipe.unlink()


def test_a_background_runner_outlives_every_worker(site):
    gate = site.folder / "runner"
    job = {"cmd": "runner", "fun": "gate.wait", "kwarg": {"path": str(gate)}}
    with site.connect() as caller:
        caller.send(job | login("r", site.folder / "open"))
        assert "jid" in caller.receive()
    site.wait_until(gate.exists, "the runner to start")
    replace_workers(site)
    gate.unlink()
    site.wait_until(gate.with_suffix(".done").exists, "the runner to end")


def test_minions_follow_a_rotation_of_the_aes_key(site):
    key = site.folder / "master/var/run/salt/master/mwpool/aes"
    before = key.read_bytes()
    assert key.stat().st_mode & 0o077 == key.parent.stat().st_mode & 0o077 == 0
    with site.connect() as caller:
        caller.send(sign_in(site, "retired"))
        caller.receive()
    site.run("salt-key", "--accept", "retired", "--yes")
    site.run("salt-key", "--delete", "retired", "--yes")
    site.wait_until(lambda: key.read_bytes() != before, "a new key")
    replace_workers(site)  # their template has seen only the first key
    assert not is_accepted(site, before) and is_accepted(site, key.read_bytes())
    assert site.ask("salt", "*", "test.ping") == dict.fromkeys(MINIONS, True)
