"""nats:// from the command line and from the Python client."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import (
    MWPOOL,
    PATIENCE,
    ROOT,
    Stopwatch,
    background,
    holds_for,
    proc,
    run_cli,
    wait_until,
)
from harness.nats import import_from_environment
from harness.nats_callers import each_caller, refusal

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool


@pytest.fixture
def node(network):
    import_from_environment("nats")
    return network.node("max_payload: 65536", jetstream=True)


def test_the_program_does_not_link_libnats():
    assert "libnats" not in subprocess.check_output(["ldd", MWPOOL], text=True)


def test_the_commands_call_through_nats(network, node):
    def cli(*args, **keywords):
        return run_cli(*args, "--connect", node.endpoint(), **keywords)

    absent = cli("call", "test.ping")
    assert absent.returncode == 3 and "no server has this prefix" in absent.stderr
    network.pool()
    network.client()
    assert json.loads(cli("call", "test.echo", '{"a": [1]}').stdout) == {"a": [1]}
    lines = cli("map", "test.echo", input="".join(f"{n}\n" for n in range(200))).stdout
    assert [json.loads(line)["result"] for line in lines.splitlines()] == list(range(200))
    assert "test.echo" in cli("methods").stdout
    for code, *args in [
        ("denied", "status"),
        ("not_found", "call", "no.such"),
        ("bad_request", "call", "a b"),
        ("too_large", "call", "test.echo", "x" * 70000),
        ("timeout", "call", "test.sleep", 60, "--timeout", "500ms"),
    ]:
        done = cli(*args)
        assert done.returncode == 1 and f"mwpool: {code}" in done.stderr
    node.stop()
    assert cli("call", "test.ping").returncode == 3


def test_the_events_command_hears_what_is_mirrored(network, node, folder):
    pool = network.pool(nats={"events": "*"})
    output = folder / "events"
    command = [MWPOOL, "events", "user/*", "--json", "--connect", node.endpoint()]

    def heard():
        pool.call("event.fire", "other", 0)
        pool.call("event.fire", "user/new", 7)
        return "\n" in output.read_text()

    with output.open("w") as out, background(command, stdout=out):
        wait_until(heard, "an event")
    event = json.loads(output.read_text().splitlines()[0])
    assert (event["tag"], event["data"]) == ("user/new", 7)


def test_the_python_clients_call_through_nats(network, node):
    async def gather():
        async with mwpool.AsyncClient(node.endpoint()) as client:
            return await asyncio.gather(*(client.call("test.echo", n) for n in range(100)))

    with mwpool.Client(node.endpoint(), fail_fast=True) as client:
        assert refusal(client.call, "test.ping") == ("disconnected", False)
        client.fire("unheard", 1)
        assert refusal(client.flush)[0] == "disconnected"
        network.pool(nats={"events": "user/*"})
        network.client()
        assert client.call("test.echo", {1: b"\0" * 60000}) == {1: b"\0" * 60000}
        assert refusal(client.call, "no.such") == ("not_found", False)
        assert refusal(client.call, "a.*") == ("bad_request", False)
        assert refusal(client.call, "test.echo", bytes(65500)) == ("too_large", False)
        assert refusal(client.options(timeout=0.3).call, "test.sleep", 60)[0] == "timeout"
        with client.subscribe("user/*") as events:
            client.fire("user/new", b"\1")
            assert events.next().data == b"\1"
        assert asyncio.run(gather()) == list(range(100))
        node.stop()
        assert refusal(client.call, "test.ping")[0] == "disconnected"


def test_the_clients_wait_while_every_server_is_saturated(network, node, probe):
    pool = network.pool(modules=probe.modules, workers=1, log_level="debug")
    asked = network.client()
    probe.hold(pool.connect())
    pool.wait_log("cannot start a call now")
    with mwpool.Client(node.endpoint(), fail_fast=True) as client, ThreadPoolExecutor() as threads:
        hasty = client.options(timeout=0.5).call
        wait_until(lambda: refusal(hasty, "test.ping") == ("overloaded", False))
        patient = threads.submit(client.call, "test.ping")
        command = threads.submit(run_cli, "call", "test.ping", "--connect", node.endpoint())
        assert asked.call("pool.methods") and not patient.done()
        short = run_cli("call", "test.ping", "--connect", node.endpoint(), "--timeout", "1s")
        assert "mwpool: overloaded" in short.stderr
        probe.release()
        assert patient.result() is True and command.result().stdout == "true\n"


@pytest.mark.parametrize("caller", ["command", "python"])
def test_a_late_reply_to_a_probe_does_not_end_a_call_that_is_waiting(network, node, probe, caller):
    """A frozen server draws the question whether any is there, and answers when it thaws."""

    def call(*args):
        if caller == "command":
            return json.loads(run_cli("call", *args, "--connect", node.endpoint()).stdout)
        with mwpool.Client(node.endpoint()) as client:
            return client.call(*args)

    frozen = network.client(served=False)
    probes = frozen.listen("app.pool.cancel")
    probe.raise_flag("held")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(call, "probe.run", "held", "hold")
        wait_until(lambda: probes, "a probe")
        network.pool(modules=probe.modules)
        (pid,) = probe.wait_runs("held")
        frozen.run(frozen.connection.publish(probes[0].reply, b'{"error": {"code": "denied"}}'))
        frozen.run(frozen.connection.flush())
        probe.release()
        assert waiting.result() == pid


def test_the_clients_tell_a_dead_server_from_a_slow_one(network, node, probe):
    doomed = network.pool(modules=probe.modules)
    network.client()
    network.pool(listener={"endpoint": node.endpoint("slow")})
    probe.raise_flag("held")

    def both(threads, endpoint, *call):
        def from_python():
            with mwpool.Client(endpoint) as client:
                return client.call(*call)

        command = threads.submit(run_cli, "call", *call, "--connect", endpoint, timeout=60)
        return threads.submit(from_python), command

    wait_until(lambda: not run_cli("methods", "--connect", node.endpoint("slow")).returncode)
    with ThreadPoolExecutor(4) as threads:
        slow = both(threads, node.endpoint("slow"), "test.sleep", 11)
        lost = both(threads, node.endpoint(), "probe.run", "held", "hold")
        probe.wait_runs("held", 2)
        watch = Stopwatch()
        # The bridge first: in its last moment it could still answer `worker_lost`.
        os.kill(*doomed.worker_pids("mwpool.nats"), signal.SIGKILL)
        doomed.kill()
        assert refusal(lost[0].result) == ("disconnected", True)
        assert lost[1].result().returncode == 1 and "silent" in lost[1].result().stderr
        watch.assert_within(10)
        assert slow[0].result() is True and slow[1].result().stdout == "true\n"


def test_a_client_that_was_suspended_does_not_take_its_server_for_dead(network, node, probe):
    network.pool(modules=probe.modules)
    network.client()
    probe.raise_flag("held")
    call = ["probe.run", "held", "hold"]
    script = "import mwpool, sys; print(mwpool.Client(sys.argv[1]).call(*sys.argv[2:]))"
    heard = {"stdout": subprocess.PIPE, "env": {"PYTHONPATH": os.pathsep.join(sys.path)}}
    with (
        background([MWPOOL, "call", *call, "--connect", node.endpoint()], **heard) as command,
        background([sys.executable, "-c", script, node.endpoint(), *call], **heard) as python,
    ):
        workers = probe.wait_runs("held", 2)
        suspended = [command.pid, *proc.children(command.pid), python.pid]
        for pid in suspended:
            os.kill(pid, signal.SIGSTOP)
        try:
            holds_for(10.5, lambda: all(map(proc.alive, suspended)))
        finally:
            for pid in suspended:
                os.kill(pid, signal.SIGCONT)
        probe.release()
        results = [caller.communicate(timeout=PATIENCE)[0] for caller in (command, python)]
    assert sorted(map(int, results)) == sorted(workers)


def test_a_call_that_the_python_client_gives_up_is_cancelled(network, node, probe):
    async def give_up():
        async with mwpool.AsyncClient(node.endpoint()) as client:
            task = asyncio.ensure_future(client.call("probe.run", "long", "await_cancel"))
            await asyncio.to_thread(probe.wait_runs, "long")
            task.cancel()
            await asyncio.to_thread(probe.wait_runs, "told")

    network.pool(modules=probe.modules)
    network.client().listen(">")  # so that NATS does not speak for the client
    asyncio.run(give_up())


def test_the_calls_of_a_client_that_has_gone_are_cancelled(network, node, probe):
    network.pool(modules=probe.modules, workers=3)
    plain = network.client()
    call = ["probe.run", "long", "await_cancel"]
    script = "import mwpool, sys; mwpool.Client(sys.argv[1]).call(*sys.argv[2:])"
    path = {"PYTHONPATH": os.pathsep.join(sys.path)}
    probe.raise_flag("held")
    kept = plain.send("probe.run", "held", "hold")
    with (
        background([MWPOOL, "call", *call, "--connect", node.endpoint()]) as command,
        background([sys.executable, "-c", script, node.endpoint(), *call], env=path) as python,
    ):
        workers = probe.wait_runs("long", 2)
        command.kill()
        python.kill()
        assert sorted(probe.wait_runs("told", 2)) == sorted(workers)
    probe.release()
    assert "result" in kept.result()


def test_a_user_who_may_not_cancel_loses_no_other_call(network, probe):
    async def give_up():
        login = {"user": "caller", "password": "p"}
        async with mwpool.AsyncClient(node.endpoint(), nats_options=login) as client:
            kept = asyncio.ensure_future(client.call("test.sleep", 2))
            dropped = asyncio.ensure_future(client.call("probe.run", "held", "hold"))
            await asyncio.to_thread(probe.wait_runs, "held")
            dropped.cancel()
            return await kept

    rights = {"publish": "app.>", "subscribe": "_INBOX.>"}
    users = [{"user": "caller", "permissions": rights}, {"user": "all"}]
    users = json.dumps({"users": [each | {"password": "p"} for each in users]})
    node = network.node(f"authorization {users}\nno_auth_user: all")
    network.pool(modules=probe.modules, workers=2)
    network.client()
    probe.raise_flag("held")
    assert asyncio.run(give_up()) is True
    probe.release()


@each_caller
def test_a_call_from_another_account_gets_its_one_reply(network, folder, call):
    node = network.node("""
        accounts {
            A {users: [{user: caller, password: p}]
               imports: [{service: {account: B, subject: "app.>"}}]}
            B {users: [{user: bridge, password: p}], exports: [{service: "app.>"}]}
        }
        no_auth_user: caller
    """)
    (folder / "password").write_text("p")
    network.pool({"user": "bridge", "password_file": "password"})
    network.client()
    assert call(node.endpoint(), "test.sleep", 1.5) is True


def test_the_command_and_the_python_handle_work_on_shared_jobs(network, node):
    def job(*args):
        done = run_cli("job", *args, "--connect", node.endpoint())
        assert done.returncode == 0, done.stderr
        return done.stdout

    network.pool()
    network.client()
    submit = ("job", "submit", "test.echo", "7", "--id", "seven", "--connect", node.endpoint())
    wait_until(lambda: run_cli(*submit).stdout == "seven\n", "the streams to be made")
    assert json.loads(job("wait", "seven")) == 7
    assert "seven" in job("list", "--state", "done")
    with mwpool.Client(node.endpoint()) as client:
        assert client.submit("test.echo", 8).result(timeout=30) == 8
