"""Users' own groups, macros and leaves, run by `mwpool run` and, for comparison, by Kingpin."""

import json
import subprocess
from urllib.parse import quote

import pytest
from harness import PATIENCE, SLACK
from harness.build import environment
from harness.origin import Origin
from harness.plans import (
    NO_WORDS,
    OTHER_WORDS,
    YES_WORDS,
    act,
    get,
    hosting_planner,
    macro,
    nap,
    note,
    sync,
)

ACTORS = """
    import asyncio, json
    from kingpin.actors import base, exceptions, group, misc

    class Stage(group.Sync):
        async def _execute(self):
            self.log.info("%d acts", len(self._actions))
            await super()._execute()

    class Fleet(group.Async):
        pass

    class Release(misc.Macro):
        pass

    class Hook(misc.GenericHTTP):
        desc = "Hook {url}"

    class Record(base.BaseActor):
        all_options = {"text": (str, "", ""), "flag": (bool, None, "")}

        async def _execute(self):
            tokens = {name: self._init_tokens.get(name) for name in ("TEAM", "TIER")}
            seen = [self.option("text"), self.option("flag"), self._init_context, tokens, str(self)]
            with open("records", "a") as records:
                print(json.dumps(seen), file=records)

    class Lax(Record):
        strict_init_context = False

    class Hasty(misc.Sleep):
        default_timeout = 0.05

    class Mixed(base.BaseActor):
        async def fail(self, kind):
            raise kind(kind.__name__)

        async def _execute(self):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.fail(exceptions.RecoverableActorFailure))
                tasks.create_task(self.fail(exceptions.InvalidCredentials))
"""


@pytest.fixture
def plans(serve):
    return hosting_planner(serve, ACTORS)


@pytest.fixture
def origin():
    with Origin() as server:
        yield server


def record(text="", flag=None, **keys):
    return act("mine.Record", {"text": text, "flag": flag}, **keys)


def stage(*acts, contexts=(), **keys):
    return act("mine.Stage", {"acts": acts, "contexts": contexts}, **keys)


def fleet(*acts, contexts=(), concurrency=0, **keys):
    options = {"acts": acts, "contexts": contexts, "concurrency": concurrency}
    return act("mine.Fleet", options, **keys)


def take_records(plans):
    path = plans.folder / "records"
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return [json.loads(line) for line in lines]


def run_kingpin(plans, *args):
    command = [plans.env["VIRTUAL_ENV"] / "bin/kingpin", *args]
    env = environment(plans.env)
    subprocess.run(command, env=env, cwd=plans.folder, check=True, timeout=PATIENCE)


def test_contexts_and_tokens_arrive_as_in_kingpin(plans):
    plans.env |= {"TEAM": "blue"}
    hosts = plans.write("hosts.yaml", "- {HOST: '%TEAM%1'}\n- {HOST: '%TEAM%2', PORTS: [80]}")
    part = plans.write("part.json", stage(record("%TIER% {N}"), contexts=[{"N": 1.5}]))
    leaf = record(r"{SITE} {HOST} \{HOST\} {RACK|none}", desc="On {HOST}")
    acts = [
        record("{SITE}"),
        act("mine.Lax", {"text": "{SITE} {LATER}"}),
        stage(leaf, contexts=[{"HOST": "{SITE}-a"}, {"HOST": "b", "SITE": "in"}], desc="{HOST}s"),
        fleet(leaf, sync(leaf, contexts=[{"MORE": True}]), contexts=hosts, concurrency=1),
        sync(leaf, contexts=[{"HOST": "c", "SITE": "in"}]),
        act("mine.Release", {"macro": part, "tokens": {"TIER": "{SITE}"}}),
        macro(part, {"TIER": "db"}),
    ]
    plans.run(sync(*acts, contexts=[{"SITE": "out"}]))
    ours = take_records(plans)
    run_kingpin(plans, "--script", "plan.json")
    assert ours == take_records(plans)
    assert len(ours) == 11
    assert ours[3][:3] == ["out b {HOST} none", None, {"SITE": "in", "HOST": "b"}]
    assert ours[9][3] == {"TEAM": "blue", "TIER": "out"}


def test_the_org_chart_has_a_hosted_groups_acts_as_in_kingpin(plans):
    def tree():
        rows = json.loads((plans.folder / "chart.json").read_text())
        places = {row["id"]: place for place, row in enumerate(rows)}
        return [(row["class"], row["desc"], places.get(row["parent_id"])) for row in rows]

    inner = fleet(note("x", desc="Note {N}"), contexts=[{"N": 1}, {"N": 2}])
    flags = "--build-only", "--orgchart", "chart.json"
    plans.run([nap(1), stage(inner, nap(2)), nap(3)], *flags)
    ours = tree()
    run_kingpin(plans, "--script", "plan.json", *flags)
    assert (ours, len(ours)) == (tree(), 9)


