"""No name, id or error can forge a line of output or of the log, or steer a terminal."""

import json
import re

from harness import wait_until
from harness.python import serve_python

ODD = "a\nFORGED\r\x1b[2J\x7f\x9b\u061c\u200f\u2028\u202e\u2066z"
ESCAPED = r"a\nFORGED\r\x1b[2J\x7f\u009b\u061c\u200f\u2028\u202e\u2066z"
RAW = re.compile("[\r\x1b\x7f\x9b\u061c\u200f\u2028\u202e\u2066]|^ *FORGED", re.MULTILINE)

SOURCE = f"""
    import asyncio, logging, os, mwpool
    app = mwpool.App()
    ODD = {ODD!r}

    @app.method("fail" + ODD)
    def fail():
        logging.warning(ODD)
        raise type(ODD, (Exception,), {{}})(ODD)

    @app.method("crash" + ODD)
    def crash():
        mwpool.describe(label=ODD)
        os.abort()

    @app.method("rest" + ODD)
    async def rest():
        asyncio.current_task().set_name(ODD)
        open("resting", "w").close()
        await asyncio.sleep(600)
"""


def shown(pool, *args, **keywords):
    """Both of a command's outputs, checked. As bytes, since text mode would hide a CR."""
    done = pool.cli(*args, text=False, **keywords)
    text = (done.stdout + done.stderr).decode()
    assert not RAW.search(text), text
    return text


def test_errors_and_tables_escape_what_callers_and_code_have_named(serve, folder):
    pool = serve_python(serve, SOURCE, quarantine_after=1, access_log=True)
    assert shown(pool, "call", ODD).endswith(f'no method named "{ESCAPED}"\n')
    headline, *traceback = shown(pool, "call", "fail" + ODD).splitlines()
    assert headline == f"mwpool: handler: {ESCAPED}: {ESCAPED}"
    assert traceback[0] == "  | Traceback (most recent call last):"
    assert all(line.startswith("  | ") for line in traceback)
    assert ESCAPED in shown(pool, "call", "crash" + ODD) + shown(pool, "quarantine")
    assert ODD in json.loads(shown(pool, "map", ODD, input=b"1"))["error"]["message"]
    (incident,) = pool.wait_incidents()
    for command in (["methods"], ["status"], ["incidents"], ["incidents", incident["id"]]):
        assert ESCAPED in shown(pool, *command)
        assert "FORGED" in shown(pool, *command, "--json")

    pool.connect().send("rest" + ODD)
    wait_until((folder / "resting").exists)
    (worker,) = pool.worker_pids()
    assert shown(pool, "stack", worker).count(r"a\nFORGED") == 2
    log = pool.log_path.read_bytes().decode()
    assert ESCAPED in log and not RAW.search(log)


def test_a_commands_own_output_keeps_its_lines_behind_a_margin(serve):
    pool = serve(exec={"fail": """sh -c 'printf "$1" >&2; exit 1' sh"""})
    lines = shown(pool, "call", "fail", ODD).splitlines()
    assert lines == ["mwpool: handler: exit: sh exited with status 1: a", "  | " + ESCAPED[3:]]


def test_a_jobs_id_is_escaped_for_people_and_exact_for_scripts(serve):
    pool = serve(jobs={"events": ["a*"]})
    submit = ["job", "submit", "--id", ODD, "--delay", "1h", "test.ping"]
    assert pool.cli(*submit, text=False).stdout == ODD.encode() + b"\n"
    assert ESCAPED in shown(pool, "job", "list")
    assert ESCAPED in shown(pool, *submit, "--json")
    assert ESCAPED in shown(pool, *submit, "1")
    assert ESCAPED in shown(pool, "job", "wait", ODD, "--timeout", "1s")
    assert ESCAPED in shown(pool, "job", "get", ODD + "?")
    for verb in ("get", "cancel", "retry"):
        assert json.loads(shown(pool, "job", verb, ODD))["id"] == ODD
    pool.call("event.fire", ODD, ODD)
    assert shown(pool, "events", "--since", "1h", "--count", "1").startswith(ESCAPED)
