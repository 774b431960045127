"""How `mwpool run` orders, times, fails and stops the built-in actors."""

import json
import os
import re
import signal
import threading
from urllib.parse import quote, urlencode

import pytest
from harness import PATIENCE, SANITIZED, Stopwatch, proc, wait_until
from harness.origin import Origin
from harness.plans import act, get, macro, nap, note, notes, sync, together
from harness.python import serve_python

SOFT = nap(600, timeout=0.01)
BUG = nap("a while")
NO_DRY = {"SKIP_DRY": "T"}


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


def call(method, *params, **keys):
    return act("pool.Call", {"method": method, "params": params}, **keys)


def test_a_dry_failure_blocks_the_real_pass_and_all_are_listed(plans, origin):
    plan = [get(f"{origin.url}/ok"), BUG, sync(nap(1, timeout="{T}"), contexts=[{"T": "never"}])]
    log = plans.run(plan, "--level", "error", status=2).stderr
    assert "2 failures in the dry pass:" in log
    assert "plan.json, act 2 [Sleep a whiles] unexpected: sleep is" in log
    assert "plan.json, act 3.1 (context 1) [Sleep 1s] unexpected: timeout must" in log
    assert not origin.seen


def test_the_dry_pass_neither_sends_nor_sleeps(plans, origin):
    plans.run([get(f"{origin.url}/ok"), nap(600)], "--dry", env=NO_DRY)
    assert not origin.seen


def test_warn_on_failure_hides_only_what_is_recoverable(plans, origin):
    hard = get(f"{origin.url}/status/401")
    for acts, group, forgiven in [
        ([SOFT], sync, True),
        ([BUG], sync, False),
        ([hard], sync, False),
        ([BUG, SOFT], together, True),
        ([SOFT, sync(nap(0.05), hard), SOFT], together, False),
    ]:
        plan = [group(*acts, warn_on_failure="yes"), note("after")]
        done = plans.run(plan, env=NO_DRY, status=0 if forgiven else 2)
        assert notes(done) == ["after"] * forgiven
        assert ("under warn_on_failure:" in done.stderr) == forgiven
    plans.run(SOFT | {"warn_on_failure": "False"}, status=2)


def test_a_timeout_does_not_hide_a_worse_failure(plans, origin):
    hard = get(f"{origin.url}/status/401")
    log = plans.run(together(hard, nap(600), timeout=1.5, warn_on_failure=True), status=2).stderr
    assert "2 failures:" in log


def test_a_failure_stops_a_sequence_but_no_sibling(plans):
    late = sync(nap(0.05), note("running"))
    plan = together(late, sync(BUG, note("never")), note("waiting"), concurrency=2)
    assert notes(plans.run(plan, env=NO_DRY, status=2)) == ["waiting", "running"]


def test_concurrency_is_exact_and_a_timeout_leaves_out_the_wait(plans):
    job = sync(note("+{N}"), nap(0.1), note("-"), timeout=1)
    plan = together(job, contexts=[{"N": n} for n in range(24)], concurrency=2)
    said = notes(plans.run(plan))
    assert [line for line in said if line != "-"] == [f"+{n}" for n in range(24)]
    assert max(end - 2 * said[:end].count("-") for end in range(len(said))) == 2


def test_calls_go_out_together(plans, origin):
    origin.barrier = threading.Barrier(150)
    plans.run(together(get(f"{origin.url}/meet"), contexts=[{}] * 150))
    assert len(origin.seen) == 150


def test_a_groups_timeout_closes_its_socket_and_starts_nothing_more(plans, origin):
    stuck = sync(get(f"{origin.url}/hang"), get(f"{origin.url}/ok/never"))
    plan = [together(stuck, timeout=1, warn_on_failure=True), get(f"{origin.url}/ok"), nap(600)]
    with plans.start(plan) as run:
        wait_until(lambda: "GET /ok" in origin.requests)
        closed = origin.left.wait(PATIENCE)
        run.terminate()
        run.wait(PATIENCE)
    assert closed
    assert origin.requests == ["GET /hang", "GET /ok"]


