"""The build backend (PEP 517) by which pip and uv make a wheel of the autotools build.

It works on a copy of the sources, and so leaves the checkout as it was. Its tools are imported
late, since a frontend installs them only once it has asked what they are.
"""

from __future__ import annotations

import sys
import tarfile
import tempfile
from pathlib import Path

from . import bundle, metadata, server, sources
from .tools import ROOT, run_module


def get_requires_for_build_sdist(config_settings: object = None) -> list[str]:
    return (ROOT / "contrib/wheel/requirements.txt").read_text().splitlines()


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    server.check_platform()
    return get_requires_for_build_sdist()


def get_requires_for_build_editable(config_settings: object = None) -> list[str]:
    sys.exit(
        "mwpool's server is compiled, so it cannot be installed as editable.\n"
        "For an editable client alone: pip install -e src/python\n"
        "For all of it: run contrib/quickstart, set PYTHONPATH=build/python, and after each edit "
        "run make -C build"
    )


def build_editable(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> None:
    get_requires_for_build_editable()


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    return metadata.write_dist_info(Path(metadata_directory)).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    name = f"{metadata.stem()}.tar.gz"
    with tempfile.TemporaryDirectory(prefix="mwpool-") as work:
        tree = sources.copy(Path(work, metadata.stem()))
        (tree / "PKG-INFO").write_bytes(metadata.core())
        with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
            archive.add(tree, tree.name)
    return name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    server.check_platform()
    server.check_tools()
    is_bundled = bundle.is_wanted()
    with tempfile.TemporaryDirectory(prefix="mwpool-") as folder:
        work = Path(folder)
        build = server.build(sources.copy(work / "source"))
        contents = server.install(build, work / "contents")
        metadata.write_dist_info(contents)
        if is_bundled:
            contents = bundle.repair(contents, build, work)
        run_module("wheel", "pack", "--dest-dir", work, contents)
        [wheel] = work.glob("*.whl")
        Path(wheel_directory, wheel.name).write_bytes(wheel.read_bytes())
    return wheel.name
