"""A small C module that a test can deploy in several versions."""

import shutil

from harness.build import BUILD, compile_module

SOURCE = """
#include <fcntl.h>
#include <mwpool/worker.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void load(void) { %s; }
static void version(struct mw_request *request) { mw_return(request, mw_int(%d)); }
static void pid(struct mw_request *request) { mw_return(request, mw_int(getpid())); }
static void retire(struct mw_request *request) { mw_retire(); pid(request); }

static const struct mw_method methods[] = {
    {"app.version", version}, {"app.pid", pid}, {"app.retire", retire}, {NULL}};
MW_MODULE(.methods = methods);
"""

# For `at_load`: waits for as long as the file `gate` is in the server's directory.
WAIT_AT_GATE = 'while (access("gate", F_OK) == 0) usleep(2000)'


def deploy(folder, version, at_load=""):
    """Puts app.so in place as a deploy would, by renaming. `at_load` is a C statement."""
    compile_module(SOURCE % (at_load, version), folder / "next.so")
    return str((folder / "next.so").replace(folder / "app.so"))


def copy_programs(folder):
    """A copy of the server that the test may alter or hand to another user. Returns its path."""
    # By libbase.la the program knows that its template lies beside it.
    for name in ("mwpool", "mwpool-template", "libbase.la"):
        shutil.copy(BUILD / name, folder)
    (folder / "modules/.libs").mkdir(parents=True, exist_ok=True)
    for store in BUILD.glob("modules/.libs/store.so"):
        shutil.copy(store, folder / "modules/.libs")
    return folder / "mwpool"
