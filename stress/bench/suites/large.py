"""Messages too large for a ring, beside zmq_proxy."""

from rig import Rig, echo_rate, heading, medians, show, show_all

SIZE = 1 << 20


def run() -> None:
    heading("1 MiB echo, 4 workers, 4 in flight")
    with Rig() as rig:
        pool = rig.pool("--workers", 4)
        contenders = {
            "mwpool, ZeroMQ": ("zeromq", pool.zeromq_port),
            "mwpool, stream": ("stream", pool.stream_port),
            "zmq_proxy": ("zeromq", rig.zmq_proxy(SIZE)),
        }
        rate = medians({k: echo_rate(*v, size=SIZE, in_flight=4) for k, v in contenders.items()})
    show_all(rate, "/s")
    show("ZeroMQ against zmq_proxy", rate["mwpool, ZeroMQ"] / rate["zmq_proxy"], "x", 1)
