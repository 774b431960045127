"""A script: runs CPython's installed tests of ProcessPoolExecutor, with ours in its place.

$PATTERN chooses the tests by name. The file $REPORT gets JSON, which gives for each "passed",
"skipped", or the traceback of its failure.
"""

import concurrent.futures
import gc
import json
import os
import re
import threading
import unittest

import mwpool
from test import support
from test.support import script_helper

# Some tests start an interpreter, which ignores the environment.
SUBSTITUTE = f"""\
import concurrent.futures, sys
sys.path.insert(0, {os.path.dirname(os.path.dirname(mwpool.__file__))!r})
import mwpool
concurrent.futures.ProcessPoolExecutor = mwpool.ProcessPoolExecutor
"""


def substitute():
    concurrent.futures.ProcessPoolExecutor = mwpool.ProcessPoolExecutor
    original = script_helper.assert_python_ok

    def assert_python_ok(flag, code, **keywords):
        assert flag == "-c"
        return original(flag, SUBSTITUTE + code, **keywords)

    script_helper.assert_python_ok = assert_python_ok


def each_test(suite):
    for item in suite:
        yield from each_test(item) if isinstance(item, unittest.TestSuite) else [item]


def end_abandoned_executors():
    """Or the next test would be blamed for their threads."""
    gc.collect()
    for thread in threading.enumerate():
        if thread is not threading.main_thread():
            thread.join(support.SHORT_TIMEOUT)
    gc.collect()


def outcome_of(test):
    assert test.executor_type is mwpool.ProcessPoolExecutor
    result = unittest.TestResult()
    support.environment_altered = False
    test.run(result)
    faults = "".join(text for _, text in result.errors + result.failures)
    if faults:
        end_abandoned_executors()
        return faults
    if support.environment_altered:
        return "it left a thread or a process behind"
    return "skipped" if result.skipped else "passed"


def main(report, pattern):
    substitute()
    support.verbose = 0
    from test import test_concurrent_futures

    suite = unittest.defaultTestLoader.loadTestsFromModule(test_concurrent_futures)
    tests = {f"{type(test).__name__}.{test._testMethodName}": test for test in each_test(suite)}
    outcomes = {name: outcome_of(test) for name, test in tests.items() if re.match(pattern, name)}
    with open(report, "w") as file:
        json.dump(outcomes, file)


if __name__ == "__main__":
    main(os.environ["REPORT"], os.environ["PATTERN"])
