"""The Celery application that the jobs suite measures. Run as a program, it prints a rate."""

import os
import sys
import time
from collections import deque

from celery import Celery

app = Celery("celery_peer", broker=os.environ["BENCH_REDIS"], backend=os.environ["BENCH_REDIS"])
# As for an idempotent job: the broker keeps it until it has run.
app.conf.task_acks_late = True


def identity(value: str) -> str:
    return value


echo = app.task(name="echo")(identity)


def rate(in_flight: int, seconds: float) -> float:
    echo.delay("").get(timeout=60)
    began, count = time.monotonic(), 0
    pending = deque(echo.delay("x" * 64) for _ in range(in_flight))
    while pending:
        pending.popleft().get(timeout=60, interval=0.001)
        count += 1
        if time.monotonic() < began + seconds:
            pending.append(echo.delay("x" * 64))
    return count / (time.monotonic() - began)


if __name__ == "__main__":
    print(rate(int(sys.argv[1]), float(sys.argv[2])))
