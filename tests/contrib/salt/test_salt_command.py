"""mwpool-salt-master as a command: what it refuses, and how it starts and stops."""

import os
import pwd
import signal
import subprocess

import pytest
from harness import MWPOOL, proc
from harness.salt import SERIES, Site, new_site, salt_package, virtual_environment  # noqa: F401

pytestmark = pytest.mark.timeout(1800)  # the first may have to install Salt


@pytest.fixture(params=SERIES)
def make_site(request, salt_package):  # noqa: F811
    return lambda **settings: new_site(request.param, salt_package, **settings)


def pool_processes(site):
    """Salt's own have the master's title, but for the event publisher of 3008."""
    return {
        pid: title
        for pid, title in site.processes().items()
        if "salt-master" not in title and title.strip() != "EventPublisher"
    }


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cluster_id": "c", "cluster_pki_dir": "/pki"}, "cluster (cluster_id) is not supported"),
        ({"transport": "ws"}, "the transport 'ws' is not supported"),
        ({"transport_opts": {"tcp": {"ssl": {"certfile": "c"}}}}, "TLS (ssl) is not supported"),
        ({"mwpool": {"program": "/nowhere"}}, "cannot find the program '/nowhere'"),
        ({"mwpool": {"commands": {"pillar": {}}}}, "did you mean '_pillar'?"),
        ({"mwpool": {"commands": {"ping": {"timeout": "soon"}}}}, "ping: timeout must be from"),
        ({"mwpool": {"pool": {"workers": 2}}}, "workers follows from Salt's own settings"),
        ({"mwpool": {"pool": {"max_memroy": "1G"}}}, 'unknown setting "max_memroy"'),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(make_site, settings, words):
    with make_site(**settings) as site:
        done = site.run("mwpool-salt-master")
        assert done.returncode == 2 and words in done.stderr, done.stderr
        assert not site.processes()


@pytest.mark.salt
def test_another_series_of_salt_is_refused_by_name(salt_package, folder):  # noqa: F811
    (folder / "salt").mkdir()
    (folder / "salt/version.py").write_text("__version__, __version_info__ = '3007.1', (3007, 1)")
    command = [salt_package / "bin/mwpool-salt-master"]
    env = {"PYTHONPATH": f"{folder}:{salt_package}"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "Salt 3007.1 is not supported" in done.stderr


def test_a_master_whose_pool_cannot_start_stops_and_says_why(make_site, folder):
    (folder / "a_file").touch()
    with make_site(mwpool={"server": {"state_dir": f"{folder}/a_file/state"}}) as site:
        done = site.run("mwpool-salt-master")
        assert done.returncode == 1 and "the pool could not start" in done.stderr, done.stderr
        assert "a_file" in (site.folder / "master/var/log/salt/master").read_text()
        site.wait_until(lambda: not site.processes(), "every process to end")


def test_the_pool_does_not_outlive_a_master_that_is_killed(make_site):
    with make_site(worker_threads=1) as site:
        site.start_master()
        site.wait_for_master()
        assert pool_processes(site)
        site.master.kill()
        site.wait_until(lambda: not pool_processes(site), "the pool to end")


def readable_copy(venv, account, folder):
    """The cache is in a home folder, which may be closed to others."""
    ids = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    if os.getuid() != 0:
        pytest.skip("only root can change user")
    for need in (["-x", MWPOOL], ["-w", os.devnull]):
        if subprocess.run(["test", *need], timeout=60, **ids).returncode != 0:
            pytest.skip(f"{account.pw_name} cannot use {need[1]}")
    folder.chmod(0o755)
    if subprocess.run(["cp", "-al", venv, folder], timeout=300).returncode != 0:
        subprocess.run(["cp", "-a", venv, folder], timeout=300, check=True)
    return folder / venv.name


@pytest.mark.parametrize("other_user", [False, True])
@pytest.mark.parametrize("series", SERIES)
def test_a_daemon_runs_as_its_user_and_stops_whole(series, other_user, salt_package, folder):  # noqa: F811
    account, venv = pwd.getpwuid(os.getuid()), virtual_environment(series)
    if other_user:
        account = pwd.getpwnam("nobody")
        venv = readable_copy(venv, account, folder)
    with Site(venv, salt_package, MWPOOL, user=account.pw_name, worker_threads=2) as site:
        site.folder.chmod(0o755)
        site.write("master.out", "")
        (site.folder / "master/var/log/salt").mkdir(parents=True)  # Salt would close these to it
        pid_file = site.folder / "master/master.pid"
        done = site.run("mwpool-salt-master", "--daemon", "--pid-file", pid_file)
        assert done.returncode == 0, done.stderr
        site.wait_until(site.answers_ping, "the master")
        users = {int(proc.status(pid)["Uid"].split()[0]) for pid in pool_processes(site)}
        assert users == {account.pw_uid}

        os.kill(int(pid_file.read_text()), signal.SIGTERM)
        site.wait_until(lambda: not site.processes(), "every process to end")
        assert not (site.folder / "master/var/run/salt/master/mwpool").exists()
        assert not (site.state_dir / "control.sock").exists()
