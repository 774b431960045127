"""The program that a Python pool's template runs, in the user's own interpreter.

Old interpreters must be able to parse this file, to be told that they are too old.
"""

import os
import sys

FOLDER = os.path.dirname(os.path.realpath(__file__))
# A wheel has this file inside the package, in _server/lib/mwpool/python.
PACKAGE = os.path.join(FOLDER, "mwpool")
if not os.path.isdir(PACKAGE):
    PACKAGE = os.path.normpath(os.path.join(FOLDER, "../../../.."))
OLDEST = (3, 9)


def check_version():
    # type: () -> None
    if tuple(sys.version_info) < OLDEST:
        version = sys.version.split()[0]
        sys.exit("mwpool needs Python 3.9 or later, but " + sys.executable + " is " + version)
    if sys.implementation.name != "cpython" or "t" in sys.abiflags:
        sys.exit("mwpool needs CPython with the GIL, which " + sys.executable + " is not")


def preload_sanitizer():
    # type: () -> None
    """An extension built with a sanitizer needs its runtime loaded first, so start again."""
    path = os.path.realpath(os.path.join(FOLDER, "sanitizer-runtime.so"))
    if not os.path.exists(path):
        return
    if os.environ.get("LD_PRELOAD") != path:
        # Python leaves much of its memory to the kernel at an exit.
        environment = dict(os.environ, LD_PRELOAD=path, LSAN_OPTIONS="detect_leaks=0")
        with open("/proc/self/cmdline", "rb") as file:  # with the interpreter's own flags
            os.execve(sys.executable, file.read().split(b"\0")[:-1], environment)
    del os.environ["LD_PRELOAD"]  # handlers' subprocesses have no use for it


def import_own_package():
    # type: () -> None
    """Import the server's own mwpool, whatever other one is installed, and expose no more."""
    import importlib.util

    for name in [name for name in sys.modules if name.partition(".")[0] == "mwpool"]:
        del sys.modules[name]  # a sitecustomize or a .pth file got there first
    spec = importlib.util.spec_from_file_location("mwpool", os.path.join(PACKAGE, "__init__.py"))
    assert spec and spec.loader
    sys.modules["mwpool"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["mwpool"])


check_version()
sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != FOLDER]
import_own_package()  # also for the children that multiprocessing spawns, which import this file

if __name__ == "__main__":
    preload_sanitizer()

    if sys.argv[1:] == ["executor"]:
        from mwpool._executor.template import main
    else:
        from mwpool._worker.template import main

    main()
elif __name__ == "__mp_main__":
    from mwpool._worker import sources

    sources.attach_to_parents()
