"""An echo task for Celery's worker and, run as a program, a client that prints its rate:
celery_echo.py IN_FLIGHT SECONDS."""

import collections
import os
import sys
import time

import celery

PAYLOAD = "x" * 64

app = celery.Celery("celery_echo", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
# As for an idempotent job: the broker keeps it until it has run.
app.conf.task_acks_late = os.environ["BENCH_DURABLE"] == "True"


def _echo(value: str) -> str:
    return value


echo = app.task(name="echo")(_echo)


def rate(in_flight: int, seconds: float) -> float:
    assert echo.delay(PAYLOAD).get(timeout=60) == PAYLOAD
    began, answered = time.monotonic(), 0
    pending = collections.deque(echo.delay(PAYLOAD) for _ in range(in_flight))
    while pending:
        assert pending.popleft().get(timeout=60, interval=0.001) == PAYLOAD
        answered += 1
        if time.monotonic() < began + seconds:
            pending.append(echo.delay(PAYLOAD))
    return answered / (time.monotonic() - began)


if __name__ == "__main__":
    print(rate(int(sys.argv[1]), float(sys.argv[2])))
