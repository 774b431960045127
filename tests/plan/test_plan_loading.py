"""How `mwpool run` reads a plan, and what it says of a bad one."""

import json

import pytest
from harness import Stopwatch
from harness.origin import Origin
from harness.plans import (
    NO_WORDS,
    OTHER_WORDS,
    YES_WORDS,
    act,
    macro,
    nap,
    note,
    notes,
    sync,
    together,
)


def test_a_macros_tokens_go_down_but_not_sideways(plans):
    plans.write("leaf.YML", "{actor: misc.Note, options: {message: '%TIER% %SIZE|small%'}}")
    plans.write("middle.json", [macro("leaf.YML")])
    plan = [macro("middle.json", {"TIER": "db", "SIZE": 2.0}), macro("leaf.YML")]
    assert notes(plans.run(plan, env={"TIER": "web", "ODD": "{x}"})) == ["db 2.0", "web small"]


def test_contexts_multiply_acts_and_the_outer_value_wins(plans):
    plans.write("racks.yaml", "- {RACK: '{SITE}-%ROW%', SITE: lost, LIVE: yes}\n- {LIVE: no}")
    inner = sync(
        note(r"{SITE} {RACK|none} {LIVE} \{SITE\}"),
        note("live", condition="{LIVE}"),
        contexts="racks.yaml",
    )
    done = plans.run(sync(inner, contexts=[{"SITE": 'a"b'}]), env={"ROW": "7"})
    assert notes(done) == ['a"b a"b-7 True {SITE}', "live", 'a"b none False {SITE}']


def test_an_empty_file_of_contexts_builds_nothing_but_an_inline_list_once(plans):
    empty = plans.write("empty.json", [])
    plan = [sync(note("{UNSET}"), contexts=empty), sync(note("once"), contexts=[])]
    assert notes(plans.run(plan)) == ["once"]
    assert "act 1: unknown key" in plans.fault(sync(note("x", tries=2), contexts=empty))


def test_values_are_pasted_as_python_prints_them(plans):
    values = [0.1, 100.0, 1e16, 1.5e-7, 0.0001, -2.5, 123456789.125, 2**62, False]
    done = plans.run(sync(note("{V}"), contexts=[{"V": value} for value in values]))
    assert notes(done) == [str(value) for value in values]


def test_yaml_is_read_as_version_1_1(plans):
    text = """
        actor: misc.GenericHTTP
        options:
          url: %ORIGIN%/ok
          data-json:
            words: [Yes, OFF, n, yEs, ~, '', "on", !!str 12, !!int "12", 2030-01-02]
            numbers: [-0x1f, 0b101, 010, 08, 1_2, 2:05, 1:60, 1:30.5, 1e3, 1.5e+2, .5, 3., 1.2.3]
            base: &base {a: 1, b: 1}
            merged: {b: 2, <<: [{a: 0}, *base], 7: key}
            tags: [!GetAtt Db.Endpoint.Port, !Condition Big, !Sub 12, !If [a, !Ref b]]
    """
    with Origin() as origin:
        plans.run(text, name="plan.yaml", env={"ORIGIN": origin.url})
    assert json.loads(origin.seen[0].body) == {
        "words": [True, False, "n", "yEs", None, "", "on", "12", 12, "2030-01-02"],
        "numbers": [-31, 5, 8, "08", 12, 125, "1:60", 90.5, "1e3", 150.0, 0.5, 3.0, "1.2.3"],
        "base": {"a": 1, "b": 1},
        "merged": {"a": 0, "b": 2, "7": "key"},
        "tags": [
            {"Fn::GetAtt": ["Db", "Endpoint.Port"]},
            {"Condition": "Big"},
            {"Fn::Sub": "12"},
            {"Fn::If": ["a", {"Ref": "b"}]},
        ],
    }


