"""The embedding example's function outside mwpool: in mosec, in LitServe, and with no server.

embedding_peers.py mosec|litserve WORKERS BATCH WAIT_MS PORT
embedding_peers.py alone WORKERS BATCH MILLISECONDS < TEXTS    prints the texts a second
embedding_peers.py vectors < TEXTS                             prints each, computed by itself
"""

from __future__ import annotations

import itertools
import json
import multiprocessing
import sys
import time
from typing import Any

import litserve
import mosec
import orjson
from embeddings import embed
from fastapi import Response

ROUTE = "/call/embeddings.embed"
TIMEOUT = 60


def reply(vector: object) -> bytes:
    return bytes(orjson.dumps({"result": vector}, option=orjson.OPT_SERIALIZE_NUMPY))


class MosecWorker(mosec.Worker):  # type: ignore[misc]
    def deserialize(self, data: bytes) -> Any:
        return orjson.loads(data)[0]

    def forward(self, texts: list[str]) -> Any:
        return embed(texts)

    def serialize(self, data: object) -> bytes:
        return reply(data)


class LitServeApi(litserve.LitAPI):  # type: ignore[misc]
    def decode_request(self, request):  # type: ignore[no-untyped-def] # FastAPI would act on a type
        return request[0]

    def predict(self, texts: list[str]) -> Any:
        return embed(texts)

    def encode_response(self, output):  # type: ignore[no-untyped-def]
        """Given a list, FastAPI would walk it in Python."""
        return Response(reply(output), media_type="application/json")


def serve_mosec(workers: int, batch: int, wait_ms: int, port: int) -> None:
    sys.argv[1:] = ["--address=127.0.0.1", f"--port={port}", "--log-level=warning"]
    sys.argv.append(f"--timeout={1000 * TIMEOUT}")
    server = mosec.Server()
    # It takes a wait of 0 to mean its default, 10 ms.
    server.append_worker(MosecWorker, workers, batch, max(wait_ms, 1), route=ROUTE)
    server.run()


def serve_litserve(workers: int, batch: int, wait_ms: int, port: int) -> None:
    api = LitServeApi(max_batch_size=batch, batch_timeout=wait_ms / 1000, api_path=ROUTE)
    server = litserve.LitServer(
        api, "cpu", workers_per_device=workers, timeout=TIMEOUT, fast_queue=True
    )
    server.run("127.0.0.1", port, log_level="warning", generate_client_file=False, access_log=False)


def rate_of_one(texts: list[str], batch: int, milliseconds: int) -> float:
    supply = itertools.cycle(texts)
    embed(list(itertools.islice(supply, batch)))
    began, count = time.monotonic(), 0
    while time.monotonic() < began + milliseconds / 1000:
        count += len(embed(list(itertools.islice(supply, batch))))
    return count / (time.monotonic() - began)


def run_alone(workers: int, batch: int, milliseconds: int) -> None:
    task = (json.load(sys.stdin), batch, milliseconds)
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        print(sum(pool.starmap(rate_of_one, [task] * workers, chunksize=1)))


def print_vectors() -> None:
    print(json.dumps([embed([text])[0].tolist() for text in json.load(sys.stdin)]))


MODES: dict[str, Any] = {
    "mosec": serve_mosec,
    "litserve": serve_litserve,
    "alone": run_alone,
    "vectors": print_vectors,
}

if __name__ == "__main__":
    MODES[sys.argv[1]](*map(int, sys.argv[2:]))
