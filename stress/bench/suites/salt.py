"""A Salt 3008 master on the pool beside a stock one, each with 5 workers and 3 minions."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import statistics
import time
from functools import partial

import zmq
from rig import BUILD, ROUNDS, Pool, Rig, heading, medians, show, show_all, wait_until
from salt_site import PING, Site, install_package

PROGRAMS = {"stock": "salt-master", "mwpool": "mwpool-salt-master"}
MINIONS = ("m1", "m2", "m3")
WORKERS = 5
CLIENTS = 16
PING_SECONDS = 1.5
JOBS = 10
UNANSWERED_SECONDS = 0.5
# Holds a worker for as long as the file that is the password exists.
GATE = """
import os, time

def auth(username, password):
    open(password, "w").close()
    while os.path.exists(password):
        time.sleep(0.05)
    return False
"""


def ping_rate(site: Site) -> float:
    with contextlib.ExitStack() as stack:
        callers = [stack.enter_context(site.connect()) for _ in range(CLIENTS)]
        by_socket = {caller.socket: caller for caller in callers}
        poller = zmq.Poller()
        for caller in callers:
            poller.register(caller.socket, zmq.POLLIN)
            caller.send(PING)
            assert caller.receive() == PING
        for caller in callers:
            caller.send(PING)
        began, count = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < PING_SECONDS:
            for sock, _ in poller.poll(100):
                assert by_socket[sock].receive() == PING
                by_socket[sock].send(PING)
                count += 1
        for caller in callers:
            assert caller.receive() == PING
    return count / elapsed


def return_rate(site: Site) -> float:
    """From the first publish of test.ping until every minion's returns are in the job cache."""
    cache = site.folder / "master/var/cache/salt/master"
    user = site.settings["user"]
    job = {"cmd": "publish", "tgt": "*", "tgt_type": "glob", "fun": "test.ping", "arg": []}
    sender = {"user": user, "key": (cache / f".{user}_key").read_text(), "ret": "", "jid": ""}

    def stored() -> int:
        return len(list(cache.glob("jobs/*/*/*/return.p")))

    returns = JOBS * len(MINIONS)
    goal = stored() + returns
    began = time.monotonic()
    with site.connect() as caller:
        for _ in range(JOBS):
            caller.send({**job, **sender})
            assert caller.receive()["load"]["jid"]
    site.wait_until(lambda: stored() >= goal, "the returns")
    return returns / (time.monotonic() - began)


def unanswered_beside_a_wedge(site: Site) -> int:
    gate = site.folder / "gate"
    with site.connect() as caller:
        caller.send({"cmd": "mk_token", "eauth": "gate", "username": "u", "password": str(gate)})
        site.wait_until(gate.exists, "a worker to block")
        unanswered = sum(not site.answers_ping(UNANSWERED_SECONDS) for _ in range(100))
        gate.unlink()
    return unanswered


def stock_workers(site: Site) -> set[int]:
    """They count from their fork, before they have loaded anything."""
    return {pid for pid, title in site.processes().items() if re.search(r"MWorker\b", title)}


def ready_workers(site: Site) -> set[int]:
    workers = Pool(site.state_dir).status_of("salt")["workers"]
    return {worker["pid"] for worker in workers if worker["state"] in ("idle", "busy")}


def replacement_ms(site: Site, name: str) -> float:
    workers = partial(stock_workers if name == "stock" else ready_workers, site)
    time.sleep(1.5)  # a death within a second of a boot would count towards a crash loop
    before = workers()
    assert len(before) == WORKERS, before
    began = time.monotonic()
    os.kill(min(before), signal.SIGKILL)
    wait_until(lambda: workers() - before, "a new worker")
    return (time.monotonic() - began) * 1000


def start_sites(rig: Rig) -> dict[str, Site]:
    venv = rig.virtual_environment("salt-3008")
    install_package(rig.folder)
    sites = {}
    for name, program in PROGRAMS.items():
        settings = {"auto_accept": True, "external_auth": {"gate": {"u": []}}, "loop_interval": 60}
        site = Site(venv, rig.folder, BUILD / "mwpool", worker_threads=WORKERS, **settings)
        sites[name] = rig.enter_context(site)
        site.write("master/extensions/auth/gate.py", GATE)
        site.start_master(program)
    for site in sites.values():
        site.wait_for_master()
        for minion in MINIONS:
            site.start_minion(minion)
    for site in sites.values():
        site.wait_for_minions(*MINIONS)
    return sites


def run() -> None:
    heading(f"A Salt 3008 master with {WORKERS} workers")
    rounds = min(ROUNDS, 3)
    with Rig() as rig:
        sites = start_sites(rig)

        pings = medians({name: partial(ping_rate, site) for name, site in sites.items()}, rounds)
        show_all({f"clear ping, {CLIENTS} clients: {name}": pings[name] for name in pings}, "/s")
        show("mwpool / stock", pings["mwpool"] / pings["stock"], "x", least=3)

        rates = medians({name: partial(return_rate, site) for name, site in sites.items()}, rounds)
        show_all({f"job returns, 3 minions: {name}": rates[name] for name in rates}, "/s")

        for name, site in sites.items():
            unanswered = unanswered_beside_a_wedge(site)
            most = 0 if name == "mwpool" else None
            show(f"unanswered of 100 pings beside a wedge: {name}", unanswered, "", most=most)

        took_ms = statistics.median(replacement_ms(sites["mwpool"], "mwpool") for _ in range(5))
        show(
            "a killed worker is forked again, once: stock",
            replacement_ms(sites["stock"], "stock"),
            "ms",
        )
        show("a killed worker is ready again, median of 5: mwpool", took_ms, "ms", most=100)
