"""`mwpool run` with real Kingpin's AWS actors, against moto's server."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import pairwise

import pytest
from harness import MWPOOL, PATIENCE, SLACK, background, proc, run_cli, wait_until
from harness.aws import MOTO_PATIENCE, REGION, Moto, Relay, refusal
from harness.python import virtual_environment, write_code

pytestmark = pytest.mark.xdist_group("moto")

# Seconds for an actor that is meant to time out: enough to reach the call that holds it up.
LIMIT = 2 * SLACK
TEMPLATE = {"Resources": {"Queue": {"Type": "AWS::SQS::Queue", "Properties": {}}}}
ROLE = "arn:aws:iam::123456789012:role/deployer"
# Fails unless the worker that noted its pid has gone.
SUCCESSOR = """
    import os
    from kingpin.actors import base

    class Check(base.BaseActor):
        async def _execute(self):
            assert not os.path.exists(f"/proc/{open('pid').read()}/fd/0")
"""
# Fails in one task, and hangs in that task's sibling or once it has handled the failure.
HALF_FAILED = """
    import asyncio
    from kingpin.actors import base, exceptions

    class Hang(base.BaseActor):
        all_options = {"error": (str, "", ""), "handled": (bool, False, "")}

        async def fail(self):
            raise getattr(exceptions, self.option("error"), OSError)("the first task failed")

        async def _execute(self):
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self.fail())
                    group.create_task(asyncio.sleep(0 if self.option("handled") else 600))
            except ExceptionGroup:
                await asyncio.sleep(600)
"""


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))
        log_path = tmp_path_factory.mktemp("moto") / "log"
        with Moto(log_path, f"http://127.0.0.1:{dead_end.getsockname()[1]}") as server:
            # Its slow first uses must not count against an actor's timeout.
            body = json.dumps(TEMPLATE)
            server.ask("cloudformation", Action="ValidateTemplate", TemplateBody=body)
            server.ask("cloudformation", Action="CreateStack", StackName="warm", TemplateBody=body)
            server.ask("cloudformation", Action="DescribeStacks")
            server.ask("iam", Action="ListUsers")
            server.ask("s3")
            yield server


@pytest.fixture
def aws(moto):
    with Relay(moto) as relay:
        yield relay


class Plans:
    """Runs plans in the test's folder, and without a dry pass unless told otherwise."""

    def __init__(self, folder, aws):
        self.folder = folder
        venv = virtual_environment("kingpin")
        self.env = aws.environment | {"VIRTUAL_ENV": venv, "PYTHONPATH": folder, "SKIP_DRY": "1"}

    def write(self, name, value):
        (self.folder / name).write_text(json.dumps(value))
        return name

    def run(self, plan, *flags, status=0, **env):
        """Returns the log."""
        words = ["run", "--script", self.write("plan.json", plan), *flags]
        done = run_cli(*words, env=self.env | env, cwd=self.folder, timeout=MOTO_PATIENCE)
        assert done.returncode == status, done.stderr
        return done.stderr

    def workers(self):
        """The live workers of this test's plan."""
        titles = {pid: proc.title(pid) for pid in proc.descendants(os.getpid())}
        workers = [pid for pid, title in titles.items() if title.startswith("mwpool: worker")]
        return [pid for pid in workers if "mwpool.store" not in titles[pid]]


@pytest.fixture
def plans(serve, folder, aws):
    """`serve` starts nothing here, but fails the test if a process is left."""
    return Plans(folder, aws)


def actor(kind, keys=None, **options):
    return {"actor": kind, "options": options} | (keys or {})


def stack(kind, name, keys=None, **options):
    return actor(f"aws.cloudformation.{kind}", keys, name=name, region=REGION, **options)


def bucket(name, keys=None, **options):
    return actor("aws.s3.Bucket", keys, name=name, region=REGION, **options)


def policy(action):
    statement = {"Effect": "Allow", "Action": action, "Resource": "*"}
    return {"Version": "2012-10-17", "Statement": [statement]}


