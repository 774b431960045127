"""A handler chooses the status of its error."""

import json
from http import HTTPStatus
from http.client import HTTPResponse

from harness.gateway import python_gateway

TASKS = """
import mwpool

def refuse(status):
    raise mwpool.HandlerError("refused", "no", status=status)
"""


def test_every_status_has_a_reason_and_the_headers_that_it_demands(gateway, folder):
    http = python_gateway(gateway, folder, TASKS)
    sock, reasons, extras = http.connect(), {}, {}
    for status in range(400, 600):
        sock.sendall(http.encode("POST", "/call/tasks.refuse", b"[%d]" % status))
        with HTTPResponse(sock) as response:
            response.begin()
            error = json.loads(response.read())["error"]
        assert (response.status, error["status"], error["code"]) == (status, status, "handler")
        reasons[status] = response.reason
        usual = ("Date", "Content-Type", "Content-Length")
        if more := {name: value for name, value in response.getheaders() if name not in usual}:
            extras[status] = more
    renamed = {413, 414, 416, 422}  # by RFC 9110, which Python follows from 3.13 on
    for known in HTTPStatus:
        assert known < 400 or known in renamed or reasons[known] == known.phrase
    assert (reasons[422], reasons[460]) == ("Unprocessable Content", "Client Error")
    assert reasons[599] == "Server Error"
    assert extras == {
        401: {"WWW-Authenticate": "Bearer"},
        405: {"Allow": "POST"},
        407: {"Proxy-Authenticate": "Bearer"},
    }
    assert http.metrics()['mwpool_http_responses_total{status="599"}'] == 1
