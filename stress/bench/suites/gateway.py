"""A Python echo of JSON through HTTP, beside uWSGI and Granian, under one wrk command."""

import os
from functools import partial

from rig import Rig, free_port, heading, medians, post, show, show_all, wait_for_port

WORKERS = 4
TEXT = "x" * 64

# The peers' applications do what the gateway does for ours: it reads and writes the JSON.
CODE = """
import json

def echo(x):
    return x

def _application(environ, start_response):
    params = json.loads(environ["wsgi.input"].read())
    body = json.dumps({"result": echo(*params)}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    start_response("200 OK", headers)
    return [body]

async def _rsgi(scope, protocol):
    body = json.dumps({"result": echo(*json.loads(await protocol()))}).encode()
    protocol.response_bytes(200, [("content-type", "application/json")], body)
"""
SCRIPT = f"""
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '["{TEXT}"]'
"""

# Its ways to serve HTTP by itself. --http11-socket is left out: it gives a worker to one
# connection for as long as that lasts, and the other connections get nothing.
UWSGI_MODES = {
    "uWSGI, --http-socket": ["--http-socket"],
    "uWSGI, --http with keep-alive": ["--plugin=http", "--http-keepalive=60", "--http"],
}

# Each has no more workers than there are cores, HTTP/1 alone, and one Python thread, since the work
# never waits. RSGI is Granian's own interface.
GRANIAN_MODES = {
    "Granian, WSGI": ["--interface=wsgi", "--blocking-threads=1", "tasks:_application"],
    "Granian, RSGI with uvloop": ["--interface=rsgi", "--loop=uvloop", "tasks:_rsgi"],
}


def url(port: int) -> str:
    return f"http://127.0.0.1:{port}/call/tasks.echo"


def check_echo(port: int) -> None:
    if post(url(port), [TEXT]) != {"result": TEXT}:
        raise RuntimeError(f"port {port} does not echo")


def wrk(rig: Rig, port: int) -> float:
    return rig.wrk_rate(url(port), "-s", str(rig.folder / "post.lua"))


def start_mwpool(rig: Rig) -> int:
    """Writes the code and wrk's script, and returns the HTTP port."""
    code = rig.folder / "tasks.py"
    code.write_text(CODE)
    (rig.folder / "post.lua").write_text(SCRIPT)
    port = free_port()
    rig.pool(
        *("--workers", WORKERS, "--python", code, "--set", "interpreter=/usr/bin/python3"),
        *("--listen", f"http://127.0.0.1:{port}"),
    )
    return port


def start_granian(rig: Rig, flags: list[str]) -> int:
    workers = min(WORKERS, len(os.sched_getaffinity(0)))
    return rig.granian(*flags, workers=workers, folder=rig.folder)


def run() -> None:
    with Rig() as rig:
        ports = {"mwpool": start_mwpool(rig)}
        code = ("--wsgi-file", rig.folder / "tasks.py", "--callable", "_application")
        ports |= {name: rig.uwsgi(*code, *flags) for name, flags in UWSGI_MODES.items()}
        ports |= {name: start_granian(rig, flags) for name, flags in GRANIAN_MODES.items()}
        for port in ports.values():
            wait_for_port(port)
            check_echo(port)

        heading(f"64-byte Python echo over HTTP, {WORKERS} workers, wrk -t1 -c64")
        rates = medians({name: partial(wrk, rig, port) for name, port in ports.items()})
        show_all(rates, "/s")
        for peer, modes, target in (("uWSGI", UWSGI_MODES, 1.5), ("Granian", GRANIAN_MODES, 1.0)):
            best = max(rates[name] for name in modes)
            show(f"against the faster {peer}", rates["mwpool"] / best, "x", target)
