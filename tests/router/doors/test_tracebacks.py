"""Paths and source lines reach HTTP and NATS callers only if their listener has `tracebacks`."""

import json
import os
import signal

import pytest
from harness import wait_until
from harness.nats import reload_with
from harness.python import serve_python, write_code

CODE = """
    import ctypes, mwpool

    def fail():
        secret_line = {}
        return secret_line["tea"]

    def outer():
        mwpool.call("tasks.fail")

    def crash():
        ctypes.string_at(0)
"""
BROKEN = "secret_line = 0\n1 / secret_line\n"
SETTINGS = {"workers": 2, "jobs": {"events": ["mwpool/reload", "mwpool/incident"]}}


def shows_code(value):
    return any(sign in str(value) for sign in ("tasks.py", "secret_line", "Traceback"))


class OverHttp:
    def __init__(self, serve, gateway, **listener):
        def start(**settings):
            return serve_python(serve, CODE, **SETTINGS | settings)

        self.http = gateway({"allow": ["*", "pool.reload"]} | listener, start)
        self.pool = self.http.pool
        self.stream = self.http.events("?tag=mwpool/[ri]*")

    def ask(self, method, *args):
        return json.loads(self.http.call(method, *args).body)

    def event(self):
        return self.stream.next()[1]["data"]

    def show_tracebacks(self):
        (listener,) = json.loads(self.pool.config_path.read_text())["listen"]
        self.pool.reload(listen=[listener | {"tracebacks": True}])


class OverNats:
    def __init__(self, serve, network):
        def start(**settings):
            return network.pool(mirrored, {"allow": ["*", "pool.reload"]}, **settings)

        start.folder, mirrored = serve.folder, {"events": ["mwpool/reload", "mwpool/incident"]}
        network.node(jetstream=True)
        self.pool = serve_python(start, CODE, **SETTINGS)
        self.client = network.client(served=False)
        wait_until(lambda: self.client.try_call("pool.methods"), "the bridge to join")
        self.messages = self.client.listen("app-events.>")

    def ask(self, method, *args):
        return self.client.send(method, *args).result()

    def event(self):
        wait_until(lambda: self.messages, "an event")
        return json.loads(self.messages.pop(0).data)["data"]

    def show_tracebacks(self):
        assert reload_with(self.pool, listener={"tracebacks": True}).returncode == 0


def event_with(door, key, value):
    """A reload that fails has an incident too, which may come before or after its own event."""
    return next(event for event in iter(door.event, None) if event.get(key) == value)


def job_errors(door, name):
    door.ask("job.submit", "tasks.fail", [], {"id": name})
    return [door.ask(f"job.{verb}", name)["result"]["error"] for verb in ("wait", "get", "cancel")]


def what_callers_see(door, folder, name):
    """Each of these holds code if tracebacks are shown."""
    seen = [door.ask("tasks.fail")["error"], door.ask("tasks.outer")["error"]]
    assert (seen[0]["type"], seen[1]["data"]["type"]) == ("KeyError", "KeyError")
    seen += job_errors(door, name)
    assert seen[-1]["type"] == "KeyError"
    assert door.ask("tasks.crash")["error"]["code"] == "crashed"
    seen.append(event_with(door, "method", "tasks.crash"))
    write_code(folder, BROKEN)
    seen += [door.ask("pool.reload")["error"]["message"], event_with(door, "ok", False)["reason"]]
    assert all("ZeroDivisionError" in reason for reason in seen[-2:])
    write_code(folder, CODE)
    return seen


def assert_hidden_until_asked_for(door, folder):
    assert [each for each in what_callers_see(door, folder, "a") if shows_code(each)] == []
    assert shows_code(door.pool.connect().error("tasks.fail")["traceback"])
    door.show_tracebacks()
    assert [each for each in what_callers_see(door, folder, "b") if not shows_code(each)] == []
    assert shows_code(door.ask("job.get", "a")["result"]["error"])  # the record has kept it


def test_http_callers_get_no_traceback_until_a_reload_asks_for_them(serve, gateway, folder):
    assert_hidden_until_asked_for(OverHttp(serve, gateway), folder)


def test_nats_callers_get_no_traceback_until_a_reload_asks_for_them(serve, network, folder):
    assert_hidden_until_asked_for(OverNats(serve, network), folder)


def test_kept_events_have_no_traceback_over_http(serve, gateway, folder):
    door = OverHttp(serve, gateway)
    door.ask("tasks.crash")
    door.event()
    write_code(folder, BROKEN)
    door.ask("pool.reload")
    through = {"through": door.pool.call("event.mark", "test")}
    hidden = door.ask("event.history", through)["result"]["events"]
    shown = door.pool.call("event.history", through)["events"]
    assert len(hidden) == len(shown) and not shows_code(hidden)
    assert len({each["tag"] for each in shown if shows_code(each)}) == 2


def test_a_pool_that_cannot_boot_shows_http_no_code(serve, gateway, folder):
    source = "import os\nsecret_line = not os.path.exists('broken')\n1 / secret_line\ndef f(): pass"
    http = gateway(start=lambda **settings: serve_python(serve, source, spares=0, **settings))
    (folder / "broken").touch()
    os.kill(*http.pool.worker_pids(), signal.SIGKILL)
    wait_until(lambda: http.pool.pool()["fault"], "a failed boot")
    wait_until(lambda: http.call("tasks.f").error["code"] == "unavailable", "a crash loop")
    refusals = [http.call("tasks.f").error, http.get("/readyz").error]
    assert "ZeroDivisionError" in refusals[0]["message"] and not shows_code(refusals)


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_the_setting_is_refused_where_it_would_do_nothing(serve, kind):
    pool = serve(listen=[{"endpoint": serve.endpoint(kind), "tracebacks": False}], wait=False)
    assert pool.wait_exit() != 0
    assert "tracebacks applies only to HTTP and NATS" in pool.log
