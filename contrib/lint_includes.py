#!/usr/bin/python3
"""Checks that the includes of the named C files point one way. Run it from the top of the tree."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder of src/ may include, as in the table of docs/architecture.md.
MAY_INCLUDE: dict[str, set[str]] = {
    "base": set(),
    "wire": {"base"},
    "channel": {"base", "wire"},
    "config": {"base", "wire"},
    "client": {"base", "wire"},
    "router": {"base", "wire", "channel"},
    "worker": {"base", "wire", "channel"},
    "supervisor": {"base", "wire", "channel", "config"},
    "plan": {"base", "wire", "config"},
    "cli": {"base", "wire", "channel", "config", "client", "plan", "router", "supervisor"},
}
SEARCH_PATH = (".", "include", "src", "workers")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def part_of(path: Path) -> str:
    """Such as src/router or stress."""
    return "/".join(path.parent.parts[: 2 if path.parts[0] in ("src", "workers") else 1])


def allowed_in(part: str) -> set[str]:
    top, _, name = part.partition("/")
    others = {
        "src": {f"src/{folder}" for folder in MAY_INCLUDE.get(name, ())},
        "workers": {"src/services/common"},
        "stress": {"src/base", "src/wire", "src/config"},
    }
    return {part, "include"} | others.get(top, set())


def headers(name: str, includer: Path) -> Iterator[Path]:
    """The file of ours that the compiler would find, if any, however its name is spelt."""
    for folder in (includer.parent, *SEARCH_PATH):
        if Path(folder, name).is_file():
            yield Path(os.path.relpath(Path(folder, name)))
            return


def faults(path: Path) -> Iterator[str]:
    part = part_of(path)
    if part == "tests":
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            for header in headers(match[1], path):
                if part_of(header) not in allowed_in(part):
                    yield f"{path}:{number}: {part} may not include {header}"


if __name__ == "__main__":
    paths = (Path(os.path.relpath(name)) for name in sys.argv[1:])
    sys.exit("\n".join(fault for path in paths for fault in faults(path)) or 0)
