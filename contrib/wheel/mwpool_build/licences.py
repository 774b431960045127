"""Collect the licence of each library in the wheel, from the Debian package that it came in."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
from pathlib import Path

from .tools import fail

# Libraries that are compiled in, and not linked, by the file that the compiler reads.
_COMPILED_IN = re.compile(r"(?<!\S)/\S+/(?:uthash\.h|llhttp\.c)\b")
_COMMON = Path("/usr/share/common-licenses")
_DOCS = Path("/usr/share/doc")
_HEADING = """\
The libraries in this wheel: each one's file, Debian package, and source package with its version.
PACKAGE.txt has its licence, and common-licenses has the texts that those refer to.
`apt-get source SOURCE=VERSION` gets its source.

"""


def _query(*arguments: str) -> str:
    command = ["dpkg-query", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def _package_of(name: str, digest: str) -> str | None:
    """The one that has a file of this name and content, and not merely of this name."""
    for package, path in re.findall(r"^(\S+): (/.*)$", _query("--search", f"*/{name}"), re.M):
        if Path(path).is_file() and _digest(Path(path)).startswith(digest):
            return str(package)
    return None


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _bundled(library: Path) -> tuple[str, str]:
    """auditwheel calls its copy of NAME.REST NAME-DIGEST.REST."""
    marked, _, rest = library.name.partition(".")
    name, _, digest = marked.rpartition("-")
    return f"{name}.{rest}", digest


def _compiled_in(build: Path) -> list[tuple[str, str]]:
    records = (path.read_text() for path in build.rglob(".deps/*.P*o"))
    paths = {Path(found) for record in records for found in _COMPILED_IN.findall(record)}
    return [(path.name, _digest(path)) for path in sorted(paths)]


def _copy_licence(package: str, target: Path) -> bool:
    name = package.partition(":")[0]
    licence = _DOCS / name / "copyright"
    if not licence.is_file():
        return False
    shutil.copy(licence, target / f"{name}.txt")
    return True


def write(target: Path, libraries: list[Path], build: Path) -> None:
    lines, unknown = [], []
    for name, digest in [*map(_bundled, libraries), *_compiled_in(build)]:
        package = _package_of(name, digest)
        if package is not None and _copy_licence(package, target):
            row = "--showformat=${Package} ${source:Package}=${source:Version}"
            lines.append(f"{name} {_query('--show', row, package)}\n")
        else:
            unknown.append(name)
    if unknown:
        fail(
            f"no Debian package here has a licence for {', '.join(unknown)}.\n"
            "With MWPOOL_BUNDLE=0, pip makes a wheel that uses this machine's libraries."
        )
    shutil.copytree(_COMMON, target / _COMMON.name)
    (target / "LIBRARIES.txt").write_text(_HEADING + "".join(lines))
