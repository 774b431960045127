"""What an application is told of its client, with and without a proxy in front."""

import pytest
from harness.scripted_site import SOURCE
from harness.web import shared_site

PROXY, STRANGER = "127.0.0.1", "127.0.0.9"
CLAIMS = {
    "X-Forwarded-For": "192.0.2.1",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-Ssl": "on",
    "X-Forwarded-Host": "forged.test",
    "Forwarded": "for=192.0.2.1;proto=https",
    "X-Real-IP": "192.0.2.1",
}


@pytest.fixture(scope="module")
def shop():
    listener = {"forwarded_allow_ips": [PROXY, "10.0.0.0/9"], "script_name": "/shop"}
    with shared_site(SOURCE, listener) as site:
        yield site


def seen(shop, headers, source=PROXY, path="/shop/cart"):
    shop.source = source
    return shop.get(path, headers).result


def origin(environ):
    return environ["REMOTE_ADDR"], environ["wsgi.url_scheme"]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({}, (PROXY, "http")),
        (CLAIMS, ("192.0.2.1", "https")),
        ({"X-Forwarded-For": "192.0.2.66, 192.0.2.1, 10.127.0.1"}, ("192.0.2.1", "http")),
        ({"X-Forwarded-For": "192.0.2.66, 10.128.0.1"}, ("10.128.0.1", "http")),
        ({"X-Forwarded-For": "10.0.0.2, 10.0.0.1"}, ("10.0.0.2", "http")),
        ({"X-Forwarded-For": "192.0.2.66, <script>"}, (PROXY, "http")),
        ({"X-Forwarded-For": "192.0.2.1:80", "Forwarded": "for=192.0.2.66"}, ("192.0.2.1", "http")),
        (
            {"Forwarded": 'for="[2001:db8::1]:4";proto=https, for=10.0.0.1'},
            ("2001:db8::1", "https"),
        ),
        ({"Forwarded": "for=192.0.2.66;proto=https, for=192.0.2.1"}, ("192.0.2.1", "http")),
        ({"X-Forwarded-Proto": "https, http"}, (PROXY, "http")),
        (
            {"X-Forwarded-For": "192.0.2.1, 10.0.0.1", "X-Forwarded-Proto": "https, http"},
            ("192.0.2.1", "https"),
        ),
        ({"X-Forwarded-Protocol": "ssl"}, (PROXY, "https")),
        ({"X-Forwarded-Ssl": "on"}, (PROXY, "https")),
        ({"X-Forwarded-Proto": "http", "X-Forwarded-Ssl": "on"}, (PROXY, "http")),
    ],
)
def test_a_trusted_proxy_names_the_client_and_its_scheme(shop, headers, expected):
    assert origin(seen(shop, headers)) == expected


def test_a_strangers_claims_do_not_reach_the_application_and_the_log_says_so_once(shop):
    assert seen(shop, CLAIMS)["HTTP_X_FORWARDED_HOST"] == "forged.test"
    for _ in range(3):
        environ = seen(shop, CLAIMS, STRANGER)
        assert origin(environ) == (STRANGER, "http")
        assert [key for key in environ if key.startswith("HTTP_")] == ["HTTP_HOST"]
    assert len(shop.pool.wait_log(f"--forwarded-allow-ips {STRANGER}")) == 1


@pytest.mark.parametrize("source", [PROXY, STRANGER])
def test_a_name_with_an_underscore_poses_as_no_other(shop, source):
    posers = {"X_User": "root", "X-Forwarded_For": "192.0.2.1", "Content_Length": 7}
    environ = seen(shop, {"X-User": "ann"} | posers, source)
    assert (environ["HTTP_X_USER"], environ["CONTENT_LENGTH"]) == ("ann", "0")
    assert "HTTP_X_FORWARDED_FOR" not in environ and environ["REMOTE_ADDR"] == source


def test_only_a_trusted_proxy_moves_the_site(shop):
    def mount(name, source=PROXY):
        environ = seen(shop, {"SCRIPT_NAME": name}, source, "/shop/cart/7")
        return environ["SCRIPT_NAME"], environ["PATH_INFO"]

    assert mount("/shop/cart/") == ("/shop/cart", "/7")
    usual = ("/shop", "/cart/7")
    assert mount(None) == mount("/shop/cart", STRANGER) == mount("//forged.test") == usual


def test_the_gateways_routes_headers_and_guards_are_not_on_a_site(shop):
    headers = {"Host": "shop.test", "Origin": "https://other.test", "Sec-Fetch-Site": "cross-site"}
    headers |= {"X-Timeout-Ms": "never", "X-Request-Id": "é" * 2000}
    for path in ("/metrics", "/readyz", "/events", "/jobs", "/openapi.json", "/call/pool.status"):
        assert seen(shop, headers, path=path)["HTTP_X_TIMEOUT_MS"] == "never"


def test_a_unix_socket_is_trusted(folder, site):
    shop = site(SOURCE, {"endpoint": f"unix:{folder}/web.sock", "forwarded_allow_ips": []})
    assert origin(shop.get("/", CLAIMS).result) == ("192.0.2.1", "https")
    assert shop.get("/").result.get("REMOTE_ADDR", "") == ""


def test_to_trust_every_peer_is_not_to_let_a_client_choose_its_address(site):
    shop = site(SOURCE, {"forwarded_allow_ips": ["*"]})
    environ = seen(shop, {"X-Forwarded-For": "192.0.2.66, 192.0.2.1"}, STRANGER)
    assert environ["REMOTE_ADDR"] == "192.0.2.1"
