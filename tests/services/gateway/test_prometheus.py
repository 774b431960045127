"""Debian's Prometheus scrapes a real server, and judges the alert rules that we ship."""

import contextlib
import json
import re
import subprocess
from http.client import HTTPConnection
from urllib.parse import urlencode

from harness import PATIENCE, ROOT, background, wait_until

RULES = ROOT / "contrib/prometheus/alerts.yml"


def test_each_alert_fires_for_a_sick_server_alone():
    subprocess.run(["promtool", "check", "rules", "--lint-fatal", RULES], check=True, timeout=60)
    cases = RULES.with_name("alerts_test.yml")
    subprocess.run(["promtool", "test", "rules", cases], check=True, timeout=60)


@contextlib.contextmanager
def prometheus(folder, port, job):
    """Yields a function that gives the values of a query."""
    every = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config = {"global": every, "rule_files": [str(RULES)], "scrape_configs": [job]}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def query(expression):
        with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as api:
            with contextlib.suppress(ConnectionError):
                api.request("GET", "/api/v1/query?" + urlencode({"query": expression}))
                if (reply := api.getresponse()).status == 200:
                    return [float(each["value"][1]) for each in json.load(reply)["data"]["result"]]
        return []

    with background([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder):
        yield query


def test_prometheus_scrapes_with_a_token_and_alerts_on_a_crash(serve, folder, gateway):
    (folder / "token").write_text("scraper\n")
    http = gateway({"auth": "token", "token_file": "token"}, modules=["test", "fault"])
    http.pool.call("test.work", 0.3)
    job = {
        "job_name": "mwpool",
        "authorization": {"credentials_file": "token"},
        "static_configs": [{"targets": [f"127.0.0.1:{http.port}"]}],
    }
    with prometheus(folder, serve.port(), job) as query:
        wait_until(lambda: query("up") == [1], "a scrape", timeout=3 * PATIENCE)
        assert query('mwpool_requests_total{method="test.work",code="ok"}') == [1]
        median = 'histogram_quantile(0.5, mwpool_request_seconds_bucket{method="test.work"})'
        assert query(median)[0] > 0.25
        absent = {"mwpool_jobs", "mwpool_unserved_jobs", "mwpool_site_responses_total"}
        for name in set(re.findall(r"mwpool_\w+", RULES.read_text())) - absent:
            assert query(name), f"the rules name {name}, which is not served"
        http.pool.connect().error("fault.crash")
        firing = 'ALERTS{alertname="MwpoolIncident",kind="crashed",alertstate="firing"}'
        wait_until(lambda: query(firing), "the alert")