def test_nothing_starts_past_a_deadline_whose_timer_has_yet_to_fire(plans):
    late = sync(sync(note("late")), timeout=1e-9, warn_on_failure=True)
    done = plans.run([late, note("after")])
    assert notes(done) == ["after"]
    assert "timed out" in done.stderr


def test_the_default_timeout_is_for_leaves_without_one(plans):
    plan = [sync(nap(0.2, timeout="0"), nap(0.2, timeout="")), note("here"), nap(600)]
    done = plans.run(plan, env={"DEFAULT_TIMEOUT": "0.1"}, status=2)
    assert notes(done) == ["here"]
    assert "act 3 [Sleep 600s] recoverable: timed out after 100ms" in done.stderr


def test_bodies_and_credentials_are_sent_as_kingpin_sends_them(plans, origin):
    form = {"b": "x y&é~", "a": [1.5, "it's", None, {"k": True}]}
    url = f"{origin.url}/ok"
    plan = [
        act("misc.GenericHTTP", {"url": url, "data": form, "username": "u", "password": "p"}),
        act("misc.GenericHTTP", {"url": url, "data": {}, "data-json": form, "password": "p"}),
        get(url.replace("//", "//u:hush@")),
    ]
    assert "hush" not in plans.run(plan).stderr
    first, second, _ = origin.seen
    assert (first.body.decode(), first.headers["Authorization"]) == (urlencode(form), "Basic dTpw")
    assert (json.loads(second.body), second.headers["Authorization"]) == (form, None)
    assert second.headers["Content-Type"] == "application/json"


def test_http_failures_have_their_classes(plans, origin, serve):
    refused = f"http://127.0.0.1:{serve.port()}/"
    urls = [f"{origin.url}/status/200", f"{origin.url}/raw/", refused, "file:///plan.json"]
    log = plans.run(together(*map(get, urls)), status=2).stderr
    classes = dict(re.findall(r"act (\d) \S+ (\w+):", log))
    assert classes == {"1": "unrecoverable"} | dict.fromkeys("234", "unexpected")


def test_a_status_outside_2xx_is_a_recoverable_failure(plans, origin):
    paths = ["status/300", "status/404", "status/500", "redirect/302/" * 11 + "ok"]
    acts = [get(f"{origin.url}/{path}") for path in paths]
    acts.append(act("misc.GenericHTTP", {"url": f"{origin.url}/redirect/307/ok", "data": {"a": 1}}))
    forgiven = [each | {"warn_on_failure": True} for each in acts]
    log = plans.run([*forgiven, acts[2], get(f"{origin.url}/ok")], status=2).stderr
    assert re.findall(r"recoverable: HTTP (\d+)", log) == ["300", "404", "500", "302", "307", "500"]
    assert "HTTP 307, a redirect that is not followed" in log
    assert "GET /ok" not in origin.requests
    assert "HTTP 300" in plans.fault(macro(f"{origin.url}/redirect/300/ok"))


def test_a_body_is_json_if_pythons_parser_takes_it(plans, origin):
    good = ["[NaN, -Infinity, 1e999, true]", r'{"\u0000": "\ud83d \\u \" e"}', '\ufeff"é"\n']
    good += ['{ "a" : [ ] , "a" : { } }', "-0.5E+1", "[" * 900 + "]" * 900]
    bad = ["[nan]", "[NaNa]", "-NaN", r'"\ud8"', r'"\x"', '"\\', '"\t"', "{}\0", "", "{} {}"]
    bad += ["[1e]", "01", "1.", ".5", "-", "[1,]", "[1}", "{1: 2}", '{"a"}', "[" * 3000]
    replies = [quote(f"HTTP/1.0 200 OK\r\n\r\n{body}", safe="") for body in good + bad]
    urls = [f"{origin.url}/raw/{reply}".replace("%", "{P}") for reply in replies]
    log = plans.run(together(*map(get, urls), contexts=[{"P": "%"}]), status=2).stderr
    refused = sorted(map(int, re.findall(r"act (\d+) .* is not JSON", log)))
    assert refused == list(range(len(good) + 1, len(urls) + 1))


