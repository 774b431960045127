"""CPython's own tests of its executor, from libpython3.11-testsuite, pass against ours."""

import json
import re

import pytest
from harness.build import ROOT

BREAKS = "it expects the pool to break, where only that task fails"
PRIVATE = "it reads a private attribute"

# For each test that cannot pass: why, and the words that its failure must hold. The public part of
# each is tested below, or in test_executor_failures.py or test_executor_standard.py.
CANNOT_PASS = {
    "test_crash_at_task_unpickle": (BREAKS, "mwpool.Error: crashed"),
    "test_crash_during_func_exec_on_worker": (BREAKS, "mwpool.Error: crashed"),
    "test_crash_during_result_pickle_on_worker": (BREAKS, "mwpool.Error: crashed"),
    "test_shutdown_deadlock": (BREAKS, "mwpool.Error: crashed"),
    "test_error_at_task_unpickle": (BREAKS, "UnpicklingError"),
    "test_error_during_result_unpickle_in_result_handler": (BREAKS, "UnpicklingError"),
    "test_exit_at_task_unpickle": (BREAKS, "SystemExit"),
    "test_exit_during_result_unpickle_in_result_handler": (BREAKS, "SystemExit"),
    "test_context_manager_shutdown": (PRIVATE, "no attribute '_processes'"),
    "test_idle_process_reuse_multiple": (PRIVATE, "no attribute '_processes'"),
    "test_idle_process_reuse_one": (PRIVATE, "no attribute '_processes'"),
    "test_killed_child": (PRIVATE, "no attribute '_processes'"),
    "test_processes_terminate": (PRIVATE, "no attribute '_processes'"),
    "test_saturation": (PRIVATE, "no attribute '_processes'"),
    "test_shutdown_no_wait": (PRIVATE, "no attribute '_processes'"),
    # With the fork context it expects a refusal instead, for which our workers give no cause.
    "test_max_tasks_per_child": (PRIVATE, "no attribute '_processes'|ValueError not raised"),
    "test_max_tasks_per_child_defaults_to_spawn_context": (PRIVATE, "no attribute '_mp_context'"),
    "test_del_shutdown": (PRIVATE, "no attribute '_executor_manager_thread'"),
    "test_shutdown_deadlock_pickle": (PRIVATE, "no attribute '_executor_manager_thread'"),
}

# These skip themselves, with the standard executor too.
SKIPPED = {"test_hang_gh83386", "test_max_workers_too_large"}
SKIPPED_WITH_FORK = {
    "test_idle_process_reuse_multiple",
    "test_idle_process_reuse_one",
    "test_max_tasks_early_shutdown",
}


def outcomes_of(scripts, patterns):
    """The tests mostly sleep, so each pattern has a process of its own."""
    source = (ROOT / "tests/harness/cpython_runner.py").read_text()
    reports = [scripts.folder / f"report{index}.json" for index in range(len(patterns))]
    runs = [
        scripts.start(source, prelude="", env={"REPORT": report, "PATTERN": pattern})
        for report, pattern in zip(reports, patterns)
    ]
    outcomes = {}
    for run, report in zip(runs, reports):
        _, errors = run.communicate(timeout=500)
        assert run.returncode == 0, errors
        assert (found := json.loads(report.read_text()))
        outcomes |= found
    return outcomes


def surprises(outcomes, skipped):
    def is_expected(method, outcome):
        if method in skipped:
            return outcome == "skipped"
        if method in CANNOT_PASS:
            return re.search(CANNOT_PASS[method][1], outcome)
        return outcome == "passed"

    return "\n".join(
        f"{name}: {outcome}"
        for name, outcome in outcomes.items()
        if not is_expected(name.partition(".")[2], outcome)
    )


def test_those_that_can_pass_do(scripts):
    can_pass = rf"ProcessPoolSpawn(?!.*\.({'|'.join(CANNOT_PASS)})$)"
    classes = ["Wait", "ProcessPoolExecutor|As", "(?!Wait|ProcessPoolExecutor|As)"]
    outcomes = outcomes_of(scripts, [f"{can_pass}({each})" for each in classes])
    assert not (found := surprises(outcomes, SKIPPED)), found
    assert len(outcomes) >= 40


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("method", ["Fork", "Forkserver", "Spawn"])
def test_the_table_is_exact_for_each_start_method(scripts, method):
    outcomes = outcomes_of(scripts, [f"ProcessPool{method}[A-Z]"])
    skipped = SKIPPED | SKIPPED_WITH_FORK if method == "Fork" else SKIPPED
    assert not (found := surprises(outcomes, skipped)), found
    assert {*CANNOT_PASS, *skipped} <= {name.partition(".")[2] for name in outcomes}


def test_a_crash_or_an_exit_amid_pickling_fails_only_its_task(scripts):
    scripts.run("""
        class CrashesAtPickle:
            def __reduce__(self):
                os.abort()

        class AtUnpickle:
            def __init__(self, ending):
                self.ending = ending

            def __reduce__(self):
                return self.ending, ()

        with ProcessPoolExecutor(2) as pool:
            crashes = pool.submit(CrashesAtPickle), pool.submit(id, AtUnpickle(os.abort))
            exits = pool.submit(AtUnpickle, sys.exit), pool.submit(id, AtUnpickle(sys.exit))
            assert [future.exception().code for future in crashes] == ["crashed"] * 2
            assert [type(future.exception()) for future in exits] == [SystemExit] * 2
            assert pool.submit(abs, -1).result() == 1
    """)


def test_after_a_shutdown_every_worker_serves_and_every_task_ends(scripts):
    scripts.run("""
        import threading

        pool = ProcessPoolExecutor(3)
        workers = pool.map(kit.hold, ["all"] * 45)
        kit.until(lambda: len(kit.marks("all")) == 3)
        crash, unpicklable = pool.submit(os.abort), pool.submit(id, threading.Lock())
        pool.shutdown(wait=False)
        kit.mark("all.go")
        assert len(set(workers)) == 3
        assert crash.exception().code == "crashed" and type(unpicklable.exception()) is TypeError
        kit.until(lambda: not kit.children() and threading.active_count() == 1)
    """)
