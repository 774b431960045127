"""schemathesis makes requests from the gateway's own description, and holds the replies to it."""

import subprocess

import pytest
from harness import ROOT
from harness.python import virtual_environment

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "negative_data_rejection",
    "unsupported_method",
]

# HTTP lets a client send headers that no description names; and a deadline of 1 ms may well pass.
# QUERY is left out of the methods, since llhttp before 9.2 does not know it, which makes it a 501.
SETTINGS = """
[generation]
allow-extra-parameters = false

[phases.coverage]
unexpected-methods = ["GET", "PUT", "POST", "DELETE", "OPTIONS", "PATCH", "TRACE"]

[checks.not_a_server_error]
expected-statuses = ["2xx", "4xx", 504]
"""


@pytest.mark.timeout(900)  # the first run installs it
def test_the_gateway_does_what_its_description_says(folder, gateway):
    program = virtual_environment("schemathesis") / "bin/schemathesis"
    (folder / "token").write_text("tester\n")
    (folder / "schemathesis.toml").write_text(SETTINGS)
    http = gateway({"auth": "token", "token_file": "token"})
    http.headers = {"Authorization": "Bearer tester"}
    assert (
        http.get("/openapi.json").body == (ROOT / "src/services/gateway/openapi.json").read_bytes()
    )
    command = [
        *(program, "run", f"{http.url}/openapi.json", "--header", "Authorization: Bearer tester"),
        *("--checks", ",".join(CHECKS), "--phases", "examples,coverage,fuzzing"),
        *("--max-examples", "10", "--generation-deterministic", "--no-color"),
        *("--suppress-health-check", "all", "--request-timeout", "20"),
        *("--exclude-path", "/events"),  # its reply has no end
    ]
    subprocess.run(command, cwd=folder, env={"NO_PROXY": "*"}, check=True, timeout=300)
    assert http.metrics()['mwpool_requests_total{pool="default",method="test.echo",code="ok"}'] > 0
    assert not http.pool.incidents()
