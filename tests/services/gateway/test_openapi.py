"""/openapi.json describes what its listener serves, and real tools hold the gateway to it."""

import subprocess

import pytest
from harness.gateway import bearer
from harness.python import virtual_environment

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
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

[checks.positive_data_acceptance]
expected-statuses = ["2xx", 504]
"""


def run_schemathesis(http, folder, checks, *options):
    program = virtual_environment("schemathesis") / "bin/schemathesis"
    (folder / "schemathesis.toml").write_text(SETTINGS)
    command = [
        *(program, "run", f"{http.url}/openapi.json", "--header", "Authorization: Bearer tester"),
        *("--checks", ",".join(checks), "--generation-deterministic", "--no-color"),
        *("--suppress-health-check", "all", "--request-timeout", "20", *options),
    ]
    subprocess.run(command, cwd=folder, env={"NO_PROXY": "*"}, check=True, timeout=600)


@pytest.mark.timeout(900)  # the first run installs it
def test_the_gateway_does_what_its_description_says(folder, gateway):
    (folder / "token").write_text("tester\n")
    http = gateway({"auth": "token", "token_file": "token"})
    http.headers = bearer("tester")
    run_schemathesis(
        *(http, folder, [*CHECKS, "negative_data_rejection"]),
        *("--phases", "examples,coverage,fuzzing", "--max-examples", "10"),
        # A stream of events has no end, and the other methods do as they are told.
        *("--exclude-path-regex", r"^/events|^/call/(?!test\.echo$)"),
    )
    assert http.metrics()['mwpool_requests_total{pool="default",method="test.echo",code="ok"}'] > 0
    assert not http.pool.incidents()
