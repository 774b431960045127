"""An echo task for Celery's worker and, run as a program, a client that prints its rate."""

import collections
import os
import time

import celery

IN_FLIGHT = 64
SECONDS = 2
PAYLOAD = "x" * 64

app = celery.Celery("celery_echo", broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


def _echo(value: str) -> str:
    return value


echo = app.task(name="echo")(_echo)


def measure() -> float:
    assert echo.delay(PAYLOAD).get(timeout=60) == PAYLOAD
    pending = collections.deque(echo.delay(PAYLOAD) for _ in range(IN_FLIGHT))
    answered = 0
    began = time.monotonic()
    while pending:
        assert pending.popleft().get(timeout=60) == PAYLOAD
        answered += 1
        if time.monotonic() < began + SECONDS:
            pending.append(echo.delay(PAYLOAD))
    return answered / (time.monotonic() - began)


if __name__ == "__main__":
    print(measure())
