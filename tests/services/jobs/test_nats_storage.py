"""Streams that an operator has made or tuned, and JetStream at the limits of its storage."""

import json

import pytest
from harness import holds_for, wait_until
from harness.jobs import pages
from harness.nats_keys import make_account

BUCKET, QUEUE, INDEX = "KV_app-jobs", "app-jobs", "app-jobs-index"
SUBJECTS = {BUCKET: "$KV.app-jobs.>", QUEUE: "app-jobs.>", INDEX: "app-jobs-index"}
LATER = {"delay_ms": 600_000}


class Operator:
    """Uses JetStream's API, as the `nats` command would."""

    def __init__(self, network, **options):
        self._client = network.client(served=False, **options)
        self.replicas = network.rig.size

    def ask(self, subject, body=None):
        data = json.dumps(body).encode() if body else b""
        reply = json.loads(self._client.request(f"$JS.API.{subject}", data).data)
        assert "error" not in reply, reply
        return reply

    def create(self, stream, **settings):
        usual = {"name": stream, "subjects": [SUBJECTS[stream]], "num_replicas": self.replicas}
        usual |= {"discard": "new", "retention": "workqueue" if stream == QUEUE else "limits"}
        usual |= {"max_msgs_per_subject": 1 if stream == BUCKET else -1}
        self.ask(f"STREAM.CREATE.{stream}", usual | settings)

    def create_bucket(self, **settings):
        jetstream = self._client.connection.jetstream(timeout=20)
        self._client.run(
            jetstream.create_key_value(bucket="app-jobs", replicas=self.replicas, **settings)
        )

    def config(self, stream):
        return self.ask(f"STREAM.INFO.{stream}")["config"]

    def state(self, stream):
        return self.ask(f"STREAM.INFO.{stream}")["state"]

    def update(self, stream, **settings):
        self.ask(f"STREAM.UPDATE.{stream}", self.config(stream) | settings)

    def counts(self):
        return [self.state(stream)["messages"] for stream in SUBJECTS]


@pytest.fixture
def operator(network):
    network.node(jetstream=True)
    return Operator(network)


def trouble(pool):
    return pool.call("pool.health")["troubles"].get("mwpool.nats", "")


def serve_held(network, probe, nats=None, **client_options):
    """A pool whose one worker is on a job until `probe.release`."""
    pool = network.pool(nats, modules=probe.modules, workers=1)
    client = network.client(**client_options)
    probe.raise_flag("held")
    client.call("job.submit", "probe.run", ["held", "hold"], {"id": "held"})
    probe.wait_runs("held")
    return pool, client


def fill(client, method, *params, at_once=4):
    """Submits jobs until some are refused. Returns the ids of the others, and the error."""
    accepted = []
    for _ in range(500):
        sent = [client.send("job.submit", method, params) for _ in range(at_once)]
        replies = [each.result() for each in sent]
        accepted += [reply["result"] for reply in replies if "result" in reply]
        errors = [reply["error"] for reply in replies if "error" in reply]
        assert all((each["code"], each["started"]) == ("unavailable", False) for each in errors)
        if errors:
            return accepted, errors[0]["message"]
    raise AssertionError("no job was refused")


def assert_all_go_on(client, probe, jobs, result):
    """Of a pool from `serve_held`, whose other jobs these are."""
    for job in jobs[:3]:
        assert client.call("job.cancel", job)["state"] == "cancelled"
    client.call("job.retry", jobs[0])
    probe.release()
    for job in [*jobs[3:], jobs[0]]:
        assert client.call("job.wait", job)["result"] == result
    assert sorted(sum(pages(client), [])) == sorted(["held", *jobs])


@pytest.mark.parametrize(
    "stream, limit, size",
    [
        (BUCKET, "max_bytes", 40_000),
        (BUCKET, "max_msgs", 20),
        (QUEUE, "max_bytes", 4_000),
        (QUEUE, "max_msgs", 20),
        (INDEX, "max_bytes", 4_000),
        (INDEX, "max_msgs", 20),
    ],
)
def test_a_full_stream_refuses_only_new_jobs(network, operator, probe, stream, limit, size):
    operator.create(stream, **{limit: size})
    pool, client = serve_held(network, probe)
    jobs, refusal = fill(client, "test.echo", 7)
    assert len(jobs) >= 12 and f"{stream} is near its {limit} of {size}" in refusal
    assert operator.counts() == [1 + len(jobs)] * 3
    wait_until(lambda: stream in trouble(pool), "pool.health to say so")
    assert client.call("job.submit", "test.echo", [7], {"id": jobs[-1]}) == jobs[-1]
    assert_all_go_on(client, probe, jobs, 7)
    assert operator.config(stream)[limit] == size


