"""A listener's `allow` puts the jobs of every other method out of its callers' reach."""

import json

import pytest
from harness import Answer, Client
from harness.jobs import finish, hold, pages, release, runs, serve_tasks

OPEN, SECRET = "again", "once"
ALLOW = [OPEN, "job.*"]
LATER = {"delay_ms": 10**6}


class HttpClient(Client):
    def __init__(self, http):
        super().__init__()
        self._http = http

    def ask(self, method, *args, params=None):
        reply = json.loads(self._http.post(f"/call/{method}", params or args).body)
        return Answer(None, reply.get("error"), reply.get("result"))


def make_jobs(owner):
    """Returns the secret ones, which lie between two open ones."""
    finish(owner, OPEN, "old", id="old")
    finish(owner, SECRET, "password", id="a")
    for name in "bc":
        owner.call("job.submit", SECRET, [name], {"id": name} | LATER)
    owner.call("job.cancel", "c")
    owner.call("job.submit", OPEN, ["new"], {"id": "new"} | LATER)
    return [owner.call("job.get", name) for name in "abc"]


def assert_out_of_reach(guest, secrets):
    for method in (SECRET, "no.such"):
        assert guest.error("job.submit", method, ["x"])["code"] == "denied"
    assert guest.error("job.submit", params={"method": SECRET})["code"] == "denied"

    assert sum(pages(guest), []) == sum(pages(guest, limit=1), []) == ["new", "old"]
    assert sum(pages(guest, method=SECRET) + pages(guest, state="cancelled"), []) == []

    absent = guest.error("job.get", "z")
    assert absent["code"] == "not_found"
    for name in secrets:
        for verb in ("get", "wait", "cancel", "retry"):
            error = guest.error(f"job.{verb}", name)
            assert error["code"] == "not_found"
            assert error["message"] == absent["message"].replace('"z"', f'"{name}"')
        assert guest.error("job.submit", SECRET, [name], {"id": name})["code"] == "denied"
        taken = guest.error("job.submit", OPEN, [name], {"id": name})
        assert (taken["code"], SECRET in taken["message"]) == ("bad_request", False)

    assert guest.call("job.cancel", "new")["state"] == "cancelled"
    guest.call("job.retry", "new")
    assert guest.call("job.wait", "new")["result"] == "new"
    assert finish(guest, OPEN, "own")["result"] == "own"


def test_jobs_that_another_server_took_are_out_of_reach(jobs, folder):
    pool = serve_tasks(jobs)
    secrets = make_jobs(jobs.connect())
    assert pool.stop() == 0
    pool = serve_tasks(jobs, allow=ALLOW)
    assert_out_of_reach(jobs.connect(), "abc")
    assert pool.stop() == 0
    serve_tasks(jobs)
    owner = jobs.connect()
    assert [owner.call("job.get", name) for name in "abc"] == secrets
    assert runs(folder, "b") == runs(folder, "c") == []


@pytest.mark.parametrize("door", ["unix", "zmq+ipc", "http"])
def test_jobs_that_came_through_another_listener_are_out_of_reach(serve, gateway, folder, door):
    def start(**settings):
        return serve_tasks(serve, workers=2, **settings)

    if door == "http":
        http = gateway({"allow": ALLOW}, start)
        owner, guest = http.pool.connect(), HttpClient(http)
    else:
        endpoint = serve.endpoint(door)
        pool = start(listen=[{"endpoint": endpoint, "allow": ALLOW}])
        owner, guest = pool.connect(), pool.connect(endpoint)
    secrets = make_jobs(owner)
    hold(owner, folder, SECRET, "d")
    counts = {"queued": 1, "running": 0, "done": 1, "failed": 0, "cancelled": 0}
    assert guest.call("job.counts") == counts
    assert sum(owner.call("job.counts").values()) == 6
    assert_out_of_reach(guest, "abcd")
    release(folder, "d")
    assert owner.call("job.wait", "d")["result"] == "d"
    assert [owner.call("job.get", name) for name in "abc"] == secrets


def test_a_list_goes_on_past_more_secret_jobs_than_a_page_looks_at(serve):
    endpoint = serve.endpoint()
    pool = serve(listen=[{"endpoint": endpoint, "allow": ["test.ping", "job.*"]}])
    owner = pool.connect()
    finish(owner, "test.ping", id="open")
    owner.gather([owner.send("job.submit", "test.echo", [1], LATER) for _ in range(2100)])
    assert pages(pool.connect(endpoint)) == [[], ["open"]]
    listed = json.loads(pool.cli("job", "list", "--json", "--connect", endpoint).stdout)
    assert [job["id"] for job in listed] == ["open"]


def test_the_job_routes_of_http_keep_to_allow(serve, gateway):
    http = gateway({"allow": ALLOW}, lambda **settings: serve_tasks(serve, **settings))
    secrets = make_jobs(http.pool)
    assert [job["id"] for job in http.get("/jobs").result["jobs"]] == ["new", "old"]
    for verb, path in [("GET", "a"), ("GET", "a/wait"), ("POST", "b/cancel"), ("POST", "c/retry")]:
        assert http.request(verb, f"/jobs/{path}").refusal == (404, "not_found")
    assert [http.pool.call("job.get", name) for name in "abc"] == secrets
