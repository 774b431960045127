"""What pip installs, from the wheel or from a git URL, works once the checkout has gone."""

import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from harness import ROOT, SANITIZED
from harness.build import environment
from harness.gateway import make_certificate
from harness.system import require_mount_namespace

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(SANITIZED, reason="nobody installs a sanitized build"),
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout to clone"),
    pytest.mark.timeout(3600),
    pytest.mark.xdist_group("wheel"),
]

PYTHONS = [sys.executable, *filter(None, os.environ.get("MWPOOL_TEST_PYTHONS", "").split(":"))]
TASKS = """
import importlib.util, sys, mwpool
def greet(name): return "hello " + name
def prefix(): return sys.prefix
def package(): return mwpool.__path__[0]
def has(name): return importlib.util.find_spec(name) is not None
"""
PROGRAM = """
import os, mwpool, mwpool.testing

with mwpool.testing.serve("tasks.py") as pool:
    assert pool.call("tasks.greet", "call") == "hello call"
    assert pool.submit("tasks.greet", "job").result(timeout=60) == "hello job"
    assert pool.call("tasks.package") == mwpool.__path__[0]
with mwpool.ProcessPoolExecutor(2) as executor:
    crash = executor.submit(os.abort)
    assert list(executor.map(lambda n: n * n, range(4))) == [0, 1, 4, 9]
    assert crash.exception().code == "crashed"
"""
# serve COMMAND...: starts a server, which `finish` stops.
SHELL = """
export MWPOOL_STATE_DIR=state
serve() { "$@" & server=$!; trap "kill $server" EXIT; }
await() { for _ in $(seq 600); do "$@" && return; sleep 0.1; done; return 1; }
finish() { trap - EXIT; kill $server; wait $server; }
"""
# A call, a job, sites and an executor, with the environment `venv` not activated.
TRY_IT = """
serve venv/bin/mwpool serve --python tasks.py --workers 1
await venv/bin/mwpool call tasks.greet you
test "$(readlink /proc/$server/exe)" = "$(venv/bin/mwpool --prefix)/bin/mwpool"
test "$(venv/bin/python -m mwpool call --raw tasks.prefix)" = "$PWD/venv"
test "$(venv/bin/mwpool job wait "$(venv/bin/mwpool job submit tasks.greet you)")" = '"hello you"'
finish
echo 'async def app(scope, receive, send): pass' >shop.py
venv/bin/mwpool web shop --check-config
venv/bin/mwpool web wsgiref.simple_server:demo_app --check-config
venv/bin/python program.py
"""


