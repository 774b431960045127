"""`mwpool job submit --id`, when the id already names a job."""

from harness import run_cli
from harness.jobs import hold, release, serve_tasks


def test_a_submit_says_what_its_id_already_names(jobs, folder):
    def submit(state, *words):
        done = jobs.cli("submit", "--id", state, *words)
        assert done.stdout == f"{state}\n"
        return done.returncode, done.stderr

    pool = serve_tasks(jobs)
    client = jobs.connect()
    client.call("job.list")
    calls = {
        "done": ["echo", 1],
        "failed": ["flaky", 9],
        "cancelled": ["echo", 1, "--delay", "1h"],
        "queued": ["echo", 1, "--delay", "1h"],
    }
    for state, words in calls.items():
        assert submit(state, *words) == (0, "")
    client.call("job.cancel", "cancelled")
    client.call("job.wait", "done")
    client.call("job.wait", "failed")
    hold(client, folder, "once", "running")
    for state, words in (calls | {"running": ["once", "running"]}).items():
        status, said = submit(state, *words)
        never_runs = state in ("failed", "cancelled")
        assert status == never_runs
        assert f"job {state} already exists" in said and said.count(state) == 2
        assert ("mwpool job retry" in said) == never_runs
    pool.wait_log('"cancelled" was submitted again', "stays cancelled")
    assert len(pool.log_lines("was submitted again")) == 2
    release(folder, "running")


def test_a_submit_says_so_if_it_may_not_look(serve):
    endpoint = serve.endpoint()
    serve(listen=[{"endpoint": endpoint, "allow": ["job.submit", "test.ping"]}])
    done = run_cli("job", "submit", "--connect", endpoint, "--id", "blind", "test.ping")
    assert (done.returncode, done.stdout) == (0, "blind\n")
    assert "cannot tell whether job blind existed" in done.stderr and "job.get" in done.stderr
