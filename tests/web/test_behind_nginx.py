"""Sites behind nginx, which ends TLS and keeps its connections to them."""

import contextlib
import json
import os
import ssl

import pytest
from harness import PATIENCE, background, proc, wait_until
from harness.gateway import make_certificate
from harness.projects import CONTENT, DESCRIPTION, MARKS, Deployment, Visitor

pytestmark = MARKS

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; scgi_temp_path scgi; uwsgi_temp_path uwsgi;
    client_max_body_size 0;
    map $http_upgrade $wanted { default upgrade; "" ""; }
    upstream site { server %(upstream)s; keepalive 4; }
    server {
        listen 127.0.0.1:%(plain)d;
        listen 127.0.0.1:%(secure)d ssl;
        ssl_certificate proxy.crt;
        ssl_certificate_key proxy.key;
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        proxy_set_header Upgrade $http_upgrade;
        proxy_set_header Connection $wanted;
        proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        proxy_set_header X-Forwarded-Proto $scheme;
        location / { proxy_pass http://site; }
        location /raw { proxy_pass http://site; proxy_request_buffering off; }
        location /stream { proxy_pass http://site; proxy_buffering off; }
        location /download { proxy_pass http://site; proxy_http_version 1.0; }
    }
}
"""


@contextlib.contextmanager
def nginx(serve, upstream):
    """Yields its pid, and visitors without TLS and with it."""
    folder, ports = serve.folder, {"plain": serve.port(), "secure": serve.port()}
    make_certificate(folder, "proxy")
    (folder / "nginx.conf").write_text(CONFIG % (ports | {"upstream": upstream}))
    tls = ssl.create_default_context(cafile=folder / "proxy.crt")
    tls.check_hostname = False
    log = folder / "nginx.log"
    with background(["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", log]) as process:
        wait_until(lambda: (folder / "nginx.pid").exists() or process.poll(), "nginx to listen")
        assert process.poll() is None, log.read_text()
        yield (
            process.pid,
            Visitor(folder, f"http://127.0.0.1:{ports['plain']}"),
            Visitor(folder, f"https://127.0.0.1:{ports['secure']}", tls),
        )
        process.terminate()
        process.wait(PATIENCE)
    assert log.read_text() == ""


def sockets(pid):
    """Each has a name that no later one will have."""
    names = set()
    for number in proc.descriptors(pid):
        with contextlib.suppress(FileNotFoundError):
            names.add(os.readlink(f"/proc/{pid}/fd/{number}"))
    return {name for name in names if name.startswith("socket:")}


def assert_keeps_one_connection(pid, visitor):
    idle = sockets(pid)
    kept = set()
    for _ in range(10):
        visitor.json("/whoami")
        wait_until(lambda: len(sockets(pid) - idle) == 1, "nginx to hold just its upstream")
        kept |= sockets(pid) - idle
    assert len(kept) == 1


@pytest.mark.parametrize("transport", ["tcp", "unix"])
@pytest.mark.parametrize("name", ["django", "flask", "channels", "fastapi"])
def test_a_site_works_through_the_proxy(serve, name, transport):
    unix = serve.endpoint("unix")
    site = Deployment(serve, name, "-b", unix)
    with nginx(serve, unix if transport == "unix" else site.address) as (pid, plain, secure):
        assert_keeps_one_connection(pid, plain)
        for visitor in (plain, secure):
            seen = visitor.json("/whoami", None, {"X-Forwarded-For": "203.0.113.7"})
            assert (seen["url"], seen["client"]) == (f"{visitor.url}/whoami", "203.0.113.7")
        assert json.loads(plain.curl("/upload", "--form", "file=@download.bin")) == DESCRIPTION
        in_chunks = iter([CONTENT[:1000], CONTENT[1000:]])
        assert secure.json("/raw", in_chunks, {"Content-Type": "image/png"}) == DESCRIPTION
        assert secure.read("/download") == CONTENT
        secure.assert_streams("proxied")
        if name in ("channels", "fastapi"):
            assert plain.client("with_websockets.py", plain.url) == [4001, "as you wish"]
