"""Real Salt for the tests. The sites themselves are shared with the benchmark."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from harness import python
from harness.build import MWPOOL, ROOT

sys.path.append(str(ROOT / "stress/bench"))

from salt_site import PING, Site, install_package

__all__ = ["PING", "SERIES", "SITES", "Site", "new_site", "salt_package", "virtual_environment"]


def _case(value, name, series):
    """The tests of a group go to one runner, so they can share a master."""
    marks = [pytest.mark.salt, pytest.mark.xdist_group(name)]
    return pytest.param(value, id=name, marks=marks + [pytest.mark.slow] * (series == 3006))


SERIES = [_case(series, str(series), series) for series in (3008, 3006)]
SITES = [
    _case((series, transport), f"{series}-{transport}", series)
    for series in (3008, 3006)
    for transport in ("zeromq", "tcp")
]


@pytest.fixture(scope="session")
def salt_package():
    """contrib/salt as pip installs it, where any user can read it."""
    folder = Path(tempfile.mkdtemp(prefix="mwsalt", dir="/tmp"))
    folder.chmod(0o755)
    install_package(folder)
    yield folder
    shutil.rmtree(folder)


def virtual_environment(series):
    return python.virtual_environment(f"salt-{series}")


def new_site(series, package, **settings):
    return Site(virtual_environment(series), package, MWPOOL, **settings)
