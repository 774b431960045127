"""What `mwpool run` keeps out of its log, even at the level debug."""

import json
from urllib.parse import quote

import pytest
from harness.origin import Origin
from harness.plans import act, get, macro, nap, sync, together
from harness.python import serve_python

SECRET = "hunter2"
QUERY = f"?token={SECRET}"


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


def test_a_request_is_logged_without_its_query_login_or_data(plans, origin, serve):
    options = {"username": "ann", "password": SECRET, "data": {"key": SECRET}}
    denial = quote("HTTP/1.0 500 Oops\r\n\r\n", safe="").replace("%", "{P}")
    acts = [
        act("misc.GenericHTTP", {"url": f"{origin.url}/ok/hook{QUERY}"} | options),
        get(f"{origin.url}/ok/part#{SECRET}".replace("//", f"//ann:{SECRET}@")),
        get(f"{origin.url}/redirect/300/ok{QUERY}"),
        get(f"{origin.url}/redirect/302/=http://127.0.0.1:{serve.port()}/{QUERY}"),
        get(f"{origin.url}/raw/{denial}{QUERY}"),
        get(f"{origin.url}/hang/{QUERY}", timeout=0.3),
    ]
    log = plans.run(together(*acts, contexts=[{"P": "%"}]), "--debug", status=2).stderr
    assert f"POST /ok/hook{QUERY}" in origin.requests
    assert f"POST {origin.url}/ok/hook?...\n" in log
    assert "4 failures" in log and SECRET not in log


def test_a_malformed_url_shows_no_more_than_a_good_one(plans):
    urls = [
        f"127.0.0.1/hook{QUERY}&next=http://127.0.0.1/",
        f"http:/127.0.0.1/hook{QUERY}",
        f"sftp://ann:{SECRET}@127.0.0.1/{QUERY}",
        f"http://127.0.0.1:port/?to=ann@home&token={SECRET}",
        f"http://127.0.0.1/a b?c=d e&token={SECRET}",
        f"http://ann:x/{SECRET}@127.0.0.1/",
        f"http://ann:{SECRET}?{SECRET}@127.0.0.1/",
    ]
    log = plans.run(together(*map(get, urls)), "--debug", status=2).stderr
    assert f"{len(urls)} failures" in log and SECRET not in log
    for url in urls:
        assert SECRET not in plans.fault(macro(url))


def test_a_macros_url_is_shown_without_its_query_or_login(plans, origin, folder):
    url = origin.url.replace("//", f"//ann:{SECRET}@")

    def served(text):
        reply = quote(f"HTTP/1.0 200 OK\r\n\r\n{text}\n#", safe="")
        return f"{url}/raw/{reply}.yaml{QUERY}"

    failing = ["-a", "misc.Macro", "-o", f"macro={served(json.dumps(nap('a while')))}"]
    plans.cli(*failing, "--build-only", "--orgchart", "chart.json")
    shown = [
        (folder / "chart.json").read_text(),
        plans.cli(*failing, "--debug", status=2).stderr,
        plans.cli("-s", served("["), status=2).stderr,
        plans.fault(macro(f"{url}/redirect/300/ok{QUERY}")),
        plans.fault(sync(contexts=f"{url}/redirect/300/ok{QUERY}")),
    ]
    assert len(origin.seen) == len(shown)
    assert all(seen.headers["Authorization"] and QUERY in seen.path for seen in origin.seen)
    for text in shown:
        assert origin.url in text and SECRET not in text


@pytest.mark.parametrize(
    ("name", "text", "value", "words"),
    [
        ("a.json", '["%KEY%"]', rf"{SECRET}\q", "a.json:1: bad JSON at column 11: invalid escape"),
        ("a.json", '["%KEY%"]', f'a"{SECRET}', "a.json:1: bad JSON"),
        ("a.json", '["%KEY%"]', f"a%2B{SECRET}%3D", "the token KEY holds a %NAME%"),
        ("a.json", f'["?key=a%2B{SECRET}%3D"]', "", "the token %2B...% has no value"),
        ("a.yaml", "desc: %KEY%", f"*{SECRET}", "the token KEY for an alias or a tag"),
        ("a.yaml", "desc: %KEY%", f"!!{SECRET}", "the token KEY for an alias or a tag"),
        ("a.yaml", "{actor: misc.Note, desc: '%KEY%'}", f"a{{{SECRET}}}", "KEY holds a {NAME}"),
    ],
)
def test_a_load_fault_quotes_no_tokens_value(plans, name, text, value, words):
    log = plans.fault(text, name=name, env={"KEY": value})
    assert words in log and "unter" not in log


def test_pool_call_shows_no_parameter_and_its_result_only_on_request(plans, serve):
    source = """
        def echo(value):
            return value

        def fetch(url):
            raise OSError(f"404 for url: {url}")
    """
    connect = "--connect", serve_python(serve, source).control
    url = f"https://127.0.0.1/hook{QUERY}"
    echo = act("pool.Call", {"method": "tasks.echo", "params": [["private", url]]})
    assert "private" not in plans.run(echo, *connect).stderr
    fetch = act("pool.Call", {"method": "tasks.fetch", "params": [url]})
    log = plans.run([echo, fetch], *connect, "--debug", status=2).stderr
    assert 'returned ["private", "https://127.0.0.1/hook?..."]' in log
    assert "404 for url: https://127.0.0.1/hook?..." in log and SECRET not in log
