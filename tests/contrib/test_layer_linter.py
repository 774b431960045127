"""contrib/lint_layers.py refuses a dependency that points the wrong way, however it is spelt."""

import subprocess

import pytest
from harness import PATIENCE, ROOT

HEADERS = (
    "src/base/buf.h",
    "src/router/router.h",
    "src/router/builtin/builtin.h",
    "src/router/core/core.h",
    "src/router/core/state/state.h",
    "src/router/doors/front.h",
    "src/services/gateway/routes.h",
    "src/services/jobs/engine/job.h",
    "src/services/jobs/sqlite/db.h",
    "src/worker/door.h",
    "src/worker/runtime.h",
)


def lint(folder, files, path):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    linter = [ROOT / "contrib/lint_layers.py", path]
    done = subprocess.run(linter, cwd=folder, capture_output=True, text=True, timeout=PATIENCE)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    ("path", "name", "allowed"),
    [
        ("src/wire/new.c", '"base/buf.h"', True),
        ("src/wire/new.c", "<stdio.h>", True),
        ("src/wire/new.c", '"router/router.h"', False),
        ("src/supervisor/watchdog/new.c", "<router/router.h>", False),
        ("src/wire/new.c", '"../router/router.h"', False),
        ("src/wire/new.c", '"base/../router/router.h"', False),
        ("src/wire/new.c", '"src/router/router.h"', False),
        ("src/router/doors/new.c", '"router/core/state/state.h"', True),
        ("src/router/core/policy/new.c", '"router/core/core.h"', False),
        ("src/router/core/new.c", '"router/builtin/builtin.h"', False),
        ("src/router/builtin/new.c", '"router/doors/front.h"', False),
        ("src/services/gateway/new.c", '"base/buf.h"', True),
        ("src/services/gateway/new.c", '"worker/door.h"', True),
        ("src/services/gateway/new.c", '"worker/runtime.h"', False),
        ("src/services/jobs/sqlite/new.c", '"services/jobs/engine/job.h"', True),
        ("src/services/jobs/engine/new.c", '"services/jobs/sqlite/db.h"', False),
        ("src/services/nats/new.c", '"services/gateway/routes.h"', False),
        ("src/unheard_of/new.c", '"base/buf.h"', False),
        ("workers/fault/new.c", '"base/buf.h"', False),
        ("include/mwpool/new.h", '"base/buf.h"', False),
        ("stress/new.c", '"router/router.h"', False),
    ],
)
def test_includes_point_one_way(tmp_path, path, name, allowed):
    status, errors = lint(tmp_path, dict.fromkeys((*HEADERS, path), f"#include {name}\n"), path)
    assert (status, errors.partition(" ")[0]) == ((0, "") if allowed else (1, f"{path}:1:"))


@pytest.mark.parametrize(
    ("body", "allowed"),
    [("first();", False), ("timer.fire = first;", False), ('/* first() */ log("first");', True)],
)
def test_the_cores_files_call_each_other_in_no_circle(tmp_path, body, allowed):
    files = {
        "src/router/core/state/a.c": "void first(void)\n{\n    second();\n}\n",
        "src/router/core/state/b.c": f"void second(void)\n{{\n    {body}\n}}\n",
    }
    status, errors = lint(tmp_path, files, "src/router/core/state/a.c")
    assert (status, "a.c" in errors and "b.c" in errors) == ((0, False) if allowed else (1, True))
