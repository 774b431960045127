"""`mwpool web`: addresses, flags, files, signals and reloading."""

import json
import os
import pwd
import signal
import socket
import ssl
import stat
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BUILD, PATIENCE, background, wait_until
from harness.confine import NOBODY
from harness.gateway import make_certificate
from harness.python import write_code
from harness.web_command import MIRROR, ask

# Becomes the command, with these descriptors as systemd would pass them.
ACTIVATE = """
import fcntl, os, sys
fds = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 100) for fd in sys.argv[1].split(",")]
for number, fd in enumerate(fds, 3):
    os.dup2(fd, number)
os.environ.update(LISTEN_PID=str(os.getpid()), LISTEN_FDS=str(len(fds)), LISTEN_FDNAMES=sys.argv[2])
os.execv(sys.argv[3], sys.argv[3:])
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its user")


@pytest.fixture
def web(web_command):
    return web_command


def activation(sockets, names):
    fds = [sock.fileno() for sock in sockets]
    prefix = [sys.executable, "-c", ACTIVATE, ",".join(map(str, fds)), names]
    return {"prefix": prefix, "pass_fds": fds}


def port_of(sock):
    return sock.getsockname()[1]


def test_each_form_of_bind_is_served(web, serve, folder):
    first, second, six = serve.port(), serve.port(), serve.port("::1")
    with socket.create_server(("127.0.0.1", 0)) as given:
        binds = [f"localhost:{first}", f"tcp://127.0.0.1:{second}", f"[::1]:{six}", "unix:a.sock"]
        binds += [f"unix://{folder}/b.sock", f"fd://{given.fileno()}"]
        server = web("app", *(f"-b={bind}" for bind in binds), pass_fds=[given.fileno()])
        addresses = [first, second, ("::1", six), folder / "a.sock", folder / "b.sock"]
        assert {ask(address) for address in (*addresses, port_of(given))} == {"hello"}
        assert server.urls[2:4] == [f"http://[::1]:{six}", f"unix:{folder}/a.sock"]
        assert server.urls[5] == f"http://127.0.0.1:{port_of(given)}"
    assert stat.S_IMODE((folder / "a.sock").stat().st_mode) == 0o777


@pytest.mark.parametrize(
    ("args", "env", "endpoint"),
    [
        ((), {}, "http://127.0.0.1:8000"),
        ((), {"PORT": 5123}, "http://0.0.0.0:5123"),
        (("-b", ":5124"), {"PORT": 5123}, "http://0.0.0.0:5124"),
        (("-b", "127.0.0.2"), {}, "http://127.0.0.2:8000"),
        (("-b", "[::]"), {}, "http://[::]:8000"),
        (("-b", "[::]:5124"), {}, "http://[::]:5124"),
        ((), {"PORT": 5123, "GUNICORN_CMD_ARGS": "--bind=':5125'"}, "http://0.0.0.0:5125"),
        (("-b", ":5124"), {"GUNICORN_CMD_ARGS": "-b :5125"}, "http://0.0.0.0:5124"),
    ],
)
def test_the_address_that_is_chosen(web, folder, args, env, endpoint):
    """Nothing is bound: the file takes that address first, and the complaint names it."""
    taken = [{"endpoint": each, "auth": "none"} for each in {"http://0.0.0.0:5125", endpoint}]
    (folder / "taken.yaml").write_text(json.dumps({"listen": taken}))
    assert f"{endpoint} is listed twice" in web.refusal("app", "-c", "taken.yaml", *args, env=env)


@pytest.mark.slow
def test_all_ipv6_addresses_include_ipv4(web):
    """In a network namespace, where loopback is all that there is."""
    isolate = "import fcntl, os, socket, struct, sys\n"
    isolate += "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 1))\n"
    isolate += "os.execv(sys.argv[1], sys.argv[1:])"
    if os.system("unshare --net true") != 0:
        pytest.skip("no network namespaces here")
    prefix = ["unshare", "--net", sys.executable, "-c", isolate]
    binds = ["[::]:8001", "[::]:8002", "127.0.0.1:8002", "unix:a.sock"]
    web("app", "--threads=2", *(f"--bind={bind}" for bind in binds), prefix=prefix)
    for url in ("127.0.0.1:8001", "[::1]:8001", "127.0.0.1:8002", "[::1]:8002"):
        get = f"__import__('urllib.request').request.urlopen('http://{url}').read().decode()"
        assert ask(web.folder / "a.sock", get) == "hello"


def test_activated_sockets_replace_the_bind_but_for_those_of_other_listeners(web, folder):
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
        socket.create_server(("127.0.0.1", 0)) as calls,
    ):
        passing = activation([first, calls, second], "shop.socket:calls:shop.socket")
        server = web("app", "-b", "unix:unused.sock", "--listen", "systemd:calls", **passing)
        server.call("pool.reload")
        assert ask(port_of(first), "'LISTEN_FDS' in os.environ") == "False"
        assert ask(port_of(second)) == "hello"
        assert server.connect(f"tcp://127.0.0.1:{port_of(calls)}").call("pool.methods") is not None
        assert not (folder / "unused.sock").exists()


def test_a_sites_activated_socket_is_named_in_a_file(web, folder):
    listen = [{"endpoint": "systemd:shop", "web": "site"}]
    (folder / "a.yaml").write_text(
        json.dumps({"listen": listen, "pools": {"site": {"web": "app"}}})
    )
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
    ):
        both = web.launch("-c", "a.yaml", **activation([first, second], "shop:shop"))
        assert both.wait_exit() == 1
        assert "name each as fd://3" in both.log
        web("-c", "a.yaml", command="serve", **activation([first], "shop"))
        assert ask(port_of(first)) == "hello"


def test_a_descriptor_that_was_not_inherited_is_not_taken_for_one_of_the_servers(web):
    server = web.launch("app", "-b", "fd://4")
    assert server.wait_exit() == 1
    assert "cannot listen on fd://4: no such descriptor was inherited" in server.log


def test_a_deployments_command_line(web, folder):
    for name in ("src", "src/one", "src/two"):
        (folder / name).mkdir()
    write_code(folder / "src", MIRROR + "\ndef make(_):\n    return app\n", "shop.py")
    for name in ("one", "two"):
        (folder / "src" / name / "which.py").write_text(f"name = {name!r}")
    line = """-w2 -k gthread --threads 3 -t 0 --graceful-timeout 20 --keep-alive 5 --chdir src
        -e A=1 -e A=b=2 --env SCRIPT_NAME=/shop/ --pythonpath one,two -b unix:s.sock -m 007 -p pid
        --max-requests 1000 --max-requests-jitter 50 --access-logfile - --error-logfile - -n store
        --log-file=- --log-level INFO --worker-tmp-dir /dev/shm --capture-output --backlog 64 -R
        --limit-request-line 0 --limit-request-fields 200 --limit-request-field_size 0"""
    env = {"FORWARDED_ALLOW_IPS": "10.0.0.0/8, 10.1.1.1", "GUNICORN_CMD_ARGS": "-w 5"}
    server = web.on_port("shop:make('a/b:c')", *line.split(), env=env)

    def value(expression, **headers):
        return ask(server.port, expression, "/shop/x", headers)

    assert len(server.workers("web")) == 2
    assert value("os.getcwd(), os.environ['A']") == str((f"{folder}/src", "b=2"))
    assert value("environ['SCRIPT_NAME'], environ['wsgi.multithread']") == str(("/shop", True))
    assert value("__import__('which').name") == "two"
    assert value("environ['wsgi.url_scheme']", **{"X-Forwarded-Proto": "https"}) == "http"
    assert value("len(environ['HTTP_COOKIE'])", Cookie="x" * 200_000) == "200000"
    assert stat.S_IMODE((folder / "src/s.sock").stat().st_mode) == 0o770
    assert (folder / "src/pid").read_text() == f"{server.pid}\n"
    assert server.state_dir.name.startswith(f"store-{server.port}-")
    server.wait_log('"GET /shop/x HTTP/1.1" 200')
    assert server.stop() == 0
    assert not (folder / "src/pid").exists()


def test_a_file_in_a_folder_with_a_colon_and_a_factory_with_a_path(web, folder):
    (release := folder / "10:30").mkdir()
    factory = "def make(path):\n    os.environ['GIVEN'] = path\n    return app\n"
    write_code(release, MIRROR + factory, "shop.py")
    server = web.on_port("shop.py:make('a/b.py:c')", cwd=release)
    assert ask(server.port, "os.environ['GIVEN']") == "a/b.py:c"
    assert server.state_dir.name.startswith("shop.py-")


@pytest.mark.slow
def test_max_requests_without_jitter_is_exact(web):
    server = web.on_port("app", "--max-requests", 40, "--max-requests-jitter", 0)
    wait_until(lambda: ask(server.port) and server.log_lines("past max_requests"), "a recycling")
    assert server.log_lines("has served 40 requests")


def test_tls(web, folder):
    make_certificate(folder, "site")
    server = web.on_port("app", "--certfile", "site.crt", "--keyfile", "site.key")
    assert server.urls == [f"https://127.0.0.1:{server.port}"]
    context = ssl.create_default_context(cafile=folder / "site.crt")
    url = f"https://localhost:{server.port}"
    with urllib.request.urlopen(url, timeout=PATIENCE, context=context) as reply:
        assert reply.read() == b"hello"


def test_preload_imports_once_and_lets_the_import_keep_a_thread_and_a_file(web, folder):
    start = "import threading\nimporter = os.getpid()\nlog = open('app.log', 'w')\n"
    start += "threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
    write_code(folder, MIRROR + start, "app.py")
    server = web.on_port("app", "--preload", "-w", 2)
    assert [int(ask(server.port, "importer"))] == server.template_pids()


def test_a_site_beside_the_pools_of_flags_and_of_a_file(web, serve, folder):
    write_code(folder, "import os\ndef variable(): return os.environ['A']", "tasks.py")
    probes = serve.port()
    settings = {"listen": f"http://127.0.0.1:{probes}", "pools": {"other": {"workers": 1}}}
    (folder / "a.yaml").write_text(json.dumps(settings))
    flags = ["--python", "tasks", "-e", "A=1", "--set", "max_head=1K", "--set", "spares=0"]
    server = web.on_port("app", "-c", "a.yaml", *flags)
    call = "__import__('mwpool').call"
    assert ask(server.port, f"{call}('tasks.variable')") == "1"
    job = ask(server.port, f"{call}('job.submit', method='tasks.variable')")
    assert server.call("job.wait", job)["result"] == "1"
    assert server.call("test.echo", 7) == 7
    assert ask(server.port, path="/metrics") == "hello"
    assert ask(server.port, headers={"Cookie": "x" * 2000}) == 431
    assert "mwpool_" in ask(probes, path="/metrics")
    assert len(server.workers("web")) == 1


def test_flags_win_over_the_files_site_and_variables_do_not(web, serve, folder):
    listen = {"endpoint": "unix:a.sock", "web": "site", "script_name": "/a"}
    pools = {"site": {"web": "app", "workers": 2, "env": {"A": "file", "B": "file"}}}
    (folder / "a.yaml").write_text(json.dumps({"listen": listen, "pools": pools}))
    server = web("-c", "a.yaml", "-e", "B=flag", env={"PORT": "none", "SCRIPT_NAME": "/b"})
    assert server.urls == [f"unix:{folder}/a.sock"]
    assert len(server.workers("site")) == 2
    facts = "os.environ['A'], os.environ['B'], environ['SCRIPT_NAME']"
    assert ask(folder / "a.sock", facts, "/a/") == str(("file", "flag", "/a"))


def test_a_reload_cannot_turn_a_site_into_a_listener_for_calls(site):
    shop = site(MIRROR)
    shop.pool.reconfigure(listen=[shop.url], pools={"default": {}})
    assert "cannot cease to be a site" in shop.pool.connect().error("pool.reload")["message"]
    assert shop.get("/").body == b"hello"


def test_check_boots_the_application(web, folder):
    assert "the code boots" in web.run("web", "app", "--check-config").stdout
    (folder / "a.yaml").write_text(
        "{listen: {endpoint: 'unix:a', web: a}, pools: {a: {web: 'app:no'}}}"
    )
    done = web.run("check", "-c", "a.yaml")
    assert done.returncode == 1
    assert "nothing called no" in done.stderr
    assert not (folder / "home").exists()


def test_python_dash_m_serves_with_that_python(web, serve, folder):
    port = serve.port()
    command = [sys.executable, "-m", "mwpool", "web", "app", "-b", f"127.0.0.1:{port}"]
    env = web.env | {"PYTHONPATH": BUILD / "python", "MWPOOL_LAUNCHING_PYTHON": "/bin/false"}
    with background(command, env, cwd=folder) as process:
        wait_until(lambda: web.run("status").returncode == 0, "the server")
        assert ask(port, "sys.executable") == sys.executable
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_usr1_reopens_the_logs_and_ends_no_process(web, folder):
    access, errors = folder / "access.log", folder / "error.log"
    server = web.on_port("app", "--access-logfile", access, "--error-logfile", errors, log=errors)
    worker = ask(server.port, "os.getpid()")
    access.rename(folder / "access.old")
    errors.rename(folder / "error.old")
    for pid in (
        server.pid,
        int(worker),
        server.router_pid(),
        *server.worker_pids("mwpool.gateway"),
    ):
        os.kill(pid, signal.SIGUSR1)
    server.signal(signal.SIGUSR2)
    wait_until(lambda: ask(server.port) and access.exists() and access.read_text(), "a new log")
    wait_until(lambda: "SIGUSR2 does nothing" in errors.read_text(), "the warning")
    assert ask(server.port, "os.getpid()") == worker
    assert not server.incidents()
    ignored = "__import__('subprocess').getoutput('grep SigIgn /proc/self/status').split()[1]"
    assert not int(ask(server.port, ignored), 16) & 1 << (signal.SIGUSR1 - 1)


def test_ttin_and_ttou_scale_and_hup_reloads(web):
    server = web.on_port("app")
    for number, count in ((signal.SIGTTIN, 2), (signal.SIGTTOU, 1)):
        server.signal(number)
        wait_until(lambda count=count: len(server.workers("web")) == count, f"{count} workers")
    server.signal(signal.SIGHUP)
    server.wait_log("pool web serves generation 2")
    assert not server.complaints()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGQUIT"])
def test_only_quit_does_not_wait_for_a_view(web, folder, name):
    write_code(
        folder, MIRROR + "__import__('atexit').register(open, f'end{os.getpid()}', 'w')", "app.py"
    )
    server = web.on_port("app", "-w", 2, "-t", 600)
    hold = "os.mkdir(f'busy{os.getpid()}') or any(time.sleep(0.005)"
    hold += " for _ in iter(lambda: os.path.exists('go'), True))"
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(ask, server.port, hold)
        wait_until(lambda: list(folder.glob("busy*")), "the view to start")
        (idle,) = (pid for pid in server.worker_pids("web") if not (folder / f"busy{pid}").exists())
        server.signal(getattr(signal, name))
        if name != "SIGQUIT":
            server.wait_log("stopping")
            (folder / "go").touch()
        assert reply.result() in ((502, 503) if name == "SIGQUIT" else ("False",))
    assert server.wait_exit() == 0
    assert (folder / f"end{idle}").exists()


def test_reload_sees_a_lazy_import_and_survives_a_syntax_error(web, folder):
    (folder / "shop").mkdir()
    views = folder / "shop/views.py"
    views.write_text("text = 'one'")
    server = web.on_port("app", "--reload")
    text = "__import__('shop.views').views.text"
    assert ask(server.port, text) == "one"
    views.write_text("text = 'two'")
    wait_until(lambda: ask(server.port, text) == "two", "the new view")
    (folder / "app.py").write_text("def broken(:")
    server.wait_log("SyntaxError")
    assert ask(server.port, text) == "two"
    write_code(folder, MIRROR + "mended = True", "app.py")
    wait_until(lambda: ask(server.port, "'mended' in globals()") == "True", "the mended code")


def test_reload_waits_for_code_that_fails_at_the_start(web, serve, folder):
    (folder / "app.py").write_text("def broken(:")
    port = serve.port()
    server = web.launch("app", "--reload", "-b", f"127.0.0.1:{port}")
    server.wait_log("the site will start when")
    (folder / "app.py").write_text("import missing")
    server.wait_log("cannot start", "missing")
    write_code(folder, MIRROR, "app.py")
    server.wait_log("ready:")
    assert ask(port) == "hello"
    assert web.run("reload").returncode == 0
    assert web.run("stop").returncode == 0
    assert server.wait_exit() == 0


@pytest.mark.slow
def test_reload_watches_the_python_path_and_extra_files(web, folder):
    for name in ("site", "lib"):
        (folder / name).mkdir()
    write_code(folder / "site", MIRROR, "shop.py")
    extras = ["--pythonpath", "../lib", "--reload-extra-file", "../.env"]
    server = web.on_port("shop", "--chdir", "site", "--reload", *extras)
    for generation, name in enumerate(("lib/new.py", ".env"), 2):
        (folder / name).write_text("")
        server.wait_log(f"serves generation {generation}")


@as_root
def test_user_and_group_with_logs_in_roots_folder(web, folder):
    folder.chmod(0o755)
    if not anyone_can_reach(BUILD):
        pytest.skip("another user cannot reach the build")
    user = pwd.getpwuid(NOBODY).pw_name
    flags = ["-u", user, "-g", 1, "--access-logfile", "access.log", "--state-dir", "state"]
    server = web.on_port("app", *flags)
    assert ask(server.port, "os.getuid(), os.getgid()") == str((NOBODY, 1))
    wait_until((folder / "access.log").read_text, "a line")
    assert server.call("pool.reload")["needs_restart"] == []


def anyone_can_reach(path):
    return all(each.stat().st_mode & stat.S_IXOTH for each in (path, *path.parents))


@pytest.mark.parametrize(
    ("args", "env", "complaint"),
    [
        ("", {}, "web needs an application"),
        ("app other", {}, 'does not expect "other"'),
        (":app", {}, "expected MODULE or MODULE:NAME"),
        ("app -b 8000", {}, '--bind: "8000": a port alone is written :PORT'),
        ("app -b /run/a.sock", {}, "for a socket file unix:PATH"),
        ("app -b ::1", {}, "an IPv6 address goes in brackets"),
        ("app -b https://a:1", {}, "add --certfile and --keyfile"),
        ("app -b fd://x", {}, "as in fd://3"),
        ("app -e A", {}, "expected NAME=VALUE"),
        ("app -m 999", {}, "expected a mask such as 007"),
        ("app -t soon", {}, '--timeout: "soon"'),
        ("app --threads 0", {}, '--threads: threads: "0": it must be from 1 to 1024'),
        ("app --chdir nowhere", {}, "nowhere: No such file or directory"),
        ("app --keyfile app.py", {}, "the file is not PEM"),
        ("app --forwarded-allow-ips proxy.local", {}, "names are not looked up"),
        ("app --forwarded-allow-ips 10.0.0.0/33", {}, "networks such as 10.0.0.0/8"),
        ("app --set python=tasks", {}, "either `web` or `python`"),
        ("app --set auth=token", {}, "a site has no `auth`"),
        ("app", {"PORT": "http"}, "$PORT: bad endpoint"),
        ("app", {"WEB_CONCURRENCY": "many"}, '$WEB_CONCURRENCY: workers: "many"'),
        ("app", {"SCRIPT_NAME": "shop"}, '$SCRIPT_NAME: "shop": expected a path'),
        ("app", {"GUNICORN_CMD_ARGS": "--wrokers 2"}, "$GUNICORN_CMD_ARGS: web has no option"),
        ("app", {"GUNICORN_CMD_ARGS": "-n 'a"}, "$GUNICORN_CMD_ARGS: "),
        ("app", {"GUNICORN_CMD_ARGS": "app"}, 'expected only options, not "app"'),
    ],
)
def test_a_bad_command_line_is_explained(web, args, env, complaint):
    assert complaint in web.refusal(*args.split(), env=env)


@pytest.mark.parametrize(
    ("listener", "pool", "complaint"),
    [
        ({"web": "shop.wsgi"}, {}, 'there is no pool "shop.wsgi"'),
        ({}, {"web": None}, "the pool site names no application"),
        ({"web": None}, {}, "no listener serves the application of the pool site"),
        ({}, {"python": "tasks"}, "either `web` or `python`"),
        ({"web": None}, {"web": None, "threads": 2}, "threads applies only to a pool with `web`"),
        ({"web": None, "keep_alive": 1}, {}, "keep_alive applies only to a listener with `web`"),
        ({"auth": "token"}, {}, "a site has no `auth`"),
        ({"allow": "*"}, {}, "allow applies only to a listener for calls"),
        ({"tracebacks": True}, {}, "tracebacks applies only to a listener for calls"),
        ({"endpoint": "tcp://127.0.0.1:1"}, {}, "a site listens on http://HOST:PORT"),
        ({"script_name": "shop"}, {}, "expected a path, such as /shop"),
    ],
)
def test_a_wrong_combination_in_a_file_is_explained(web, folder, listener, pool, complaint):
    def without_nones(settings):
        return {name: value for name, value in settings.items() if value is not None}

    listen = without_nones({"endpoint": "http://127.0.0.1:1", "web": "site"} | listener)
    pools = {"site": without_nones({"web": "app"} | pool)}
    (folder / "a.yaml").write_text(json.dumps({"listen": [listen], "pools": pools}))
    done = web.run("check", "--no-boot", "-c", "a.yaml")
    assert done.returncode == 2
    assert done.stderr.startswith("mwpool: a.yaml:1: ")
    assert complaint in done.stderr