@pytest.mark.skipif(SANITIZED, reason="ASan's own memory would be measured")
def test_checking_a_large_body_builds_nothing_from_it(plans, origin):
    with plans.start([get(f"{origin.url}/maps/2000000"), get(f"{origin.url}/hang")]) as run:
        wait_until(lambda: "GET /hang" in origin.requests)
        peak = proc.memory(run.pid, "VmHWM")
        run.terminate()
        run.wait(PATIENCE)
    assert peak < 100 << 20


def test_a_macro_is_downloaded_within_its_timeout(plans, origin):
    reply = quote("HTTP/1.0 200 OK\r\n\r\n" + json.dumps(note("far %WHO%")) + "\n#.yaml", safe="")
    done = plans.cli("-s", f"{origin.url}/raw/{reply}", env={"WHO": "away"})
    assert notes(done) == ["far away"]
    assert "HTTP 404" in plans.fault(macro(f"{origin.url}/status/404"))
    assert "more than 200ms" in plans.fault(macro(f"{origin.url}/hang", timeout=0.2))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_stops_everything_and_leaves_nothing(plans, origin, number):
    stuck = get(f"{origin.url}/hang", warn_on_failure=True)
    with plans.start([together(stuck, nap(600)), get(f"{origin.url}/ok")]) as run:
        wait_until(lambda: origin.seen)
        pids = proc.descendants(run.pid)
        watch = Stopwatch()
        run.send_signal(number)
        log = run.communicate(timeout=PATIENCE)[1]
    watch.assert_within(1)
    assert (run.returncode, origin.requests) == (128 + number, ["GET /hang"])
    assert f"stopped by {number.name}" in log
    assert pids
    assert not any(map(proc.alive, pids))
    assert not plans.leftovers()


def test_under_nohup_a_hang_up_stops_nothing(plans, origin):
    origin.barrier = threading.Barrier(2)
    plan = [get(f"{origin.url}/meet"), get(f"{origin.url}/ok")]
    with plans.start(plan, prefix=["nohup"]) as run:
        wait_until(lambda: origin.seen)
        run.send_signal(signal.SIGHUP)
        origin.barrier.wait(PATIENCE)
        run.communicate(timeout=PATIENCE)
    assert (run.returncode, origin.requests) == (0, ["GET /meet", "GET /ok"])


def test_a_signal_is_heard_while_nobody_reads_the_log(plans):
    with plans.start(sync(note("x" * 1000), contexts=[{}] * 1000)) as run:
        run.stderr.read(1)
        run.terminate()
        assert run.wait(PATIENCE) == 128 + signal.SIGTERM


def test_a_killed_commands_pool_ends_and_the_next_run_removes_its_folder(plans, origin):
    with plans.start(get(f"{origin.url}/hang")) as run:
        wait_until(lambda: origin.seen)
        pids = proc.descendants(run.pid)
        run.kill()
    wait_until(lambda: not any(map(proc.alive, pids)))
    assert plans.leftovers()
    plans.run(get(f"{origin.url}/ok"))
    assert not plans.leftovers()


def test_a_run_removes_no_folder_but_those_of_killed_ones(plans, origin):
    stranger = plans.folder / "mwpool-run.backup"
    stranger.mkdir()
    with plans.start(get(f"{origin.url}/hang")) as first:
        wait_until(lambda: origin.seen)
        before = set(plans.leftovers())
        with plans.start(get(f"{origin.url}/ok")) as second:
            second.communicate(timeout=PATIENCE)
        after = set(plans.leftovers())
        first.terminate()
        first.wait(PATIENCE)
    assert (second.returncode, len(before), after) == (0, 2, before)


