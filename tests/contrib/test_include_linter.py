"""contrib/lint_includes.py refuses an include that points the wrong way, however it is spelt."""

import subprocess

import pytest
from harness import PATIENCE, ROOT

HEADERS = (
    "src/base/buf.h",
    "src/router/router.h",
    "src/services/common/util.h",
    "src/services/nats/link.h",
)


@pytest.mark.parametrize(
    ("path", "name", "allowed"),
    [
        ("src/wire/new.c", '"base/buf.h"', True),
        ("src/wire/new.c", "<stdio.h>", True),
        ("src/services/jobs/new.c", '"common/util.h"', True),
        ("src/wire/new.c", '"router/router.h"', False),
        ("src/supervisor/policy/new.c", "<router/router.h>", False),
        ("src/wire/new.c", '"../router/router.h"', False),
        ("src/wire/new.c", '"base/../router/router.h"', False),
        ("src/wire/new.c", '"src/router/router.h"', False),
        ("src/wire/new.c", '"src/services/common/util.h"', False),
        ("include/mwpool/new.h", '"base/buf.h"', False),
        ("src/services/jobs/new.c", '"base/buf.h"', False),
        ("src/services/jobs/new.c", '"nats/link.h"', False),
        ("stress/new.c", '"router/router.h"', False),
    ],
)
def test_includes_point_one_way(tmp_path, path, name, allowed):
    for each in (*HEADERS, path):
        (tmp_path / each).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / each).write_text(f"#include {name}\n")
    linter = [ROOT / "contrib/lint_includes.py", path]
    done = subprocess.run(linter, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr.partition(" ")[0]) == (
        (0, "") if allowed else (1, f"{path}:1:")
    )
