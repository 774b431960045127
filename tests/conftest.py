"""The fixtures of every test that runs a real server. See tests/harness."""

import contextlib
import resource
import shutil
import signal
import socketserver
import tempfile
import threading
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Launcher, proc  # noqa: E402
from harness.gateway import Gateway  # noqa: E402
from harness.jobs import JetStreamDriver, SqliteDriver  # noqa: E402
from harness.nats import Network, Rig, rigs  # noqa: E402
from harness.plans import Planner  # noqa: E402
from harness.probe import Probe  # noqa: E402
from harness.scripts import Scripts  # noqa: E402
from harness.web import Site  # noqa: E402
from harness.web_command import WebCommand  # noqa: E402

LOG_TAIL = 20_000


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked slow")


def pytest_configure():
    proc.adopt_orphans()
    # Workers crash on purpose here; their cores would only cost time and disk.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    # Under nohup or `&` these are ignored, and programs would inherit that. A handler they do not.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_generate_tests(metafunc):
    if "network" in metafunc.fixturenames:
        metafunc.parametrize("network", rigs(), indirect=True)


def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("slow")]
    if slow and not config.getoption("--full"):
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if item not in slow]


@pytest.fixture
def folder():
    """A folder whose path, unlike tmp_path's, is short enough for socket files."""
    path = Path(tempfile.mkdtemp(prefix="mw", dir="/tmp"))
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def serve(folder):
    """Starts servers. Fails the test if one crashes, or leaves a process or a socket file."""
    launcher = Launcher(folder)
    yield launcher
    faults = launcher.finish()
    for server in launcher.servers:
        print(f"--- {server.log_path.name}\n{server.log[-LOG_TAIL:]}")
    assert not faults, "; ".join(faults)


@pytest.fixture
def echo_port():
    """Of a TCP server on loopback, for code that connects to something."""

    class Echo(socketserver.BaseRequestHandler):
        def handle(self):
            while data := self.request.recv(4096):
                self.request.sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.fixture
def probe(folder):
    """For `serve(modules=probe.modules)`: handlers whose runs the test can count and hold."""
    return Probe(folder)


@pytest.fixture
def plans(serve):
    """Runs `mwpool run`. It needs `serve`, which looks for processes left behind."""
    return Planner(serve.folder)


@pytest.fixture
def scripts(serve):
    """Runs programs that use an executor. It needs `serve`, which looks for what they leave."""
    with contextlib.closing(Scripts(serve.folder)) as runner:
        yield runner


@pytest.fixture
def gateway(serve):
    """Starts servers with an http:// listener, and closes the test's connections to them."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **settings: stack.enter_context(Gateway(serve, *args, **settings))


@pytest.fixture
def site(serve):
    """Starts servers with a web application, and closes the test's connections to them."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **settings: stack.enter_context(Site(serve, *args, **settings))


@pytest.fixture
def web_command(serve):
    """Starts `mwpool web`, and runs other commands as the same user would."""
    return WebCommand(serve)


@pytest.fixture
def network(request, serve):
    """NATS servers on loopback, and pools that are bridged to them. Runs the test on each rig."""
    with Network(serve, getattr(request, "param", Rig())) as nodes:
        yield nodes


@pytest.fixture(params=[pytest.param(None, id="sqlite"), *rigs("jetstream")])
def jobs(request, serve):
    """Runs the test once for each driver of the job engine; for JetStream, on each rig."""
    if request.param is None:
        yield SqliteDriver(serve)
        return
    with Network(serve, request.param) as nodes:
        yield JetStreamDriver(serve, nodes)