def test_results_that_outgrow_the_bucket_are_kept_and_its_limit_still_holds_for_new_jobs(
    network, operator, probe
):
    operator.create(BUCKET, max_bytes=40_000, description="Ours. ")
    pool, client = serve_held(network, probe)
    jobs, _ = fill(client, "probe.bytes", 5000)
    probe.release()
    results = [client.call("job.wait", job)["result"] for job in jobs]
    assert all(len(result["$bytes"]) > 5000 for result in results)
    assert operator.config(BUCKET)["description"].startswith("Ours. ")
    pool.wait_log("changed the stream KV_app-jobs", "only for new jobs")
    assert pool.stop() == 0

    pool = network.pool()
    client = network.client()
    assert "max_bytes of 40000" in client.error("job.submit", "test.ping")["message"]
    operator.update(BUCKET, max_bytes=1_000_000)
    assert client.call("job.submit", "test.ping")
    wait_until(lambda: not trouble(pool), "pool.health to say that all is well")


@pytest.mark.parametrize("stream", [BUCKET, QUEUE])
@pytest.mark.parametrize("limit, measure", [("max_bytes", "bytes"), ("max_msgs", "messages")])
def test_a_limit_may_be_set_at_what_a_stream_holds(
    network, operator, probe, stream, limit, measure
):
    _, client = serve_held(network, probe)
    jobs = [client.call("job.submit", "test.echo", [7]) for _ in range(8)]
    operator.update(stream, **{limit: operator.state(stream)[measure]})
    assert fill(client, "test.echo", 7, at_once=1)[0] == []
    wait_until(lambda: operator.counts() == [9] * 3, "nothing to be left of the refused job")
    assert_all_go_on(client, probe, jobs, 7)


def test_jobs_are_taken_again_once_ended_ones_have_been_removed(network, operator):
    operator.create(BUCKET, max_msgs=8)
    pool = network.pool(nats={"job_keep": "1s"})
    client = network.client()
    jobs, _ = fill(client, "test.sleep", 600)
    pool.wait_log("no new shared jobs for now")
    client.call("job.cancel", jobs[0])
    wait_until(lambda: client.try_call("job.submit", "test.ping"))
    for job in jobs[1:]:
        client.call("job.cancel", job)
    pool.wait_log("new shared jobs are taken again")


def test_an_account_at_its_limit_refuses_only_new_jobs(network, probe):
    limit = 60_000 * network.rig.size
    account = f"{{jetstream: {{max_file: {limit}}}, users: [{{user: a, password: a}}]}}"
    network.node(f"accounts {{A: {account}}}\nno_auth_user: a", jetstream=True)
    _, client = serve_held(network, probe)
    large = client.call("job.submit", "probe.bytes", [100_000])
    jobs, refusal = fill(client, "test.echo", 7)
    assert len(jobs) >= 20 and f"account is near its storage limit of {limit}" in refusal
    client.call("job.cancel", large)
    client.call("job.retry", large)
    probe.release()
    assert {client.call("job.wait", job)["result"] for job in jobs} == {7}
    assert client.call("job.wait", large)["error"]["code"] == "too_large"


def test_so_does_an_account_that_has_a_limit_for_each_number_of_replicas(network, probe, folder):
    path, replicas = folder / "app.creds", network.rig.size
    tier = {"disk_storage": 60_000, "streams": -1, "consumer": -1, "max_ack_pending": -1}
    network.node(make_account(path, tiered_limits={f"R{replicas}": tier}), jetstream=True)
    nats = {"credentials_file": path.name, "job_replicas": replicas}
    _, client = serve_held(network, probe, nats, user_credentials=str(path))
    jobs, refusal = fill(client, "test.echo", 7)
    assert len(jobs) >= 5 and "account is near its storage limit" in refusal
    assert_all_go_on(client, probe, jobs, 7)


def test_at_the_limit_of_the_nats_server_jobs_wait_and_none_is_lost(network, probe):
    """No client can see that limit coming."""
    network.node(jetstream="max_file_store: 200000", alone=True)
    operator = Operator(network)
    operator.ask("STREAM.CREATE.other", {"name": "other"})
    pool, client = serve_held(network, probe)
    client.request("other", bytes(190_000))
    jobs, _ = fill(client, "test.echo", "x" * 1000, at_once=1)
    wait_until(lambda: operator.counts() == [1 + len(jobs)] * 3, "nothing to be left of the last")
    client.request("other", bytes(20_000))
    probe.release()
    wait_until(lambda: "no storage left" in trouble(pool), "pool.health to say so")
    operator.ask("STREAM.PURGE.other")
    assert client.call("job.wait", "held")["state"] == "done"
    assert {client.call("job.wait", job)["result"] for job in jobs} == {"x" * 1000}


def test_max_msg_size_counts_as_max_payload_does(network, operator, probe):
    operator.create(BUCKET, max_msg_size=4000)
    network.pool(modules=probe.modules)
    client = network.client()
    job = client.call("job.wait", client.call("job.submit", "probe.bytes", [5000]))
    assert job["error"]["code"] == "too_large" and "max_msg_size" in job["error"]["message"]
    assert client.error("job.submit", "test.echo", ["x" * 5000])["code"] == "too_large"