def test_a_class_keeps_its_own_default_timeout(plans):
    plan = [stage(nap(0.3, timeout="0")), act("mine.Hasty", {"sleep": 600})]
    log = plans.run(plan, env={"DEFAULT_TIMEOUT": "0.2"}, status=2).stderr
    assert "act 2 [Sleep 600s] recoverable: timed out after 50ms" in log


def test_words_mean_the_same_in_options_and_in_a_hosted_group(plans):
    flags = [record(flag=word) for word in NO_WORDS + YES_WORDS]
    words = NO_WORDS + YES_WORDS + OTHER_WORDS
    conditional = stage(*(record(word, condition=word) for word in words))
    plans.run([*flags, record(), conditional])
    records = take_records(plans)
    expected = [False] * len(NO_WORDS) + [True] * len(YES_WORDS) + [None]
    assert [each[1] for each in records[: len(expected)]] == expected
    assert [each[0] for each in records[len(expected) :]] == YES_WORDS + OTHER_WORDS
    plans.cli("-a", "mine.Record", "-o", "flag=off")
    assert take_records(plans)[0][1] is False


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (record("{WHO}"), "{WHO}"),
        (stage(record("{WHO}"), contexts=[{"WHOM": 1}]), "{WHO}"),
        (stage(note("x", condition="{ON}"), contexts=[{"ON": " "}]), "is empty"),
        (stage(note("x", warn_on_failure="flase")), '"flase"; write true or false'),
        (stage(act("misc.GenericHTTP", {"url": "", "data_json": {}})), 'did you mean "data-json"?'),
    ],
)
def test_a_fault_inside_a_hosted_actor_is_a_load_fault(plans, bad, words):
    assert words in plans.fault(bad)


def test_a_hosted_request_fails_on_an_error_status(plans, origin):
    broken = get(f"{origin.url}/status/500", warn_on_failure="{SOFT}")
    acts = broken, record("{SOFT}")
    hook = act("mine.Hook", {"url": f"{origin.url}/status/404"}, warn_on_failure=True)
    plan = [hook, stage(*acts, contexts=[{"SOFT": "yes"}, {"SOFT": "false"}])]
    log = plans.run(plan, status=2).stderr
    assert "recoverable: HTTP 404" in log and "[mine.Stage] recoverable: HTTP 500" in log
    assert [each[0] for each in take_records(plans)] == ["yes"]


def test_a_timeout_in_a_hosted_group_stops_the_work(plans):
    late = sync(nap(0.3), record("late"))
    stopped = fleet(late, late, late, concurrency=2, timeout=0.05, warn_on_failure=True)
    plans.run(stage(stopped, nap(0.5), record("after")))
    assert [each[0] for each in take_records(plans)] == ["after"]


def test_an_unexpected_failure_in_a_hosted_group_stops_no_sibling(plans):
    acts = act("mine.Hasty", {"sleep": "a while"}), sync(nap(0.1), record("finished"))
    assert "1 of 2 actors" in plans.run(fleet(*acts), status=2).stderr
    assert [each[0] for each in take_records(plans)] == ["finished"]


def test_warn_on_failure_hides_no_worse_failure_in_a_hosted_group(plans):
    mixed = act("mine.Mixed", {}, warn_on_failure=True)
    hanging = fleet(mixed, nap(600), timeout=0.5 * SLACK, warn_on_failure=True)
    log = plans.run(act("group.Async", {"acts": [stage(mixed), stage(hanging)]}), status=2).stderr
    assert all(f"act {n} [mine.Stage] unrecoverable: InvalidCredentials" in log for n in (1, 2))
    assert "unrecoverable: InvalidCredentials" in plans.run(hanging, status=2).stderr


def test_kingpins_own_lines_show_no_secret(plans, origin):
    url = f"{origin.url}/ok/hook?token=hunter2"
    options = {"url": url, "username": "ann", "password": "hunter2", "data": {"key": "hunter2"}}
    text = quote(f"HTTP/1.0 200 OK\r\n\r\n{json.dumps(note('far'))}\n#", safe="")
    remote = f"{origin.url}/raw/{text}.yaml?token=hunter2".replace("%", "{P}")
    acts = [
        act("mine.Hook", options),
        stage(act("misc.GenericHTTP", options), contexts=[{"KEYS": ["hunter2"]}]),
        act("mine.Release", {"macro": remote, "tokens": {"KEYS": ["hunter2"]}}),
        act("mine.Hook", {"url": f"{origin.url}/ok/?a=b c&token=hunter2"}, desc="Malformed"),
    ]
    plan = sync(*acts, contexts=[{"P": "%"}])
    log = plans.run(plan, "--debug", env={"SKIP_DRY": "no"}, status=2).stderr
    assert f"[Hook {origin.url}/ok/hook?...]" in log and "[Info Log] far" in log
    assert "InvalidURL" in log and "hunter2" not in log
    plans.run(plan, "--build-only", "--orgchart", "chart.json")
    assert "hunter2" not in (plans.folder / "chart.json").read_text()
