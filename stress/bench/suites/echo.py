"""Echo through a C handler, beside a lone ROUTER, zmq_proxy with REP workers, and NATS."""

import chart
from rig import BUILD, Rig, echo_rate, heading, medians, show, show_all


def run() -> None:
    with Rig() as rig:
        pool = rig.pool("--workers", 4)
        contenders = {
            "mwpool, ZeroMQ": ("zeromq", pool.zeromq_port),
            "lone ROUTER": ("zeromq", rig.lone("router")),
            "zmq_proxy": ("zeromq", rig.zmq_proxy()),
            "mwpool, stream": ("stream", pool.stream_port),
            "NATS": ("nats", rig.nats()),
        }
        panels: dict[str, dict[str, float]] = {}

        def measure(in_flight: int) -> dict[str, float]:
            heading(f"64-byte echo, 4 workers, {in_flight} in flight")
            rates = medians({k: echo_rate(*v, in_flight=in_flight) for k, v in contenders.items()})
            show_all(rates, "/s")
            panels[f"{in_flight} in flight"] = rates
            return rates

        rate = measure(64)
        show(
            "ZeroMQ against the lone ROUTER", rate["mwpool, ZeroMQ"] / rate["lone ROUTER"], "x", 0.9
        )
        show("ZeroMQ against zmq_proxy", rate["mwpool, ZeroMQ"] / rate["zmq_proxy"], "x")
        show("stream against NATS", rate["mwpool, stream"] / rate["NATS"], "x", 3)
        rate = measure(1)
        show("ZeroMQ against zmq_proxy", rate["mwpool, ZeroMQ"] / rate["zmq_proxy"], "x", 1.5)
        show("stream against NATS", rate["mwpool, stream"] / rate["NATS"], "x", 1.2)
    chart.draw(panels, BUILD / "performance.svg")
