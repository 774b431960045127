#!/usr/bin/python3
"""Checks that the includes of the named C files point one way. Run it from the top of the tree."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Which folders of src/ each may include, besides itself. include/ and workers/ may include none.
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
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')


def allowed_in(path: Path) -> set[str]:
    if path.parts[0] == "src":
        return MAY_INCLUDE.get(path.parts[1], set()) | {path.parts[1]}
    return set()


def faults(path: Path) -> Iterator[str]:
    if path.parts[0] in ("tests", "stress"):
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        folder = match[1].split("/")[0]
        if folder == ".." or (Path("src", match[1]).exists() and folder not in allowed_in(path)):
            yield f"{path}:{number}: {path.parent} may not include {match[1]}"


if __name__ == "__main__":
    sys.exit("\n".join(fault for name in sys.argv[1:] for fault in faults(Path(name))) or 0)
