"""moto's server behind a relay that can refuse or hold chosen calls, all of it on loopback."""

import contextlib
import http.client
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from harness.python import virtual_environment
from harness.waiting import wait_until

REGION = "us-west-2"
# moto imports each service's code on first use, which is slow on a busy machine.
MOTO_PATIENCE = 150.0


def fake_aws_environment(endpoint):
    """For every process that imports boto3: no key, profile or endpoint of the user's is left."""
    theirs = {name: endpoint for name in os.environ if name.startswith("AWS_ENDPOINT_URL")}
    return theirs | {
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_SESSION_TOKEN": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


class Moto:
    """Runs within its `with` block. `dead_end` is a loopback URL for its own boto3 to point at."""

    def __init__(self, log_path, dead_end):
        command = [virtual_environment("kingpin") / "bin/moto_server", "-H", "127.0.0.1", "-p", "0"]
        with log_path.open("wb") as log:
            env = fake_aws_environment(dead_end)
            self._process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        self._log_path = log_path
        self.port = None

    def __enter__(self):
        def announced():
            log = self._log_path.read_text()
            assert self._process.poll() is None, log
            return re.search(r"Running on http://127.0.0.1:(\d+)\D", log)

        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.port = int(wait_until(announced, "moto to listen", MOTO_PATIENCE)[1])
            undo.pop_all()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def exchange(self, method, path, body, headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=MOTO_PATIENCE)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.getheaders(), response.read()

    def ask(self, service, path="/", **form):
        """The text of a reply, fetched past the relay: a POST of the form, else a GET."""
        scope = f"testing/20000101/{REGION}/{service}/aws4_request"
        headers = {"Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0"}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        method = "POST" if form else "GET"
        return self.exchange(method, path, urlencode(form) or None, headers)[2].decode()


class Call(NamedTuple):
    action: str  # such as CreateUser; for S3, such as "PUT /bucket?tagging"
    form: dict
    is_retry: bool  # one of boto3's own


def refusal(code, status=400):
    error = f"<Error><Code>{code}</Code><Message>refused by the test</Message></Error>"
    return status, [], f"<ErrorResponse>{error}</ErrorResponse>".encode()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        form = dict(parse_qsl(body.decode())) if self.command == "POST" else {}
        is_retry = not re.search(r"attempt=1\b", self.headers["amz-sdk-request"])
        call = Call(form.get("Action", f"{self.command} {self.path}"), form, is_retry)
        self.server.calls.append(call)

        def forward():
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            return self.server.moto.exchange(self.command, self.path, body, headers)

        status, headers, body = self.server.meddle(call, forward) or forward()
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = relay


class Relay(ThreadingHTTPServer):
    """Set `meddle(call, forward)` to return (status, headers, body), or None to let a call by."""

    request_queue_size = 64

    def __init__(self, moto):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.moto = moto
        self.environment = fake_aws_environment(f"http://127.0.0.1:{self.server_port}")
        self.calls = []
        self.meddle = lambda call, forward: None
        self._closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Workers are killed in mid-call on purpose."""

    def hold(self):
        """For `meddle`: no reply until the test ends."""
        self._closing.wait(MOTO_PATIENCE)
        return refusal("Closing")

    @property
    def actions(self):
        return [call.action for call in self.calls]
