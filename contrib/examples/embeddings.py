"""Sentence embeddings with onnxruntime: calls that come together run as one batch. The first start
downloads the model, 90 MB, from Hugging Face.

    pip install huggingface_hub numpy onnxruntime 'tokenizers>=1'
    mwpool serve --python embeddings.py --set boot_timeout=10m --listen http://127.0.0.1:7413
    curl --json '["A cat sleeps."]' http://127.0.0.1:7413/call/embeddings.embed
    curl -N -H 'Accept: application/x-ndjson' http://127.0.0.1:7413/call/embeddings.score \
        --json '{"query": "pets", "passages": ["A cat sleeps.", "Prices rose."]}'
"""

from __future__ import annotations

import os
from collections.abc import Iterator

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or onnxruntime reports to its makers

import mwpool
import numpy as np
import onnxruntime
import tokenizers
from huggingface_hub import hf_hub_download

MODEL = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # once that is cached, no boot asks the hub
MAX_CHARACTERS = 10_000

app = mwpool.App()

# There is a worker for each CPU, so one thread is enough. These libraries would start one a CPU.
tokenizers.set_max_threads(1)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1

weights = hf_hub_download(MODEL, "onnx/model.onnx", revision=REVISION)
session = onnxruntime.InferenceSession(weights, options)
tokenizer = tokenizers.Tokenizer.from_pretrained(MODEL, revision=REVISION).compile()


def tokenize(text: object) -> list[int]:
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        message = f"a text must be a string of at most {MAX_CHARACTERS} characters"
        raise mwpool.HandlerError("BadText", message, status=422)
    return list(tokenizer.encode(text, padding=None).ids)


def run_model(rows: list[list[int]]) -> list[np.ndarray]:
    """For each row, the mean of its tokens' vectors, scaled to length 1."""
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)] = row
        mask[index, : len(row)] = 1
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    (states,) = session.run(None, inputs)
    sums = [state[: len(row)].sum(axis=0) for state, row in zip(states, rows)]
    return [vector / np.linalg.norm(vector) for vector in sums]


@app.method(batch=32, idempotent=True)
def embed(texts: list[str]) -> list[np.ndarray]:
    """384 numbers that stand for the meaning of a text's first 128 tokens."""
    rows, results = {}, {}
    for index, text in enumerate(texts):
        try:
            rows[index] = tokenize(text)
        except mwpool.HandlerError as error:
            results[index] = error  # fails that caller alone

    # Padding costs as much as text does, so a short text does not run beside a far longer one.
    while rows:
        limit = 2 * min(map(len, rows.values()))
        group = [index for index, row in rows.items() if len(row) <= limit]
        results.update(zip(group, run_model([rows.pop(index) for index in group])))
    return [results[index] for index in range(len(texts))]


@app.method(idempotent=True)
def score(query: str, passages: list[str]) -> Iterator[float]:
    """How near each passage is to the query, from -1 to 1, as soon as that is known."""
    (wanted,) = run_model([tokenize(query)])
    for passage in passages:
        (vector,) = run_model([tokenize(passage)])
        yield float(vector @ wanted)
