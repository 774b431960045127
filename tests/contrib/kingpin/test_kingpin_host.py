"""The methods that host real Kingpin's actors, tried with actor classes such as users write."""

import subprocess
import sys

import pytest
from harness import BUILD, PATIENCE
from harness.aws import fake_aws_environment
from harness.python import virtual_environment, write_code

ACTORS = '''
    import asyncio
    from asyncio import TaskGroup
    from kingpin.actors import base, exceptions
    from kingpin.constants import REQUIRED

    ERRORS = {
        "soft": exceptions.RecoverableActorFailure,
        "hard": exceptions.InvalidCredentials,
        "bug": ZeroDivisionError,
        "exit": SystemExit,
        "cancel": asyncio.CancelledError,
    }

    def note(text):
        with open("notes", "a") as notes:
            print(text, file=notes)

    class Greet(base.BaseActor):
        """Greets somebody."""

        desc = "Greeting {name}"
        all_options = {"name": (str, REQUIRED, "whom to greet")}

        def __init__(self, *args, **keywords):
            super().__init__(*args, **keywords)
            self.loop = asyncio.get_running_loop()

        async def _execute(self):
            assert self.loop is asyncio.get_running_loop()
            await asyncio.sleep(0.01)
            self.log.warning("%s, %s", self._init_tokens["WORD"], self.option("name"))
            return object()

    class Fail(base.BaseActor):
        all_options = {"how": (object, REQUIRED, "an error's name, or a list of the same")}

        async def fail(self, how, delay=0):
            await asyncio.sleep(delay)
            if isinstance(how, list):
                async with TaskGroup() as group:
                    for index, each in enumerate(how):
                        group.create_task(self.fail(each, index * 0.02))
            elif how in ERRORS:
                raise ERRORS[how](how)
            else:
                note(how)

        async def _execute(self):
            await self.fail(self.option("how"))

    class Impatient(base.BaseActor):
        async def linger(self):
            try:
                await asyncio.sleep(600)
            finally:
                note("cancelled")

        async def _execute(self):
            try:
                async with asyncio.timeout(0.05), TaskGroup() as group:
                    group.create_task(self.linger())
            except TimeoutError:
                note("timed out")
'''


class Host:
    def __init__(self, serve, interpreter):
        write_code(serve.folder, ACTORS, "mine.py")
        env = fake_aws_environment(f"http://127.0.0.1:{serve.port()}")
        self.pool = serve(
            python=f"{BUILD}/python/mwpool_kingpin.py:app",
            interpreter=str(interpreter),
            workers=1,
            env=env | {"PYTHONPATH": serve.folder},
        )
        self.client = self.pool.connect()

    def ask(self, method, actor, dry=False, **options):
        definition = {"actor": actor, "options": options, "init_tokens": {"WORD": "Hello"}}
        return self.client.ask(f"kingpin.{method}", params={"definition": definition, "dry": dry})

    def failure(self, how):
        error = self.ask("run", "mine.Fail", how=how).error
        assert error["code"] == "handler", error
        return error["type"], [(each["class"], each["message"]) for each in error["data"]]


@pytest.fixture
def host(serve):
    return Host(serve, virtual_environment("kingpin") / "bin/python")


def test_an_actor_is_built_explained_and_run(host):
    built = host.ask("build", "mine.Greet", name="Ada").unwrap()
    assert built == {"class": "Greet", "desc": "Greeting Ada"}
    assert host.client.call("kingpin.explain", "mine.Greet") == "Greets somebody."
    assert "Hello" not in host.pool.log
    assert host.ask("run", "mine.Greet", name="Ada").unwrap() is None
    host.pool.wait_log("[Greeting Ada] Hello, Ada")
    host.ask("run", "mine.Greet", dry=True, name="Bo").unwrap()
    host.pool.wait_log("[DRY: Greeting Bo] Hello, Bo")


def test_a_load_fault_names_its_cause(host, folder):
    write_code(folder, "import not_installed", "needy.py")
    write_code(folder, "def (", "garbled.py")
    for actor, options, words in [
        ("mine.Greet", {"name": 7}, 'Option "name" has to be'),
        ("mine.Fail", {}, 'Option "how" is required'),
        ("mine.Gret", {}, "mine has no class Gret"),
        ("mien.Greet", {}, "PYTHONPATH"),
        ("Greet", {}, "has no class Greet"),
        ("os.getcwd", {}, "is not an actor"),
        ("needy.Actor", {}, "No module named 'not_installed'"),
        ("garbled.Actor", {}, "garbled.py, line 1"),
        ("aws.iam.User", {"name": "ada", "inline_policies": "absent.json"}, "absent.json"),
    ]:
        error = host.ask("build", actor, **options).error
        assert (error["code"], error["type"]) == ("handler", "load"), error
        assert words in error["message"]


def test_without_kingpin_the_fault_says_what_to_install(serve, folder):
    bare = [sys.executable, "-m", "venv", "--without-pip", folder / "bare"]
    subprocess.run(bare, check=True, timeout=PATIENCE)
    error = Host(serve, folder / "bare/bin/python").ask("build", "aws.s3.Bucket").error
    assert error["type"] == "load"
    assert "pip install kingpin" in error["message"] and "bare/bin/python" in error["message"]


def test_a_failure_keeps_its_class(host):
    assert host.failure("soft") == ("recoverable", [("recoverable", "soft")])
    assert host.failure("hard") == ("unrecoverable", [("unrecoverable", "hard")])
    assert host.failure("bug") == ("unexpected", [("unexpected", "ZeroDivisionError: bug")])
    assert host.failure("exit") == ("unexpected", [("unexpected", "SystemExit: exit")])
    assert host.failure("cancel")[0] == "unexpected"
    host.ask("run", "mine.Greet", name="Ada").unwrap()


def test_the_worst_of_several_failures_decides_and_no_sibling_is_cancelled(host, folder):
    soft, hard = ("recoverable", "soft"), ("unrecoverable", "hard")
    bug = ("unexpected", "ZeroDivisionError: bug")
    assert host.failure(["soft", "bug", "hard", "finished"]) == ("unrecoverable", [soft, bug, hard])
    assert (folder / "notes").read_text() == "finished\n"
    assert host.failure(["soft", "bug"]) == ("unexpected", [soft, bug])
    worst, failures = host.failure([["soft", "soft"], ["soft", "hard"]])
    assert (worst, sorted(failures)) == ("unrecoverable", [soft, soft, soft, hard])


def test_an_actors_own_timeout_still_cancels_its_tasks(host, folder):
    host.ask("run", "mine.Impatient").unwrap()
    assert (folder / "notes").read_text() == "cancelled\ntimed out\n"