def test_a_deployment_is_rehearsed_made_and_taken_down(plans, aws, moto):
    template = plans.write("template.json", TEMPLATE | {"Description": "for %TEAM%"})
    reader = plans.write("reader.json", policy("s3:%VERB%"))
    acts = [
        stack("Stack", "{NAME}-stack", template=template),
        actor("aws.iam.User", name="{NAME}-user", inline_policies=reader),
        bucket("{NAME}-files", versioning=True, tags=[{"key": "team", "value": "%TEAM%"}]),
    ]
    inner = plans.write("inner.json", actor("group.Async", acts=acts, contexts=[{"NAME": "shop"}]))
    plan = actor("misc.Macro", macro=inner, tokens={"VERB": "GetObject"})
    env = {"TEAM": "blue", "KINGPIN_CFN_DEFAULT_ROLE_ARN": ROLE}

    assert "Would create User shop-user" in plans.run(plan, "--dry", **env)
    reads = ("Get", "List", "Describe", "Validate", "GET", "HEAD")
    assert aws.actions and all(action.startswith(reads) for action in aws.actions)

    assert "left open" not in plans.run(plan, SKIP_DRY="no", **env)
    made = moto.ask("cloudformation", Action="DescribeStacks", StackName="shop-stack")
    assert "CREATE_COMPLETE" in made and "for blue" in made and ROLE in made
    kept = moto.ask("iam", Action="GetUserPolicy", UserName="shop-user", PolicyName="reader")
    assert "GetObject" in kept
    assert "Enabled" in moto.ask("s3", "/shop-files?versioning")
    assert "blue" in moto.ask("s3", "/shop-files?tagging")

    user = actor("aws.iam.User", name="shop-user", state="absent")
    plans.run([stack("Delete", "shop-stack"), user, bucket("shop-files", state="absent")], **env)
    assert "shop-stack" not in moto.ask("cloudformation", Action="DescribeStacks")
    assert "shop-user" not in moto.ask("iam", Action="ListUsers")
    assert "shop-files" not in moto.ask("s3")


def test_a_hosted_actor_that_cannot_be_built_stops_the_plan_before_it_starts(plans, aws, folder):
    first = actor("aws.iam.User", name="never")
    skipped = stack("Stack", "never", {"condition": False}, template="absent.json")
    assert "absent.json" in plans.run([first, skipped], status=2)
    bare = [sys.executable, "-m", "venv", "--without-pip", folder / "bare"]
    subprocess.run(bare, check=True, timeout=PATIENCE)
    assert "pip install kingpin" in plans.run(first, status=2, VIRTUAL_ENV=folder / "bare")
    assert aws.actions == []


def test_one_worker_uses_its_api_queue_for_one_actor_after_another(plans, aws):
    """The queue would hang on a second loop."""
    missing = stack("Delete", "missing", {"warn_on_failure": True, "timeout": PATIENCE})
    log = plans.run([missing] * 3, "--workers", "1")
    assert aws.actions == ["DescribeStacks"] * 3
    assert "Stack does not exist" in log and "timed out" not in log


def test_a_failing_iam_call_cancels_no_sibling_and_each_failure_is_told(plans, aws, moto):
    """With more calls than Kingpin has threads, some wait where a cancel would drop them."""
    files = [plans.write(f"p{number:02}.json", policy("s3:GetObject")) for number in range(30)]
    refused = []

    def meddle(call, forward):
        if call.action == "PutUserPolicy":
            refused.append(call.form["PolicyName"])
            place = refused.index(call.form["PolicyName"])
            if place < 2:
                return refusal(["AccessDenied", "MalformedPolicyDocument"][place])
            time.sleep(0.1)
        return None

    aws.meddle = meddle
    plan = actor("aws.iam.User", name="busy", inline_policies=files)
    summary = plans.run(plan, "--level", "error", status=2)
    assert "AccessDenied" in summary and "MalformedPolicyDocument" in summary
    assert moto.ask("iam", Action="ListUserPolicies", UserName="busy").count("<member>") == 28


def test_warn_on_failure_hides_refusals_but_not_a_worse_failure_beside_them(plans, aws):
    files = [plans.write(f"{name}.json", policy("s3:GetObject")) for name in ("first", "second")]
    plan = actor("aws.iam.User", {"warn_on_failure": True}, name="mixed", inline_policies=files)
    aws.meddle = lambda call, _: refusal("AccessDenied") if call.action == "PutUserPolicy" else None
    plans.run(plan)

    def refuse_then_garble(call, forward):
        if call.form.get("PolicyName") == "second":
            time.sleep(0.2)
            return 200, [], b"not XML"
        return refusal("AccessDenied") if call.action == "PutUserPolicy" else None

    aws.meddle = refuse_then_garble
    log = plans.run(plan, status=2, AWS_MAX_ATTEMPTS=1)
    assert "AccessDenied" in log and "ResponseParserError" in log