@pytest.mark.parametrize("name", ["plan.JSON", "plan.yaml"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
def test_a_file_from_windows_works(plans, name, encoding):
    text = json.dumps(note("Zoë %WHO%"), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    data = (text if encoding == "utf-8-sig" else "\ufeff" + text).encode(encoding)
    assert notes(plans.run(data, name=name, env={"WHO": "B"})) == ["Zoë B"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", "", "a.json: the file is empty"),
        ("a.yaml", "# nothing\n", "a.yaml: the file is empty"),
        ("a.txt", "[]", "must end in .json, .yaml or .yml"),
        ("a.json", '[\n{"actor": "x",\n}]', "a.json:3: bad JSON"),
        ("a.json", "[{},\n]", "no trailing comma"),
        ("a.json", "// hello\n[]", "no comments"),
        ("a.json", b'[\n"caf\xe9"]', "a.json:2: this is not UTF-8"),
        ("a.json", "[]".encode("utf-16-le"), "UTF-16 with no byte order mark"),
        ("a.json", "[]".encode("utf-16")[:-1], "bad UTF-16"),
        ("a.json", '["\\u0000"]', "U+0000"),
        ("a.yaml", "```yaml\n[]\n```", "a.yaml:1: this is Markdown's fence"),
        ("a.json", "7", "an actor must be a map, not an integer"),
        ("a.yaml", "[]\n# %NO_SUCH%", "a.yaml:2: the token %NO_SUCH% has no value"),
        ("a.yaml", "actor: x\noptions:\n\ta: b", "a.yaml:3: a tab"),
        ("a.yaml", "- actor:\xa0x\n  desc: y", "line 1 has a no-break space"),
        ("a.yaml", "[]\n---\n[]", "a.yaml:2: a second document"),
        ("a.yaml", "- actor: a.B\n  actor: c.D", 'a.yaml:2: the key "actor" is repeated'),
        ("a.yaml", "&a [*a]", "*a is inside its own anchor"),
        ("a.yaml", "{<<: 3}", "<< takes a map"),
        ("a.yaml", "timeout: .inf", "out of range"),
        ("a.yaml", "!!python/object:os.x {}", "is not supported"),
        ("a.yaml", "actor: misc.Note\ndesc: {HOST}", 'quote a "{NAME}"'),
    ],
)
def test_a_bad_file_is_named_with_its_cause(plans, name, text, words):
    assert words in plans.fault(text, name=name)


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ([], "an actor must be a map, not a list"),
        ({"desc": "x"}, "the key actor is missing"),
        (note("x", timeot=1), 'unknown key "timeot"; did you mean "timeout"?'),
        (note("x", desc=None), "desc must be a string, not null"),
        (act("misc.Sleep", {}), "misc.Sleep needs the option sleep"),
        (note(3, condition=False), "the option message must be a string, not an integer"),
        (note("{WHO}"), "no context gives {WHO} a value"),
        (note("x", condition=""), "the condition is empty"),
        (sync(condition=" \t"), "the condition is empty"),
        (note("x", warn_on_failure="flase"), 'warn_on_failure is "flase"; write true or false'),
        (note("x", warn_on_failure="{SOFT}"), 'warn_on_failure is "{SOFT}"'),
        (act("misc.Sleep", {"timeout": 1}), 'misc.Sleep has no option "timeout"; that is a key'),
        (act("Note", {}), "did you mean misc.Note?"),
        (together(concurrency=-1), "concurrency cannot be negative"),
        (sync(contexts=["a"]), "context 1 must be a map"),
        (macro("gone.json"), "cannot read gone.json: No such file"),
    ],
)
def test_a_bad_actor_is_named_by_its_place_and_nothing_runs(plans, bad, words):
    plans.write("part.json", [nap(0), sync(nap(0), nap(0), bad)])
    done = plans.run([note("early"), macro("part.json")], status=2)
    assert f"plan.json, act 2 > part.json, act 2.3: {words}" in done.stderr
    assert "early" not in done.stderr


@pytest.mark.parametrize(
    ("actor", "typed", "meant"),
    [
        ("group.Sync", "context", "contexts"),
        ("group.Async", "concurency", "concurrency"),
        ("misc.Macro", "token", "tokens"),
        ("misc.Note", "text", "message"),
        ("kingpin.actors.misc.Sleep", "Sleep", "sleep"),
        ("misc.GenericHTTP", "data_json", "data-json"),
        ("pool.Call", "param", "params"),
    ],
)
def test_an_unknown_option_is_a_fault_that_suggests_the_nearest(plans, actor, typed, meant):
    words = f'has no option "{typed}"; did you mean "{meant}"?'
    assert words in plans.fault(act(actor, {typed: None}, condition=False))
    assert words in plans.cli("-a", actor, "-o", f"{typed}=x", status=2).stderr


def test_only_a_word_that_means_no_skips_an_actor(plans):
    words = NO_WORDS + YES_WORDS + OTHER_WORDS
    acts = note("leaf {N}", condition="{W}"), sync(note("group {N}"), condition="{W}")
    done = plans.run(sync(*acts, contexts=[{"N": n, "W": word} for n, word in enumerate(words)]))
    running = range(len(NO_WORDS), len(words))
    assert notes(done) == [f"{kind} {n}" for n in running for kind in ("leaf", "group")]
    assert not notes(plans.cli("-a", "misc.Note", "-o", "message=x", "-p", "condition=off"))


def test_a_groups_condition_that_no_context_fills_in_is_pointed_out(plans):
    done = plans.run([sync(note("runs"), contexts=[{"ON": False}], condition="{ON}")])
    assert notes(done) == ["runs"]
    assert done.stderr.count("act 1: no enclosing context fills in its condition") == 1


