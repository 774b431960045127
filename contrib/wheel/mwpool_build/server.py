"""Build the server with autotools, and install it in the shape of a wheel.

mwpool/            the package, which the server's workers use too
mwpool/_server/    a prefix: bin, include, lib and libexec
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from .tools import ROOT, fail, run

_PACKAGE = "/mwpool"
_PREFIX = f"{_PACKAGE}/_server"
# -g1 is what stacks need to name functions and lines, in a fraction of the room of -g.
_CFLAGS = "-O2 -g1"


def check_platform() -> None:
    if sys.platform != "linux":
        fail("it runs only on Linux.")
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        fail(f"it needs CPython with the GIL, which {sys.executable} is not.")


def check_tools() -> None:
    """Those without which configure cannot run, to name the libraries that are missing."""
    compiler = shlex.split(os.environ.get("CC") or "cc")[0]
    tools = {
        "autoreconf": "autoconf",
        "automake": "automake",
        "libtoolize": "libtool",
        "make": "make",
        "pkg-config": "pkg-config",
        compiler: "gcc",
    }
    missing = [f"{tool} (package {name})" for tool, name in tools.items() if not shutil.which(tool)]
    if missing:
        lines = map(str.split, (ROOT / "contrib/packages.txt").read_text().splitlines())
        packages = [words[1] for words in lines if words[:1] == ["build"]]
        packages.remove("libcmocka-dev")  # a wheel's build has no tests
        fail(
            f"these programs are missing: {', '.join(missing)}.\n"
            "On Debian or Ubuntu, this installs them and the libraries that it needs:\n"
            f"    sudo apt-get satisfy {shlex.join(packages)}"
        )


def _python_options() -> list[str]:
    """Any Python's headers will do. If this one has none, configure looks for the system's."""
    headers = Path(sysconfig.get_path("include"))
    if not (headers / "Python.h").exists() or len(str(headers).split()) > 1:
        return []
    return [f"PYTHON_CFLAGS=-I{headers}", "PYTHON_LIBS= "]


def build(source: Path) -> Path:
    folder = source / "build"
    folder.mkdir()
    run("autoreconf", "--install", cwd=source)
    run(
        "../configure",
        *("--quiet", "--enable-wheel", f"--prefix={_PREFIX}", f"--libdir={_PREFIX}/lib"),
        f"CFLAGS={os.environ.get('CFLAGS', _CFLAGS)}",
        *_python_options(),
        cwd=folder,
    )
    run("make", f"-j{len(os.sched_getaffinity(0))}", cwd=folder)
    return folder


def install(build: Path, contents: Path) -> Path:
    places = (f"DESTDIR={contents}", f"pypackagedir={_PACKAGE}")
    run("make", "--silent", "LIBTOOLFLAGS=--silent", "install", *places, cwd=build)
    prefix = Path(f"{contents}{_PREFIX}")
    for system_only in ("share", "lib/systemd", "lib/sysusers.d"):
        shutil.rmtree(prefix / system_only)
    for archive in list(contents.rglob("*.la")):
        archive.unlink()
    _make_library_movable(prefix / "lib")
    shutil.copy(ROOT / "contrib/wheel/_mwpool_commands.py", contents)
    return contents


def _make_library_movable(folder: Path) -> None:
    """A wheel can hold no symbolic link, and its place is unknown to the dynamic loader."""
    link = folder / "libmwpool.so"
    [soname] = (path for path in folder.glob("libmwpool.so.*") if path.is_symlink())
    soname.resolve().replace(soname)
    link.unlink()
    link.write_text(f"INPUT({soname.name})\n")

    description = folder / "pkgconfig/mwpool.pc"
    text = description.read_text().replace(_PREFIX, "${pcfiledir}/../..")
    description.write_text(text.replace("Libs: ", "Libs: -Wl,-rpath,${libdir} "))
