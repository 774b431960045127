"""What it costs the store to start a job. The cost is counted, since a time would flake."""

import struct

import pytest
from harness import SANITIZED, compile_module
from harness.jobs import TASKS, hold, release
from harness.python import serve_python

# Adds up the instructions of SQLite's virtual machine, in the file `steps`.
COUNTER = """
#include <dlfcn.h>
#include <fcntl.h>
#include <sqlite3.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

int sqlite3_step(sqlite3_stmt *statement)
{
    static int (*step)(sqlite3_stmt *);
    static int64_t *total;

    if (step == NULL) {
        step = dlsym(RTLD_NEXT, "sqlite3_step");
        total = mmap(NULL, sizeof(*total), PROT_WRITE, MAP_SHARED, open(PATH, O_RDWR), 0);
    }
    int result = step(statement);
    *total += sqlite3_stmt_status(statement, SQLITE_STMTSTATUS_VM_STEP, 1);
    return result;
}
"""

METHODS = """
    for number in range(1000):
        app.method(f"m{number}")(lambda: None)
"""


@pytest.mark.skipif(SANITIZED, reason="ASan must be the first library loaded")
def test_a_backlog_costs_the_same_for_1000_methods_as_for_10(serve, folder):
    total = folder / "steps"
    total.write_bytes(bytes(8))
    flags = [f'-DPATH="{total}"', "-Wl,--no-as-needed", "-lsqlite3"]
    counter = compile_module(COUNTER, folder / "counter.so", *flags)
    client = serve_python(serve, TASKS + METHODS, env={"LD_PRELOAD": counter}).connect()

    def steps_for_each_job(methods, backlog):
        hold(client, folder, "once", f"first of {methods}")
        sent = [client.send("job.submit", f"m{number % methods}") for number in range(backlog)]
        last = client.gather(sent)[-1].unwrap()
        (before,) = struct.unpack("q", total.read_bytes())
        release(folder, f"first of {methods}")
        assert client.call("job.wait", last)["state"] == "done"
        (after,) = struct.unpack("q", total.read_bytes())
        return (after - before) / backlog

    few, many = steps_for_each_job(10, 200), steps_for_each_job(1000, 1000)
    assert client.call("job.counts")["done"] == 1202
    assert 0 < many < 1.5 * few