def test_only_a_word_that_means_yes_forgives_a_failure(plans):
    words = [*YES_WORDS, *NO_WORDS, "", " "]
    plan = together(*(nap(600, timeout=0.01, warn_on_failure=word) for word in words))
    log = plans.run(plan, status=2).stderr
    assert f"{len(YES_WORDS)} failures under warn_on_failure:" in log
    assert f"{len(NO_WORDS) + 2} failures:" in log


def test_only_kingpins_words_drop_the_dry_pass(plans):
    for word, rehearses, warns in [("Yes", 0, 0), ("off ", 1, 0), ("on", 1, 1), (" 1", 1, 1)]:
        log = plans.run(nap(0), env={"SKIP_DRY": word}).stderr
        assert (log.count("the dry pass succeeded"), log.count("SKIP_DRY")) == (rehearses, warns)


def test_of_a_repeated_key_in_json_the_last_wins_and_is_pointed_out(plans):
    done = plans.run('{"actor": "misc.Note", "options": {"message": "a",\n"message": "b"}}')
    assert notes(done) == ["b"]
    assert done.stderr.count("plan.json:2: a key is repeated") == 1


def nested(depth, wrap):
    plan = note("deep")
    for _ in range(depth):
        plan = wrap(plan)
    return plan


ALIAS_BOMB = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(60))
ALIAS_TOWER = "- &a0 [x]\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(300))
BOMBS = {
    "itself": ("a.json", macro("a.json"), "a.json includes itself"),
    "growing": ("a.json", macro("a.json", {"N": "%N|x%x"}), "nested more than 64 deep"),
    "doubling": ("a.json", macro("a.json", {"N": "%N|x%" * 9}), "larger than 16M"),
    "aliases": ("a.yaml", ALIAS_BOMB, "too large"),
    "tower": ("a.yaml", ALIAS_TOWER, "nested more than 256 deep"),
    "yaml": ("a.yaml", "[" * 10**6, "nested more than 256 deep"),
    "json": ("a.json", "[" * 10**6, "nested more than 256 deep"),
    "groups": ("a.json", nested(70, sync), "nested more than 64 deep"),
    "contexts": (
        "a.json",
        nested(30, lambda inner: sync(inner, contexts=[{}] * 20)),
        "more than 200000 actors",
    ),
    "unclosed": ("a.json", note("{a|" * 10**6, desc="{x}"), "{x}"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_plan_without_end_is_refused_quickly(plans, bomb):
    name, plan, words = BOMBS[bomb]
    watch = Stopwatch()
    assert words in plans.fault(plan, name=name)
    watch.assert_within(8)


def test_macros_that_double_at_each_level_are_refused(plans):
    for level in range(25):
        plans.write(f"{level}.json", [macro(f"{level + 1}.json")] * 2)
    plans.write("25.json", [])
    assert "loads files more than 20000 times" in plans.fault(macro("0.json"))


def test_tokens_that_many_macros_inherit_count_towards_the_limit(plans):
    tokens = {f"{number}{'T' * 10_000}": "" for number in range(100)}
    plans.write("empty.json", [])
    plans.write("many.json", [macro("empty.json", {"OWN": 1})] * 300)
    assert "the plan is larger than 256M" in plans.fault(macro("many.json", tokens))


def test_the_orgchart_has_every_actor_under_its_parent(plans, folder):
    plans.run([nap(5, condition=False), note("x")], "--build-only", "--orgchart", "chart.json")
    chart = json.loads((folder / "chart.json").read_text())
    descs = {each["id"]: each["desc"] for each in chart}
    assert [(each["class"], each["desc"], descs.get(each["parent_id"])) for each in chart] == [
        ("Macro", "Kingpin", None),
        ("Sync", "kingpin.actors.group.Sync", "Kingpin"),
        ("Sleep", "Sleep 5s", "kingpin.actors.group.Sync"),
        ("Note", "Info Log", "kingpin.actors.group.Sync"),
    ]


def test_one_actor_is_run_or_explained_from_flags(plans):
    done = plans.cli("-a", "misc.Note", "-o", "message=a=b", "-p", "desc=Mine", "-c")
    assert "[Mine] a=b\033[0m" in done.stdout
    assert "concurrency" in plans.cli("-a", "group.Async", "-E").stdout
    assert not plans.cli("-a", "misc.Note", "-o", "message=x", "-l", "WARN").stderr


def test_bad_flags_have_kingpins_statuses(plans):
    plans.cli(status=1)
    plans.cli("-s", "a.json", "-a", "misc.Note", status=1)
    plans.cli("-s", plans.write("one.json", []), "-j", plans.write("two.json", []), status=1)
    for flags in (["a.json"], ["--what"], ["-j", "gone.json"], ["-a", "misc.Note", "-o", "x"]):
        plans.cli(*flags, status=2)
