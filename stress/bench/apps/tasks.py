"""The handlers of the Python benchmarks. BENCH_PRELOAD_MB asks for that much in objects, and
BENCH_IMPORT_SECONDS for an import that computes for so long."""

import os
import time
from collections.abc import Iterator

while time.process_time() < float(os.environ.get("BENCH_IMPORT_SECONDS", "0")):
    pass

BYTES_PER_ROW = 400
ROWS = [
    {"id": number, "name": f"{number:0120}"}
    for number in range(int(os.environ.get("BENCH_PRELOAD_MB", "0")) * 1_000_000 // BYTES_PER_ROW)
]


def echo(value: object) -> object:
    return value


async def echo_async(value: object) -> object:
    return value


def items(count: int) -> Iterator[bytes]:
    for number in range(count):
        yield number.to_bytes(64, "little")


def pid() -> int:
    return os.getpid()
