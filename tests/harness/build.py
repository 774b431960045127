"""Where the built product is, and how it was built."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MWPOOL_BUILD", ROOT / "build")).resolve()
MWPOOL = BUILD / "mwpool"

SANITIZED = any(
    program.is_file() and b"__asan_init" in program.read_bytes()
    for program in (MWPOOL, BUILD / ".libs/mwpool")
)
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")


def environment(extra=None):
    """The environment for a product process: ours, less anything that names another server."""
    unwanted = ("MWPOOL_CONNECT", "MWPOOL_STATE_DIR", "STATE_DIRECTORY", "NOTIFY_SOCKET")
    unwanted += ("PYTEST_ADDOPTS",)  # it chooses among our tests, not among those of a user
    env = {name: value for name, value in os.environ.items() if name not in unwanted}
    # Tests crash workers on purpose, and the pool has to see the signal itself.
    env["ASAN_OPTIONS"] = env.get("ASAN_OPTIONS", "") + ":handle_segv=0:handle_abort=0"
    return env | {name: str(value) for name, value in (extra or {}).items()}


def find_module(name):
    """The path of tests/modules/NAME.c as make built it."""
    for folder in ("tests/modules", "tests/modules/.libs"):
        path = BUILD / folder / f"{name}.so"
        if path.exists():
            return str(path)
    raise AssertionError(f"tests/modules/{name}.so is not built in {BUILD}; run contrib/check")


def compile_module(source, output, *flags):
    """Builds a module from C text, as a user would, and returns its path."""
    path = Path(output).with_suffix(".c")
    path.write_text(source)
    options = ["-shared", "-fPIC", "-g", "-D_GNU_SOURCE", f"-I{ROOT}/include"]
    subprocess.run(["cc", *options, "-o", output, path, *flags], check=True, timeout=120)
    return str(output)