@pytest.mark.parametrize(
    ("error", "handled", "in_group", "status"),
    [
        ("InvalidCredentials", False, False, 2),
        ("InvalidCredentials", False, True, 2),
        ("InvalidCredentials", True, False, 0),
        ("OSError", False, False, 2),
        ("RecoverableActorFailure", False, False, 0),
    ],
)
def test_a_timeout_does_not_hide_a_tasks_worse_failure(
    plans, folder, error, handled, in_group, status
):
    write_code(folder, HALF_FAILED, "half.py")
    plan = actor("half.Hang", error=error, handled=handled)
    plan = actor("group.Sync", acts=[plan]) if in_group else plan
    log = plans.run(plan | {"timeout": SLACK, "warn_on_failure": True}, status=status)
    assert "timed out" in log
    assert ("the first task failed" in log) != handled


def test_a_worker_stuck_in_boto_is_killed_before_the_plan_goes_on(plans, aws, folder):
    def hold(call, forward):
        [pid] = plans.workers()
        (folder / "pid").write_text(str(pid))
        return aws.hold()

    aws.meddle = hold
    write_code(folder, SUCCESSOR, "successor.py")
    stuck = actor("aws.iam.User", {"timeout": LIMIT, "warn_on_failure": True}, name="stuck")
    assert "timed out" in plans.run([stuck, actor("successor.Check")], "--workers", "1")
    assert aws.actions == ["GetUser"]


def test_throttled_calls_keep_kingpins_back_off_until_the_timeout(plans, aws):
    times = []

    def throttle(call, forward):
        times.append((time.monotonic(), call.is_retry))
        return refusal("Throttling")

    aws.meddle = throttle
    # boto3 cannot be told to retry less than once, which takes up to a second each time.
    log = plans.run(stack("Delete", "any", {"timeout": LIMIT + 2}), status=2, AWS_MAX_ATTEMPTS=1)
    assert "timed out" in log
    pauses = [now - then for (then, _), (now, is_retry) in pairwise(times) if not is_retry]
    assert len(pauses) >= 2
    assert all(pause >= 0.25 * 2**index for index, pause in enumerate(pauses)), pauses


def test_endless_stack_polling_times_out_and_says_that_aws_may_go_on(plans, aws, moto):
    # Fetched ahead, since on a busy machine moto alone can take the whole of the actor's time.
    forms = {"ValidateTemplate": {"TemplateBody": json.dumps(TEMPLATE)}, "DescribeStacks": {}}
    replies = {
        action: moto.ask("cloudformation", Action=action, StackName="warm", **form)
        for action, form in forms.items()
    }

    def never_complete(call, forward):
        body = replies[call.action].replace("CREATE_COMPLETE", "DELETE_IN_PROGRESS")
        return 200, [], body.encode()

    aws.meddle = never_complete
    template = plans.write("template.json", TEMPLATE)
    log = plans.run(stack("Stack", "warm", {"timeout": LIMIT}, template=template), status=2)
    assert "Stack state is DELETE_IN_PROGRESS" in log
    assert "AWS may still be working" in log


def test_an_actor_whose_worker_dies_is_never_run_again(plans, aws, moto):
    def kill_at_tagging(call, forward):
        if call.action == "PUT /half-made?tagging":
            for pid in plans.workers():
                os.kill(pid, signal.SIGKILL)
            return aws.hold()
        return None

    aws.meddle = kill_at_tagging
    plan = bucket("half-made", {"warn_on_failure": True}, tags=[{"key": "a", "value": "b"}])
    assert "may have done part of its work" in plans.run(plan, status=2)
    assert aws.actions.count("GET /") == 1
    assert aws.actions[-1] == "PUT /half-made?tagging"
    assert "half-made" in moto.ask("s3")


def test_ctrl_c_does_not_wait_for_a_thread_stuck_in_boto(plans, aws, folder):
    aws.meddle = lambda call, forward: aws.hold()
    script = plans.write("plan.json", [actor("aws.iam.User", name=name) for name in "ab"])
    command = [MWPOOL, "run", "--script", script]
    with background(command, plans.env, cwd=folder) as process:
        wait_until(lambda: aws.calls, "the first call")
        [pid] = plans.workers()
        process.send_signal(signal.SIGINT)
        assert process.wait(1 + SLACK) == 130
    assert not proc.alive(pid)
    assert aws.actions == ["GetUser"]
