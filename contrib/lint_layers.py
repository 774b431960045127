#!/usr/bin/python3
"""Checks that the named C files depend only on lower layers. Run it from the top of the tree."""

import os
import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

# What each layer stands on, as in docs/architecture.md. It may include those, all that they stand
# on, and the public headers. A file is in the layer with the longest path that leads to it, and a
# folder of src or workers that is not named here is a layer that stands on nothing.
STANDS_ON: dict[str, list[str]] = {
    "src/wire": ["src/base"],
    "src/channel/access.h": ["src/wire"],
    "src/channel": ["src/channel/access.h"],
    "src/config": ["src/wire"],
    "src/client": ["src/wire"],
    "src/plan": ["src/config"],
    "src/supervisor": ["src/channel", "src/config"],
    "src/worker/door.h": ["src/wire"],
    "src/worker/program.h": ["src/base"],
    "src/worker": ["src/channel", "src/worker/door.h", "src/worker/program.h"],
    "src/router/core/state": ["src/channel"],
    "src/router/core/policy": ["src/router/core/state"],
    "src/router/core": ["src/router/core/policy"],
    "src/router/builtin": ["src/router/core"],
    "src/router/doors": ["src/router/builtin"],
    "src/router": ["src/router/doors"],
    "src/services/common": ["src/worker/door.h"],
    "src/services/gateway": ["src/services/common", "src/channel/access.h"],
    "src/services/gateway/site": ["src/services/gateway"],
    "src/services/gateway/gateway.c": ["src/services/gateway/site"],
    "src/services/nats": ["src/services/common"],
    "src/services/jobs/engine": ["src/services/common"],
    "src/services/jobs/sqlite": ["src/services/jobs/engine"],
    "src/services/jobs/jetstream": ["src/services/jobs/engine", "src/services/nats"],
    "src/services/nats/nats.c": ["src/services/jobs/jetstream"],
    "src/cli": ["src/client", "src/plan", "src/router", "src/supervisor"],
    "workers/exec": ["src/base"],
    "workers/http_client": ["src/base"],
    "workers/stdio": ["src/wire", "src/worker/program.h"],
    "workers/python": ["src/wire"],
    "stress": ["src/client", "src/config"],
}
# Their files share a header for each layer, so includes cannot show a circle among them.
CALLS_POINT_ONE_WAY = ("src/router/core", "src/router/builtin")

SEARCH_PATH = (".", "include", "src")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)')
DEFINITION = re.compile(r"^(?!static)\w[^;=(]*\b(\w+)\([^;{]*\)\n\{", re.MULTILINE)
COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\])*"', re.DOTALL)


def layer_of(path: Path) -> str:
    named = (str(each) for each in (path, *path.parents) if str(each) in STANDS_ON)
    return next(named, "/".join(path.parts[: 2 if path.parts[0] in ("src", "workers") else 1]))


def allowed_in(layer: str) -> set[str]:
    return {layer, "include"}.union(*map(allowed_in, STANDS_ON.get(layer, ())))


def headers(name: str, includer: Path) -> Iterator[Path]:
    """The file of ours that the compiler would find, if any, however its name is spelt."""
    for folder in (includer.parent, *SEARCH_PATH):
        if Path(folder, name).is_file():
            yield Path(os.path.relpath(Path(folder, name)))
            return


def wrong_includes(path: Path) -> Iterator[str]:
    layer = layer_of(path)
    if layer == "tests":
        return
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := INCLUDE.match(line):
            for header in headers(match[1], path):
                if layer_of(header) not in allowed_in(layer):
                    yield f"{path}:{number}: {layer} may not include {header}"


def circles() -> Iterator[str]:
    paths = (path for folder in CALLS_POINT_ONE_WAY for path in sorted(Path(folder).rglob("*.c")))
    code = {str(path): COMMENT_OR_STRING.sub("", path.read_text()) for path in paths}
    home = {name: path for path, text in code.items() for name in DEFINITION.findall(text)}
    uses = {
        path: {home[word] for word in re.findall(r"\w+", text) if word in home} - {path}
        for path, text in code.items()
    }
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        yield f"these files call each other in a circle: {', '.join(error.args[1][1:])}"


if __name__ == "__main__":
    named = [Path(os.path.relpath(name)) for name in sys.argv[1:]]
    faults = [fault for path in named for fault in wrong_includes(path)]
    sys.exit("\n".join([*faults, *circles()]) or 0)
