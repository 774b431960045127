"""What the build backend does short of compiling. test_wheel.py has the rest."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

sys.path.insert(0, str(ROOT / "contrib/wheel"))

import mwpool_build
from mwpool_build import licences, sources

needs_dpkg = pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs dpkg")


def refusal(function, *args):
    with pytest.raises(SystemExit) as caught:
        function(*args)
    return str(caught.value)


def test_missing_tools_are_named_at_once_with_the_way_to_the_client(folder, monkeypatch):
    (folder / "make").symlink_to(shutil.which("make"))
    monkeypatch.setenv("PATH", str(folder))
    said = refusal(mwpool_build.build_wheel, str(folder))
    for package in ("autoconf", "automake", "libtool", "pkg-config", "gcc"):
        assert f"(package {package})" in said
    assert "(package make)" not in said
    assert "libzmq3-dev" in said and "pip install ./src/python" in said
    assert "cmocka" not in said


def test_another_system_is_shown_the_way_to_the_client(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    said = refusal(mwpool_build.get_requires_for_build_wheel)
    assert "only on Linux" in said and "#subdirectory=src/python" in said


def test_an_editable_install_is_refused_with_what_to_do():
    assert "pip install -e src/python" in refusal(mwpool_build.get_requires_for_build_editable)


def test_a_wheel_needs_every_services_library_and_none_for_tests(folder):
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": ""}
    command = [ROOT / "configure", "--enable-wheel"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=150)
    assert done.returncode != 0
    packages = set(done.stderr.partition("apt-get install")[2].split())
    assert packages >= {"libzmq3-dev", "python3-dev", "libssl-dev", "libsqlite3-dev", "libnats-dev"}
    assert "libcurl4-openssl-dev" in packages and "cmocka" not in done.stderr


def test_without_wslay_the_gateway_is_left_out_and_the_library_named(folder):
    env = os.environ | {"ac_cv_header_wslay_wslay_h": "no"}
    command = [ROOT / "configure", "--with-llhttp"]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=150)
    assert done.returncode != 0
    assert "libwslay >= 1.1" in done.stderr and "libwslay-dev" in done.stderr


def test_the_products_of_a_build_in_place_are_not_copied(folder, monkeypatch):
    monkeypatch.setattr(sources, "ROOT", sources.copy(folder / "tree"))
    before = sorted(path.relative_to(sources.ROOT) for path in sources.ROOT.rglob("*"))
    for name in ("config.status", "src/base/buf.lo", "src/base/.deps/buf.Plo", "build/Makefile"):
        (sources.ROOT / name).parent.mkdir(exist_ok=True)
        (sources.ROOT / name).write_text("stale")
    for name in ("src/cli/main.o", "tests/base/test_text"):
        shutil.copy(shutil.which("true"), sources.ROOT / name)
    copy = sources.copy(folder / "copy")
    assert sorted(path.relative_to(copy) for path in copy.rglob("*")) == before


def as_bundled(library):
    name, _, rest = library.name.partition(".")
    return Path(f"{name}-{hashlib.sha256(library.read_bytes()).hexdigest()[:8]}.{rest}")


@needs_dpkg
def test_a_library_that_no_package_has_stops_the_build(folder):
    found = subprocess.check_output(["cc", "-print-file-name=libyaml.so"], text=True, timeout=60)
    packaged = Path(found.strip()).resolve()
    homemade = folder / packaged.name
    homemade.write_bytes(b"the same name, from elsewhere")
    said = refusal(licences.write, folder, [as_bundled(homemade)], folder)
    assert f"licence for {packaged.name}" in said

    licences.write(folder, [as_bundled(packaged)], folder)
    assert "Permission is hereby granted" in (folder / "libyaml-0-2.txt").read_text()
