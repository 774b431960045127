"""Plans as Python values, and `mwpool run` on them."""

import json
import re
import subprocess

from harness.aws import fake_aws_environment
from harness.build import MWPOOL
from harness.python import virtual_environment, write_code
from harness.server import background, run_cli

UNSET = {"SKIP_DRY": "false", "DEFAULT_TIMEOUT": "3600", "no_proxy": "*"}
NO_WORDS = ["False", "f", "NO", "n", "Off", "None", "null", " no\t", "off\r\n", "\xa0false\xa0"]
NO_WORDS += ["0", "000", "0.0", "-0", "+0.", ".0", "0e0", "0.0E-7", "0x00", "0b0", "0_0", " 0 "]
YES_WORDS = ["True", "t", "YES", "y", "On", "1", " yes\n"]
OTHER_WORDS = ["v1.2", "0.1", "0.0.0", "1e-999", "0x", "0e", ".", "-", "n o", "nope"]


def act(actor, options, **keys):
    return {"actor": actor, "options": options, **keys}


def note(message, **keys):
    return act("misc.Note", {"message": message}, **keys)


def nap(seconds, **keys):
    return act("misc.Sleep", {"sleep": seconds}, **keys)


def get(url, **keys):
    return act("misc.GenericHTTP", {"url": url}, **keys)


def macro(name, tokens=None, **keys):
    return act("misc.Macro", {"macro": name, "tokens": tokens}, **keys)


def sync(*acts, contexts=None, **keys):
    return act("group.Sync", {"acts": acts, "contexts": contexts}, **keys)


def together(*acts, contexts=None, concurrency=0, **keys):
    options = {"acts": acts, "contexts": contexts, "concurrency": concurrency}
    return act("group.Async", options, **keys)


def notes(done):
    """What the real pass's Notes said."""
    return re.findall(r"(?m)^\S+ info +\[Info Log\] (.*)$", done.stderr)


class Planner:
    """Runs plans in a folder, which is also where their private pools keep their files."""

    def __init__(self, folder):
        self.folder = folder
        self.env = UNSET | {"TMPDIR": folder}

    def write(self, name, plan):
        text = plan if isinstance(plan, str | bytes) else json.dumps(plan)
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return name

    def cli(self, *args, status=0, env=None):
        done = run_cli("run", *args, env=self.env | (env or {}), cwd=self.folder)
        assert done.returncode == status, done.stderr[-3000:]
        assert not self.leftovers()
        return done

    def run(self, plan, *args, name="plan.json", **keywords):
        return self.cli("--script", self.write(name, plan), *args, **keywords)

    def fault(self, plan, **keywords):
        """The message with which the plan fails to load."""
        return self.run(plan, "--build-only", status=1, **keywords).stderr

    def start(self, plan, *args, env=None, prefix=()):
        script = self.write("plan.json", plan)
        command = [*prefix, MWPOOL, "run", "--script", script, *map(str, args)]
        env = self.env | (env or {})
        return background(command, env, cwd=self.folder, stderr=subprocess.PIPE, text=True)

    def leftovers(self):
        return list(self.folder.glob("mwpool-run.*"))


def hosting_planner(serve, actors):
    """One with real Kingpin and no dry pass, whose module `mine` has the source `actors`."""
    plans = Planner(serve.folder)
    write_code(serve.folder, actors, "mine.py")
    plans.env |= fake_aws_environment(f"http://127.0.0.1:{serve.port()}")
    plans.env |= {"VIRTUAL_ENV": virtual_environment("kingpin"), "PYTHONPATH": serve.folder}
    plans.env |= {"SKIP_DRY": "1"}
    return plans