def shell(folder, script, *prefix, **variables):
    (folder / "tasks.py").write_text(TASKS)
    (folder / "program.py").write_text(PROGRAM)
    env = environment({"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", **variables})
    for name in ("PYTHONPATH", "MWPOOL_PROGRAM"):
        env.pop(name, None)
    subprocess.run([*prefix, "bash", "-euxc", SHELL + script], cwd=folder, env=env, check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """From a checkout that is configured in place, which the build must leave as it was."""
    folder = tmp_path_factory.mktemp("wheel")
    script = f"""
        git clone --quiet file://{ROOT} checkout && cd checkout
        autoreconf --install && ./configure --quiet
        git status --short --ignored >../before
        make wheel && mv wheel/*.whl .. && rmdir wheel
        git status --short --ignored | grep -v __pycache__ | diff ../before -
        cd .. && rm -rf checkout
    """
    shell(folder, script)
    [path] = folder.glob("mwpool-*-cp39-abi3-manylinux*.whl")
    return path


def install(requirement, python=sys.executable):
    return f"""
        {python} -m venv venv
        venv/bin/pip install --quiet --disable-pip-version-check '{requirement}'
    """


@pytest.mark.parametrize("python", PYTHONS)
def test_from_the_wheel(folder, wheel, python):
    shell(folder, install(wheel, python) + TRY_IT, VIRTUAL_ENV="/nowhere")


def test_from_a_git_url(folder):
    shell(folder, f"git clone --quiet file://{ROOT} checkout")
    shell(folder, install(f"git+file://{folder}/checkout"), CFLAGS="-O0")
    shutil.rmtree(folder / "checkout")
    shell(folder, TRY_IT)


def test_an_extra_brings_its_library(folder, wheel):
    shell(folder, install(f"{wheel}[zmq]") + "venv/bin/python -c 'import zmq'")


def test_the_wheel_holds_every_part_once_and_a_licence_for_each_library(wheel):
    with zipfile.ZipFile(wheel) as archive:
        paths = [Path(name) for name in archive.namelist()]
        [index] = (path for path in paths if path.name == "LIBRARIES.txt")
        rows = archive.read(str(index)).decode().partition("\n\n")[2].splitlines()
    names = [path.name for path in paths]
    modules = ("exec", "fault", "gateway", "http", "nats", "stdio", "store", "stress", "test")
    others = ("mwpool-stress", "mwpool-template", "mwpool-nats", "worker.h", "boot.py", "_app.py")
    for name in (*(f"{module}.so" for module in modules), *others):
        assert names.count(name) == 1, name

    packages = {name: package for name, package, _ in map(str.split, rows)}
    assert {f"{package}.txt" for package in packages.values()} <= set(names)
    assert "uthash.h" in packages and any("llhttp" in name for name in packages)
    assert "libwslay1" in packages.values()
    bundled = [path for path in paths if path.parent.name == "mwpool.libs"]
    assert len([name for name in packages if ".so" in name]) == len(bundled) > 0


def test_a_worker_on_another_python_gets_the_package_and_nothing_beside_it(folder, wheel):
    script = f"""
        {sys.executable} -m venv --without-pip bare
        ln -s venv/bin/mwpool linked
        serve ./linked serve --python tasks.py --workers 1 --set interpreter=bare/bin/python
        await ./linked call tasks.greet you
        test "$(./linked call --raw tasks.package)" = "$(echo $PWD/venv/lib/*/site-packages/mwpool)"
        test "$(./linked call tasks.has msgpack)" = false
        finish
    """
    shell(folder, install(wheel) + script)


def test_c_builds_against_the_wheel_and_its_stacks_have_names(folder, wheel):
    shutil.copy(ROOT / "contrib/examples/calc.c", folder)
    (folder / "client.c").write_text("""
        #include <mwpool/client.h>
        int main(void)
        {
            struct mw_client *client = mw_client_open("unix:state/control.sock", 0);
            return mw_answer_code(mw_client_call(client, "test.ping", 0, 0, 0)) != MW_OK;
        }
    """)
    script = """
        . venv/bin/activate
        export PKG_CONFIG_PATH=$(mwpool --prefix)/lib/pkgconfig
        cc -shared -fPIC $(pkg-config --cflags mwpool) -o calc.so calc.c
        cc -o client client.c $(pkg-config --cflags --libs mwpool)
        serve mwpool serve --module test --module fault --module ./calc.so --timeout 1s
        ./client
        test "$(mwpool call calc.add 1 2)" = 3.0
        mwpool call fault.deadlock 2>said || grep wedged said
        await mwpool incidents $(grep -oP "incidents \\K[-0-9]+" said) >incident
        grep 'fault_deadlock at .*fault.c:[0-9]' incident
        grep 'src/worker/.*mwpool-template' incident
        finish
        mwpool-stress --duration 1s
    """
    shell(folder, install(wheel) + script)


@pytest.fixture
def debian_root():
    """Debian's base system and Python. It is kept in the user's cache."""
    require_mount_namespace()
    system = platform.freedesktop_os_release()
    if system["ID"] != "debian":
        pytest.skip("needs Debian")
    release = system["VERSION_CODENAME"]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mwpool")
    root /= f"debian-{release}"
    if not (root / "complete").exists():
        shutil.rmtree(root, ignore_errors=True)
        command = ["/usr/sbin/debootstrap", "--variant=minbase", "--include=python3", release, root]
        subprocess.run(command, check=True)
        (root / "complete").touch()
    return root


def test_on_a_debian_that_has_only_python(folder, wheel, debian_root, serve):
    """Its one authority is where Fedora keeps them, which Debian's libcurl does not know."""
    make_certificate(folder, "own")
    port = serve.port()
    (folder / "web.yaml").write_text(f"""
        listen:
          - {{endpoint: "http://127.0.0.1:{port}", tls_certificate: own.crt, tls_key: own.key}}
        pools: {{default: {{modules: [http], python: tls.py, workers: 1}}}}
    """)
    (folder / "tls.py").write_text("import ssl\ndef version(): return ssl.OPENSSL_VERSION\n")
    (folder / "inside").write_text(f"""{SHELL}
        cd {folder}
        python3 -m venv --without-pip venv
        venv/bin/python $(echo wheels/pip-*)/pip install -q --no-index --find-links wheels mwpool
        {TRY_IT}
        serve venv/bin/mwpool serve -c web.yaml
        await venv/bin/mwpool call tls.version
        venv/bin/mwpool call http.query url=https://localhost:{port}/healthz | grep '"status": *200'
        finish
    """)
    script = f"""
        {sys.executable} -m pip download --quiet --dest wheels pip {wheel}
        mkdir root layers && mount -t tmpfs none layers && mkdir layers/upper layers/work
        mount -t overlay none root \\
            -o lowerdir={debian_root},upperdir=layers/upper,workdir=layers/work
        mkdir root{folder} && mount --bind . root{folder}
        mount -t proc none root/proc && mount --rbind /dev root/dev
        echo '127.0.0.1 localhost' >root/etc/hosts
        rm -rf root/etc/ssl
        install -D own.crt root/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
        chroot root env -i PATH=/usr/bin:/bin bash -eux {folder}/inside
    """
    shell(folder, script, "unshare", "--mount", "--propagation", "private")
