"""What a newcomer does: follow the README, in the build tree or from an installed copy."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, PATIENCE, ROOT, SANITIZED, compile_module

README = (ROOT / "README.md").read_text()


def example(language, having=""):
    blocks = re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)
    return next(block for block in blocks if having in block)


def test_the_readme_serves_c_to_plain_zeromq(serve, folder):
    compile_module(example("c"), folder / "calc.so")
    endpoint = serve.endpoint("zmq+tcp")
    serve("--module", "calc.so", "--listen", endpoint)
    address = "tcp://127.0.0.1:7411"
    client = example("python", address).replace(address, endpoint.removeprefix("zmq+"))
    output = subprocess.check_output([sys.executable, "-c", client], text=True, timeout=PATIENCE)
    assert output == "[1, 1, None, 3.0]\n"
    assert f"# {output}" in client


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\| \[.*?\]\(docs/(.*?)\) \|", README))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}


@pytest.mark.skipif(SANITIZED, reason="nobody installs a sanitized build")
def test_an_installed_tree_serves_from_wherever_it_is_put(serve, folder, monkeypatch):
    make = ["make", "-s", "-C", BUILD, "install", f"DESTDIR={folder}/staged"]
    subprocess.run(make, check=True, timeout=300)
    tree = shutil.move(folder / "staged", folder / "moved")
    monkeypatch.setattr("harness.server.MWPOOL", next(tree.rglob("bin/mwpool")))

    search = {"PKG_CONFIG_PATH": next(tree.rglob("pkgconfig")), "PKG_CONFIG_SYSROOT_DIR": tree}
    query = ["pkg-config", "--cflags", "mwpool"]
    flags = subprocess.check_output(query, env=os.environ | search, text=True).split()
    (folder / "calc.c").write_text(example("c"))
    subprocess.run(
        ["cc", "-shared", "-fPIC", *flags, "-ocalc.so", "calc.c"], cwd=folder, check=True
    )
    (folder / "tasks.py").write_text("import mwpool\ndef home(): return mwpool.__file__\n")
    python = {"python": "tasks.py", "interpreter": sys.executable}
    pool = serve(pools={"default": {"modules": ["test", "calc.so"]}, "python": python})

    assert pool.call("test.ping") is True
    assert pool.call("calc.add", 1, 2) == 3
    assert pool.call("tasks.home").startswith(str(tree))


def test_configure_names_every_missing_library_and_its_package(folder):
    env = os.environ | {"PKG_CONFIG_LIBDIR": str(folder), "PKG_CONFIG_PATH": ""}
    done = subprocess.run(
        [ROOT / "configure"], cwd=folder, env=env, capture_output=True, text=True, timeout=150
    )
    assert done.returncode != 0
    for words in ("libzmq", "msgpack", "apt-get install", "libzmq3-dev", "libmsgpack-dev"):
        assert words in done.stderr
