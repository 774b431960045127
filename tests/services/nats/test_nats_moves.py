"""A NATS node that is about to stop, or has gone."""

import json
import signal
import subprocess
import urllib.request

from harness import MWPOOL, background, holds_for, wait_until
from harness.nats import PlainClient
from harness.nats_callers import python_client

LAME_DUCK = 'lame_duck_duration: "30s"\nlame_duck_grace_period: "3s"'


def retire(node, meanwhile):
    """Puts it in lame duck mode, and does this again and again until it has stopped."""

    def has_stopped():
        meanwhile()
        return node.process.poll() is not None

    node.signal(signal.SIGUSR2)
    wait_until(has_stopped, "the node to stop")


def test_the_bridge_moves_first_and_no_call_is_refused_lost_or_run_twice(network, probe):
    nodes = network.cluster(3, LAME_DUCK, jetstream=False)
    pool = network.pool({"servers": []}, {"allow": ["test.*", "probe.*"]}, modules=probe.modules)
    clients = [PlainClient([node]) for node in nodes[1:]]
    for client in clients:
        network.callback(client.close)
        wait_until(lambda client=client: client.try_call("test.ping"))
    answered = []

    def call():
        calls = [each.send("probe.run", "counted", "answer") for each in clients * 10]
        answered.extend(each.result()["result"] for each in calls)

    retire(nodes[0], call)
    call()
    assert len(probe.runs("counted")) == len(answered)
    assert len(pool.log_lines("connected to NATS")) == 2 and not pool.complaints()


def test_our_clients_move_first_with_their_calls_and_subscriptions(network, probe, folder):
    first, _, last = network.cluster(3, LAME_DUCK, jetstream=False)
    settings = {"modules": probe.modules, "workers": 4}
    pool = network.pool(
        {"servers": [], "events": "user/*"}, {"endpoint": last.endpoint()}, **settings
    )
    local, connect = pool.connect(), ("--connect", first.endpoint())
    output, fired = folder / "events", []
    probe.raise_flag("held")

    def printed():
        return [json.loads(line) for line in output.read_text().split("\n")[:-1]]

    def work():
        fired.append(len(fired))
        local.call("event.fire", "user/counted", fired[-1])
        client.call("probe.run", "counted", "answer")

    def is_heard():
        local.call("event.fire", "user/first", None)
        return printed()

    with (
        output.open("w") as out,
        background([MWPOOL, "events", "user/*", "--json", *connect], stdout=out),
        python_client(first.endpoint()) as client,
        client.subscribe("user/counted") as events,
    ):
        wait_until(is_heard)
        call = [MWPOOL, "call", "probe.run", "held", "hold", *connect]
        with background(call, stdout=subprocess.PIPE) as command:
            (pid,) = probe.wait_runs("held")
            retire(first, work)
            work()
            probe.release()
            assert int(command.communicate(timeout=20)[0]) == pid
        assert len(probe.runs("counted")) == len(fired)
        assert sorted(events.next(timeout=20).data for _ in fired) == fired
        wait_until(lambda: printed()[-1]["data"] == fired[-1])
        assert sorted(e["data"] for e in printed() if e["tag"] == "user/counted") == fired


def test_a_bridge_that_has_nowhere_to_go_serves_until_its_node_stops(network):
    node = network.node(LAME_DUCK, alone=True)
    pool = network.pool()
    client = network.client()
    node.signal(signal.SIGUSR2)
    pool.wait_log("cannot connect")
    holds_for(0.5, lambda: client.call("test.ping") and not pool.call("pool.health")["troubles"])


def test_health_and_the_metrics_name_a_bridge_that_is_cut_off_and_the_server_is_ready(
    network, serve
):
    def get(path):
        with urllib.request.urlopen(f"{web}{path}", timeout=20) as reply:
            return reply.read().decode()

    def is_named(gauge):
        trouble = pool.call("pool.health")["troubles"].get("mwpool.nats", "")
        assert get("/readyz")
        line = f'mwpool_service_trouble{{pool="mwpool.nats"}} {gauge}\n'
        return (node.endpoint() in trouble) == gauge and line in get("/metrics")

    node = network.node(start=False)
    web = f"http://127.0.0.1:{serve.port()}"
    pool = serve(listen=[node.endpoint(), {"endpoint": web, "allow": ["pool.*"]}])
    wait_until(lambda: is_named(1))
    node.start()
    wait_until(lambda: is_named(0))
    node.stop()
    wait_until(lambda: is_named(1))
