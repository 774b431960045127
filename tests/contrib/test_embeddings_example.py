"""contrib/examples/embeddings.py, with the real model from Hugging Face."""

import json
import subprocess

import numpy as np
import pytest
from harness import ROOT
from harness.gateway import Reply
from harness.python import virtual_environment
from harness.server import background
from harness.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("embeddings"), pytest.mark.timeout(900)]

LONG = "Prices rose again in the markets of the north. " * 30  # more than the model reads
TEXTS = ["A cat sleeps.", "The kitten is having a nap.", LONG, "", "Ça va, 世界?"]
TEXTS += [f"Train {number} is {'very ' * number}late." for number in range(25)]

# None of the example's code: one text at a time, so with no padding.
IN_ONE_PROCESS = """
import json, os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import numpy, onnxruntime, tokenizers
from huggingface_hub import hf_hub_download

def fetch(name):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", name)

session = onnxruntime.InferenceSession(fetch("onnx/model.onnx"))
tokenizer = tokenizers.Tokenizer.from_file(fetch("tokenizer.json")).compile()
for text in json.load(sys.stdin):
    ids = numpy.array([tokenizer.encode(text, padding=None).ids])
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    print(json.dumps((mean / numpy.linalg.norm(mean)).tolist()))
"""


@pytest.fixture(scope="module")
def python():
    return str(virtual_environment("embeddings") / "bin/python")


@pytest.fixture(scope="module")
def expected(python):
    command = [python, "-c", IN_ONE_PROCESS]
    output = subprocess.check_output(command, input=json.dumps(TEXTS), text=True, timeout=600)
    return np.array([json.loads(line) for line in output.splitlines()])


@pytest.fixture
def service(gateway, python, expected):
    """By way of `expected`, the model has been downloaded."""
    example = str(ROOT / "contrib/examples/embeddings.py")
    return gateway(python=example, interpreter=python, workers=1, spares=0)


def embed_status(pool):
    methods = (
        method for each in pool.call("pool.status", True)["pools"] for method in each["methods"]
    )
    return next(method for method in methods if method["name"] == "embeddings.embed")


def test_batched_embeddings_equal_those_of_one_process(service, expected):
    pool = service.pool
    with service.start("embeddings.score", "", [LONG] * 500):  # the calls gather behind this one
        pool.wait_busy("embeddings.score")
        calls = [service.start("embeddings.embed", text) for text in [7, *TEXTS, "x" * 10_001]]
        wait_until(lambda: embed_status(pool)["queued"] == len(calls), "all the calls to wait")
    no_text, *replies, too_long = map(Reply.read, calls)

    vectors = np.array([reply.result for reply in replies])
    assert vectors.shape == (len(TEXTS), 384)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    assert vectors[0] @ vectors[1] > 0.5 > vectors[0] @ vectors[2]
    assert no_text.refusal == (400, "bad_request")
    assert (too_long.status, too_long.error["type"]) == (422, "BadText")

    batches = embed_status(pool)["batches"]
    assert (batches["count"], batches["sum"]) == (1, 32)


def test_curl_reads_the_scores_as_they_are_computed(service, expected, folder):
    # Seconds of work, whose items together would not fill one buffer of 4K.
    chosen = [1] + [2] * 99
    body = folder / "body.json"
    body.write_text(json.dumps({"query": TEXTS[0], "passages": [TEXTS[index] for index in chosen]}))
    command = ["curl", "-sSN", "--noproxy", "*", "--max-time", "300", "--json", f"@{body}"]
    command += ["-H", "Accept: application/x-ndjson", f"{service.url}/call/embeddings.score"]
    with background(command, stdout=subprocess.PIPE, bufsize=0) as curl:
        lines = []
        for _ in range(3):
            lines.append(curl.stdout.readline())
            assert [each["method"] for each in service.pool.workers()] == ["embeddings.score"]
        *items, answer = map(json.loads, lines + curl.stdout.readlines())
        assert curl.wait(60) == 0
    assert answer == {"result": None}
    scores = [each["item"] for each in items]
    np.testing.assert_allclose(scores, expected[chosen] @ expected[0], atol=1e-5)
