"""Run the benchmark suites that are named, or all of them: `make bench SUITES="echo events"`."""

from __future__ import annotations

import importlib
import os
import platform
import resource
import sys
from pathlib import Path


def main(names: list[str]) -> int:
    known = sorted(path.stem for path in (Path(__file__).parent / "suites").glob("[a-z]*.py"))
    for name in set(names) - set(known):
        print(f"there is no suite named {name}; there are: {' '.join(known)}", file=sys.stderr)
        return 2
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    print(f"{len(os.sched_getaffinity(0))} CPUs, {platform.machine()}, Linux {platform.release()}")
    for name in names or known:
        importlib.import_module(f"suites.{name}").run()
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