def test_a_job_that_max_msg_size_has_outgrown_waits_and_holds_up_no_other(network, operator, probe):
    pool, client = serve_held(network, probe, {"job_lease": "2s"})
    large = client.call("job.submit", "test.echo", ["x" * 5000])
    small = client.call("job.submit", "test.ping")
    operator.update(BUCKET, max_msg_size=4000)
    probe.release()
    assert client.call("job.wait", small)["state"] == "done"
    pool.wait_log(f"job {large} waits", "max_msg_size")
    operator.update(BUCKET, max_msg_size=-1)
    assert client.call("job.wait", large)["result"] == "x" * 5000


@pytest.mark.parametrize("history", [1, 5])
def test_ended_jobs_are_removed_from_a_bucket_of_the_key_value_api(network, operator, history):
    operator.create_bucket(history=history)
    assert operator.config(BUCKET)["deny_delete"]
    network.pool(nats={"job_keep": "1s"})
    client = network.client()
    waiting = client.call("job.submit", "test.ping", [], LATER)
    for name in ("a", "a.b", "*"):
        client.call("job.wait", client.call("job.submit", "test.ping", [], {"id": name}))
    wait_until(lambda: operator.counts() == [1] * 3, "the ended jobs to be removed")
    assert pages(client) == [[waiting]]


def test_an_index_that_denies_deletes_is_cut_from_its_start(network, operator):
    operator.create(INDEX, deny_delete=True)
    network.pool(nats={"job_keep": "1s"})
    client = network.client()
    client.call("job.submit", "test.ping")
    waiting = client.call("job.submit", "test.ping", [], LATER)
    client.call("job.submit", "test.ping")
    wait_until(lambda: operator.counts() == [1, 1, 2], "the ended jobs to be removed")
    assert pages(client) == [[waiting]]


@pytest.mark.parametrize(
    "stream, settings",
    [
        (BUCKET, {"max_age": 10**9}),
        (QUEUE, {"max_age": 10**9}),
        (INDEX, {"max_age": 10**9}),
        (QUEUE, {"max_msgs_per_subject": 2}),
        (QUEUE, {"discard": "old"}),
        (BUCKET, {"discard_new_per_subject": True}),
        (BUCKET, {"no_ack": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_a_setting_that_would_lose_jobs_is_changed(network, operator, probe, stream, settings):
    ((key, value),) = settings.items()
    operator.create(stream, description="Ours.", max_consumers=7, **settings)
    pool, client = serve_held(network, probe)
    jobs = [client.call("job.submit", "test.echo", [7]) for _ in range(5)]
    pool.wait_log(f"changed the stream {stream}:", key)
    config = operator.config(stream)
    assert config.get(key) != value
    assert (config["description"], config["max_consumers"]) == ("Ours.", 7)
    if key == "max_age":
        holds_for(1.5, lambda: operator.counts() == [6] * 3)
    assert_all_go_on(client, probe, jobs, 7)


def test_a_max_age_that_is_set_later_is_taken_away_too(network, operator):
    network.pool()
    network.client().call("job.submit", "test.ping", [], LATER)
    operator.update(BUCKET, max_age=3600 * 10**9)
    wait_until(lambda: operator.config(BUCKET)["max_age"] == 0)


@pytest.mark.parametrize("stream", [BUCKET, QUEUE])
def test_no_job_is_put_in_a_stream_that_cannot_be_made_to_keep_it(network, operator, stream):
    operator.create(stream, retention="interest")
    pool = network.pool()
    client = network.client()
    error = client.error("job.submit", "test.ping")
    assert not error["started"] and f'{stream} has the retention "interest"' in error["message"]
    wait_until(lambda: "interest" in trouble(pool), "pool.health to say so")
    operator.ask(f"STREAM.DELETE.{stream}")
    job = wait_until(lambda: client.try_call("job.submit", "test.ping", timeout=15))
    assert client.call("job.wait", job)["state"] == "done"


@pytest.mark.slow
def test_nor_in_one_that_the_servers_may_not_change(network):
    user = {
        "user": "a",
        "password": "a",
        "permissions": {"publish": {"deny": "$JS.API.*.UPDATE.*"}},
    }
    network.node(f"authorization {json.dumps({'users': [user]})}\nno_auth_user: a", jetstream=True)
    Operator(network).create(QUEUE, max_age=3600 * 10**9)
    pool = network.pool()
    pool.wait_log(f"cannot change the stream {QUEUE}", "max_age")
    error = network.client().error("job.submit", "test.ping")
    assert not error["started"] and "would lose jobs" in error["message"]


def test_the_log_says_once_what_the_operators_other_choices_cost(network, operator):
    operator.create(BUCKET, storage="memory")
    operator.create(QUEUE, retention="limits")
    operator.create(INDEX, deny_delete=True, deny_purge=True)
    pool = network.pool()
    client = network.client()
    holds_for(1, lambda: client.call("job.wait", client.call("job.submit", "test.ping"))["result"])
    for words in (f"{BUCKET} is kept in memory", "is no work queue", "deny_delete and deny_purge"):
        assert len(pool.log_lines(words)) == 1
