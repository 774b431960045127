"""Each way of installing gives a server that works once the checkout has gone."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import ROOT, SANITIZED, run_cli
from harness.system import require_mount_namespace

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(SANITIZED, reason="nobody installs a sanitized build"),
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout to clone"),
    pytest.mark.timeout(3600),
]

MAKE = f"make -j{len(os.sched_getaffinity(0))}"
# What a new user does next, with nothing but what was installed.
TRY_IT = """
cd "$work"
echo 'def greet(name): return "hello " + name' >tasks.py
cc -shared -fPIC $(pkg-config --cflags mwpool) -o calc.so calc.c
cat >client.c <<'END'
#include <mwpool/client.h>
int main(void)
{
    struct mw_client *client = mw_client_open("unix:state/control.sock", 0);
    return mw_answer_code(mw_client_call(client, "test.ping", 0, 0, 0)) != MW_OK;
}
END
cc -o client client.c $(pkg-config --cflags --libs mwpool)
cat >mwpool.yaml <<END
pools:
  default: {modules: [test, ./calc.so], workers: 1}
  python: {python: tasks.py, interpreter: $python, workers: 1}
END
export MWPOOL_STATE_DIR=state
mwpool serve -c mwpool.yaml &
trap "kill $!" EXIT
./client
test "$(mwpool call calc.add 1 2)" = 3.0
test "$(mwpool call --raw tasks.greet you)" = "hello you"
trap - EXIT
mwpool stop
wait $!
man -w mwpool mwpool.yaml
runtime=$(find $(mwpool --prefix)/lib -maxdepth 3 -path '*/mwpool/python')
ls $runtime/mwpool/_executor/__pycache__/template.*.pyc
PYTHONPATH=$runtime $python -c '
import mwpool
assert mwpool.ProcessPoolExecutor(1).submit(abs, -1).result() == 1'
"""


@pytest.fixture
def shell(folder):
    """Runs a script in `checkout`, a clone of the last commit."""
    shutil.copy(ROOT / "contrib/examples/calc.c", folder)
    env = os.environ | {"work": str(folder), "python": sys.executable}

    def run(script, *prefix):
        cwd = folder / "checkout" if (folder / "checkout").exists() else folder
        subprocess.run([*prefix, "bash", "-euxc", script], cwd=cwd, env=env, check=True)

    run(f"git clone --quiet file://{ROOT} checkout")
    run("autoreconf --install")
    return run


def try_prefix(shell, prefix):
    shell(f"""
        export PATH={prefix}/bin:/usr/bin:/bin MANPATH={prefix}/share/man
        export PKG_CONFIG_PATH={prefix}/lib/pkgconfig LD_LIBRARY_PATH={prefix}/lib
        systemd-analyze verify {prefix}/lib/systemd/system/mwpool.service
        test -f {prefix}/share/bash-completion/completions/mwpool
        {TRY_IT}""")


def install(prefix):
    """In a folder as deep as distcheck's, so that a compiler cache serves all three builds."""
    return f"""
        mkdir -p build/sub && cd build/sub
        ../../configure --quiet --prefix={prefix} CFLAGS=-O0
        {MAKE} -s install
    """


def test_from_a_git_url(shell, folder):
    shell(install(folder / "prefix"))
    shutil.rmtree(folder / "checkout")
    try_prefix(shell, folder / "prefix")


def test_with_nothing_optional_it_serves_and_names_what_it_lacks(shell, serve, folder, monkeypatch):
    shell(f"""
        ./configure --quiet --enable-werror --prefix={folder}/prefix CFLAGS=-O0 \\
            --without-{{jemalloc,python,llhttp,sqlite,curl,nats}}
        {MAKE} -s install
    """)
    shutil.rmtree(folder / "checkout")
    monkeypatch.setattr("harness.server.MWPOOL", folder / "prefix/bin/mwpool")
    pool = serve()
    assert pool.call("test.ping") is True
    for command in ("job list", "events --since 1h"):
        assert "needs SQLite" in pool.cli(*command.split()).stderr
    for flag, library in {
        "--python=tasks.py": "Python's headers",
        "--module=http": "libcurl",
        "--listen=http://127.0.0.1:0": "llhttp",
        "--listen=nats://127.0.0.1:1/app": "libnats",
        "--set=jobs.keep=1d": "SQLite",
    }.items():
        done = run_cli("serve", "--state-dir", folder / "state", flag)
        assert done.returncode == 2 and library in done.stderr, done.stderr
    shell(f"""
        status=0
        {folder}/prefix/bin/mwpool-stress --scenario jobs 2>said || status=$?
        test $status = 2 && grep SQLite said
    """)


def test_from_a_tarball_that_passes_distcheck_and_lacks_no_file(shell, folder):
    shell(f"""
        ./configure --quiet
        {MAKE} -s distcheck VERBOSE=1 DISTCHECK_CONFIGURE_FLAGS=CFLAGS=-O0
        git ls-files | grep -v '^\\.\\(git\\|ci\\)' | sort >../tracked
        tar -tf mwpool-*.tar.gz | cut -d/ -f2- | sort | comm -23 ../tracked - >../left-out
        mv mwpool-*.tar.gz ..
    """)
    assert (folder / "left-out").read_text() == ""
    shutil.rmtree(folder / "checkout")
    shell(f"tar -xf mwpool-*.tar.gz && cd mwpool-*/ {install(folder / 'prefix')}")
    shell("rm -r mwpool-*")
    try_prefix(shell, folder / "prefix")


def test_from_debian_packages_that_lintian_accepts(shell, folder):
    require_mount_namespace()
    shell("""
        ./configure --quiet
        DEB_BUILD_OPTIONS="nocheck noautodbgsym parallel=$(nproc)" make -s deb
        mv deb ..
    """)
    shutil.rmtree(folder / "checkout")
    shell("lintian --fail-on error,warning deb/*.changes")
    # dpkg writes to layers that only this namespace sees, and finds no systemd under /run.
    shell(
        f"""
        mkdir layers && mount -t tmpfs none layers && mount -t tmpfs none /run
        for top in etc usr var; do
            mkdir layers/$top layers/$top.work
            mount -t overlay none /$top \\
                -o lowerdir=/$top,upperdir=$work/layers/$top,workdir=$work/layers/$top.work
        done
        export PATH=/usr/sbin:/usr/bin:/sbin:/bin
        dpkg --install deb/*.deb
        id mwpool
        systemd-analyze verify mwpool.service
        mwpool check -c /etc/mwpool/mwpool.yaml
        {TRY_IT}
        dpkg --purge mwpool libmwpool-dev libmwpool0
        test -z "$(find layers/etc layers/usr -name '*mwpool*')"
        """,
        *("unshare", "--mount", "--propagation", "private"),
    )
