"""The man pages and bash completion keep up with the program."""

import os
import re
import subprocess

import pytest
from harness import BUILD, PATIENCE, ROOT, run_cli, wait_until
from harness.build import environment

COMMANDS = re.compile(r"^  ([a-z][a-z-]*)  ", re.MULTILINE)
OPTIONS = re.compile(r"^ +(?:-., )?(--[a-z-]+)", re.MULTILINE)
COMPLETE = """
. /usr/share/bash-completion/bash_completion
. "$0"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMP_LINE="$*" COMP_POINT=${#COMP_LINE}
compopt() { :; }  # it works only under readline
_mwpool "$1"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def commands():
    return COMMANDS.findall(run_cli("--help").stdout)


def render(page):
    """The page as `man` shows it, with no complaint from roff."""
    env = os.environ | {"MANWIDTH": "80", "LC_ALL": "C.UTF-8"}
    command = ["man", "--warnings=w", "--local-file", BUILD / page]
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    assert not re.search(r"@[A-Za-z]+@|`", done.stdout)
    return " ".join(done.stdout.split())


def stress_help():
    return subprocess.check_output([BUILD / "mwpool-stress", "--help"], text=True, timeout=PATIENCE)


def assert_has_every_line(page, text):
    for line in text.splitlines():
        line = " ".join(line.removeprefix("Usage:").removesuffix(":").replace("`", "").split())
        assert "--help" in line or line in page


def test_the_man_pages_have_every_line_of_the_help():
    page = render("mwpool.1")
    for command in commands():
        assert_has_every_line(page, run_cli(command, "--help").stdout)
    assert_has_every_line(render("mwpool-stress.1"), stress_help())


def test_the_settings_page_has_every_setting_with_its_default():
    page = render("mwpool.yaml.5")
    manual = (ROOT / "docs/configuration.md").read_text()
    settings = re.findall(r"^\| `(\w+)` \| ([^|]+) \|(?: `([^|]*)`)? \| ", manual, re.MULTILINE)
    assert len(settings) > 40
    for name, kind, default in settings:
        assert f"{name} ({kind}{f'; default {default}' if default else ''})" in page


@pytest.fixture
def complete(folder):
    def offers(*words):
        done = subprocess.run(
            ["bash", "-c", COMPLETE, ROOT / "contrib/completion/mwpool", *words],
            env=environment({"PATH": f"{BUILD}:{os.environ['PATH']}", "MWPOOL_STATE_DIR": folder}),
            cwd=folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.stderr == ""
        return set(done.stdout.splitlines()) - {""}

    return offers


def test_every_command_and_option_is_offered(complete):
    assert complete("mwpool", "") == set(commands()) >= {"serve", "call", "keygen"}
    assert complete("mwpool", "help", "sta") == {"stack", "status"}
    for command in commands():
        options = set(OPTIONS.findall(run_cli(command, "--help").stdout))
        assert complete("mwpool", command, "--") == options >= {"--help"}


def test_the_stress_tools_options_and_scenarios_are_offered(complete):
    assert complete("mwpool-stress", "--") == set(re.findall(r"--[a-z-]+", stress_help()))
    assert complete("mwpool-stress", "--scenario", "") >= {"chaos", "reload"}


def test_values_are_offered_by_their_kind(complete, folder):
    (folder / "sub").mkdir()
    for name in ("s.yaml", "s.py", "s.so"):
        (folder / name).touch()
    assert complete("mwpool", "serve", "-c", "s") == {"sub", "s.yaml", "s.py", "s.so"}
    assert complete("mwpool", "serve", "--state-dir", "s") == {"sub"}
    assert complete("mwpool", "serve", "--python", "s") == {"sub", "s.py"}
    assert complete("mwpool", "serve", "--module", "") == {"sub", "s.so", "test", "fault"}
    assert complete("mwpool", "web", "-w", "2", "s") == {"sub", "s.py"}
    assert complete("mwpool", "serve", "--workers", "") == set()
    assert complete("mwpool", "quarantine", "") == {"clear"}
    assert complete("mwpool", "call", "") == set()  # there is no server


def test_methods_pools_workers_and_incidents_come_from_the_server(complete, serve, folder):
    pool = serve(modules=["test", "fault"], workers=1, exec={"odd$(>made)": "true"})
    there = ("--state-dir", str(pool.state_dir))
    assert complete("mwpool", "call", *there, "--json", "test.p") == {"test.pid", "test.ping"}
    assert complete("mwpool", "call", *there, "test.echo", "test.") == set()
    assert complete("mwpool", "call", *there, "odd") == {r"odd\$\(\>made\)"}
    assert not (folder / "made").exists()
    assert "default" in complete("mwpool", "scale", *there, "")
    assert str(pool.call("test.pid")) in complete("mwpool", "stack", *there, "")
    incident = pool.connect().error("fault.exit")["incident"]
    wait_until(lambda: complete("mwpool", "incidents", *there, "") == {incident}, "the incident")