def test_the_private_pool_waits_for_a_command_that_is_suspended(plans, origin):
    """By its settings, since the default takes a minute to show."""
    with plans.start(get(f"{origin.url}/hang")) as run:
        wait_until(lambda: origin.seen)
        settings = (plans.leftovers()[0] / "pool.yaml").read_text()
        run.terminate()
        run.communicate(timeout=PATIENCE)
    assert "send_timeout: 365d" in settings.splitlines()


def test_the_death_of_the_private_pool_fails_the_actor(plans, origin):
    with plans.start(get(f"{origin.url}/hang")) as run:
        wait_until(lambda: origin.seen)
        os.kill(proc.children(run.pid)[0], signal.SIGKILL)
        log = run.communicate(timeout=PATIENCE)[1]
    assert (run.returncode, len(origin.seen)) == (2, 1)
    assert "unexpected" in log


def test_a_long_sequence_does_not_deepen_the_stack(plans):
    plans.run(sync(nap(0), contexts=[{}] * 50_000))


def test_a_note_cannot_steer_the_terminal_or_forge_a_line(plans):
    log = plans.run(note("\033[2J\n00:00:00 error   forged"), env=NO_DRY).stderr
    assert "\033" not in log
    assert not re.search(r"(?m)^00:00:00 error", log)


def test_pool_call_runs_a_handler_once_and_not_when_dry(plans, serve, probe):
    pool = serve(modules=probe.modules)
    plan = [
        call("probe.run", "job", "ok"),
        call("test.echo", {"$bytes": "AAE="}),
        call("pool.status"),
    ]
    plans.run(plan, "--connect", pool.control, "--dry")
    assert not probe.runs("job")
    log = plans.run(plan, "--connect", pool.control, "--debug").stderr
    assert len(probe.runs("job")) == 1
    assert 'test.echo returned {"$bytes": "AAE="}' in log
    log = plans.run([*plan, call("test.eco")], "--connect", pool.control, status=2).stderr
    assert 'offers no method "test.eco"' in log
    assert len(probe.runs("job")) == 1


def test_pool_call_failures_have_their_classes(plans, serve):
    pool = serve(modules=["test", "fault"], exec={"refuse": "false"})
    calls = [call("refuse", ""), call("test.sleep", 600, timeout=0.5), call("test.echo")]
    plan = together(*calls, call("fault.exit"), concurrency=1)
    log = plans.run(plan, "--connect", pool.control, env=NO_DRY, status=2).stderr
    classes = re.findall(r"act \d \[.*?\] (\w+):", log)
    assert classes == ["recoverable", "recoverable", "unrecoverable", "unexpected"]
    assert "a server may still be working" in log
    assert "(the handler did not run)" in log
    wait_until(lambda: not any(worker["in_flight"] for worker in pool.workers()))


def test_a_result_that_cannot_be_sent_is_not_forgiven(plans, serve):
    pool = serve_python(serve, "def make():\n    return object()\n")
    plan = call("tasks.make", warn_on_failure=True)
    log = plans.run(plan, "--connect", pool.control, status=2).stderr
    assert re.search(r"unrecoverable: .*the handler ran, and only its result is lost", log)


def test_a_call_that_loses_its_server_is_not_forgiven(plans, serve):
    pool = serve(modules=["test"])
    plan = call("test.sleep", 600, warn_on_failure=True)
    with plans.start(plan, "--connect", pool.control, env=NO_DRY) as run:
        wait_until(lambda: any(worker["in_flight"] for worker in pool.workers()))
        pool.router_may_restart = True
        os.kill(pool.router_pid(), signal.SIGKILL)
        log = run.communicate(timeout=PATIENCE)[1]
    assert run.returncode == 2
    assert re.search(r"unexpected: .*may have done some or all of its work", log)


def test_pool_call_without_a_server_fails_the_dry_pass(plans, folder):
    log = plans.run(call("test.ping"), "--state-dir", folder, status=2).stderr
    assert "in the dry pass" in log
    assert "control.sock" in log
