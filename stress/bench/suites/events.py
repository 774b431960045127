"""Event fan-out, beside nats-server, and with a subscriber that never reads."""

from rig import Rig, heading, load, medians, show, show_all


def fan_out(protocol: str, port: int, **settings: object) -> float:
    return load("fanout", protocol, port, connections=9, **settings)["rate"]


def run() -> None:
    heading("64-byte events from 1 publisher to 8 subscribers: deliveries")
    with Rig() as rig:
        pool = rig.pool("--workers", 4)
        nats_port = rig.nats(responders=0)

        def with_stalled_subscriber() -> float:
            with pool.connect() as stalled:
                stalled.call("event.subscribe", "news")
                return fan_out("stream", pool.stream_port)

        rate = medians(
            {
                "mwpool": lambda: fan_out("stream", pool.stream_port),
                "mwpool, with a ninth that is stalled": with_stalled_subscriber,
                "nats-server": lambda: fan_out("nats", nats_port),
            }
        )
    show_all(rate, "/s")
    show("against nats-server", rate["mwpool"] / rate["nats-server"], "x", 1)
    slowdown = 1 - rate["mwpool, with a ninth that is stalled"] / rate["mwpool"]
    show("cost of the stalled subscriber", 100 * slowdown, "%", most=10)
