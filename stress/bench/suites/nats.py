"""The NATS bridge, beside bare libnats responders; and three pools against one."""

import subprocess

from rig import (
    BUILD,
    MODULE,
    PATIENCE,
    Rig,
    echo_rate,
    heading,
    medians,
    show,
    show_all,
    wait_until,
)

WORK_US = 10_000


def bridged(rig: Rig, pools: int, *flags: object) -> int:
    """The port of a NATS server with so many pools of four workers behind it."""
    port = rig.nats(responders=0)
    endpoint = f"nats://127.0.0.1:{port}/app"
    for _ in range(pools):
        rig.pool("--workers", 4, "--listen", endpoint, *flags)
    command = [str(BUILD / "mwpool"), "methods", "--connect", endpoint]
    wait_until(
        lambda: subprocess.run(command, capture_output=True, timeout=PATIENCE).returncode == 0,
        "a bridge to join",
    )
    return port


def run() -> None:
    with Rig() as rig:
        ports = {"bridge": bridged(rig, 1), "libnats": rig.nats(subject="app.test.echo")}
        for in_flight in (64, 1):
            heading(f"64-byte echo through NATS, 4 workers or responders, {in_flight} in flight")
            call = {"method": "app.test.echo", "in_flight": in_flight}
            rate = medians({k: echo_rate("nats-bytes", port, **call) for k, port in ports.items()})
            show_all(rate, "/s")
            target = 0.7 if in_flight > 1 else None
            show("bridge against bare responders", rate["bridge"] / rate["libnats"], "x", target)

    with Rig() as rig:
        ports = {"one pool": bridged(rig, 1, *MODULE), "three pools": bridged(rig, 3, *MODULE)}
        heading("Calls that block for 10 ms, through NATS, 4 workers a pool, 96 in flight")
        call = {"method": "app.bench.work", "in_flight": 96, "work_us": WORK_US}
        rate = medians({k: echo_rate("nats-bytes", port, **call) for k, port in ports.items()})
        show_all(rate, "/s")
        show("three pools against one", rate["three pools"] / rate["one pool"], "x", 2.7)
