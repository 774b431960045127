"""A site with no state folder named gets its own, and the commands find it."""

import json
import os
import pwd
import subprocess

import pytest
from harness import PATIENCE, wait_until
from harness.confine import NOBODY
from harness.python import write_code
from harness.web_command import MIRROR, ask


@pytest.fixture
def web(web_command):
    return web_command


def pid_found(web, *args, **keywords):
    done = web.run("status", "--json", *args, **keywords)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["pid"]


def project(folder):
    folder.mkdir(parents=True)
    write_code(folder, MIRROR, "app.py")
    return folder


def test_one_application_on_two_ports_and_each_folder_is_kept(web, folder):
    first, second = web.on_port("app"), web.on_port("app")
    assert first.state_dir != second.state_dir
    assert first.state_dir.parent == folder / "home/mwpool-sites"

    unclear = web.run("stop")
    assert unclear.returncode == 2
    assert all(f"--site {each.state_dir.name}\n" in unclear.stderr for each in (first, second))
    assert web.run("status", "--site", "app").returncode == 2
    assert web.run("status", "--site", "shop").returncode == 3
    for name in (second.port, f"app-{second.port}", second.state_dir.name):
        assert pid_found(web, "--site", name) == second.pid

    twin = web.launch("app", "-b", f"127.0.0.1:{first.port}")
    assert twin.wait_exit() == 1
    assert "the same site at the same address" in twin.log

    assert ask(second.port, "os._exit(1)") == 502
    (incident,) = second.wait_incidents()
    assert second.stop() == 0
    assert pid_found(web) == first.pid
    assert incident["id"] in web.run("incidents", "--site", second.port).stdout
    assert web("app", "-b", f"127.0.0.1:{second.port}", "-w", 2).state_dir == second.state_dir


def test_the_working_directory_chooses_among_projects(web, folder):
    shop, blog = (
        web("app", "-b", "127.0.0.1:0", cwd=project(folder / name)) for name in ("shop", "blog")
    )
    assert pid_found(web, cwd=folder / "shop") == shop.pid
    assert pid_found(web, cwd=folder / "blog") == blog.pid
    assert web.run("stop", cwd=folder / "shop").returncode == 0
    assert web.run("stop", cwd=folder / "shop").returncode == 3  # and not the other project's
    assert pid_found(web) == blog.pid
    for words in (["stop"], ["reload"], ["scale", "web", "2"], ["call", "pool.status"]):
        elsewhere = web.run(*words)
        assert elsewhere.returncode == 3
        assert f"--site {blog.state_dir.name}\n" in elsewhere.stderr
    assert web.run("status", env={"MWPOOL_STATE_DIR": folder / "named"}).returncode == 3


def test_a_deploy_that_switches_a_link_keeps_the_folder(web, serve, folder):
    old, new, current = project(folder / "r/1"), project(folder / "r/2"), folder / "current"
    current.symlink_to(old)
    bind = ["-b", f"127.0.0.1:{(port := serve.port())}"]
    server = web("app", "--chdir", "current", *bind)
    current.unlink()
    current.symlink_to(new)
    assert web.run("reload", cwd=new).returncode == 0
    assert ask(port, "os.getcwd()") == str(new)
    assert web.run("call", "pool.status").returncode == 0  # from where it was started
    assert not server.complaints()
    assert server.stop() == 0
    assert web("app", *bind, cwd=new).state_dir == server.state_dir


def test_a_server_with_other_pools_keeps_the_usual_folder_and_is_found_first(web, serve, folder):
    def start(**pools):
        listen = {"endpoint": serve.endpoint("http"), "web": "site"}
        settings = {"listen": listen, "pools": {"site": {"web": "app", "workers": 1}} | pools}
        (folder / "a.yaml").write_text(json.dumps(settings))
        return web("-c", "a.yaml", command="serve")

    only_site, mixed = start(), start(jobs={"workers": 1})
    assert only_site.state_dir.parent == folder / "home/mwpool-sites"
    assert mixed.state_dir == folder / "home/mwpool"
    assert pid_found(web) == mixed.pid
    assert pid_found(web, "--site", "app") == only_site.pid
    unclear = web.run("stop")
    assert unclear.returncode == 2
    assert f"--site {only_site.state_dir.name}\n  --state-dir {mixed.state_dir}\n" in unclear.stderr
    assert web.run("stop", cwd=folder / "home").returncode == 0
    assert pid_found(web) == only_site.pid


@pytest.mark.parametrize("home", ["app.py", "long" * 20])
def test_a_home_that_cannot_hold_the_socket_gives_way_to_a_temporary_folder(web, folder, home):
    env = {"XDG_STATE_HOME": folder / home}
    server = web.on_port("app", env=env)
    assert server.state_dir.parent == folder / f"mwpool-sites-{os.geteuid()}"
    assert pid_found(web, env=env) == server.pid


def with_mounts(script):
    """A prefix: mounts that only the command sees."""
    probe = subprocess.run(["unshare", "--mount", "true"], timeout=PATIENCE, check=False)
    if probe.returncode != 0:
        pytest.skip("no mount namespaces here")
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def started_in(web, *args, **keywords):
    """The state folder of a site whose mounts we do not see."""
    port = web.serve.port()
    server = web.launch("app", "-b", f"127.0.0.1:{port}", *args, **keywords)
    server.control = "unix:/nowhere"
    wait_until(lambda: server.log_lines("ready:") or server.process.poll() is not None, "a start")
    assert ask(port) == "hello"
    assert server.stop() == 0
    return server.log_lines("--state-dir")[0].split()[-1]


@pytest.mark.slow
def test_a_read_only_root_leaves_shared_memory(web):
    script = "mount -t tmpfs none /dev/shm; mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp"
    assert started_in(web, prefix=with_mounts(script)).startswith("/dev/shm/mwpool-sites-")


@pytest.mark.slow
def test_a_shared_folder_that_others_can_write_is_not_used(web, folder):
    planted = folder / f"mwpool-sites-{os.geteuid()}"
    planted.mkdir()
    planted.chmod(0o777)
    script = "mount -t tmpfs none /dev/shm; mount --rbind /tmp /tmp; mount -o remount,bind,ro /tmp"
    script += f"; mount --bind {folder} {folder}; mount -o remount,bind,rw {folder}"
    env = {"XDG_STATE_HOME": folder / "app.py"}
    assert started_in(web, prefix=with_mounts(script), env=env).startswith("/dev/shm/")


@pytest.mark.slow
def test_a_site_that_leaves_root_has_a_folder_that_its_user_can_reach(web, folder):
    folder.chmod(0o755)
    prefix = with_mounts("mount -t tmpfs none /var/lib; umask 077")
    state_dir = started_in(web, "--user", pwd.getpwuid(NOBODY).pw_name, prefix=prefix)
    assert state_dir.startswith("/var/lib/mwpool-sites/app-")
