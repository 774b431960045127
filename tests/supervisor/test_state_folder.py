"""A server and the client commands agree on the state folder, whichever way it is named."""

import json
import subprocess

import pytest
from harness import MWPOOL, PATIENCE, Server, run_cli
from harness.build import environment
from harness.system import require_mount_namespace

# The strongest first.
WAYS = ["flag", "setting", "MWPOOL_STATE_DIR", "STATE_DIRECTORY", "XDG_STATE_HOME", "HOME"]
BELOW = {"XDG_STATE_HOME": "mwpool", "HOME": ".local/state/mwpool"}

# In a mount namespace of its own, where the service's folder is the test's server's.
AS_THE_SERVICE = 'mount -t tmpfs none /var/lib && ln -s "$0" /var/lib/mwpool && exec "$@"'


@pytest.mark.parametrize("way", WAYS)
def test_the_strongest_way_of_naming_it_wins(serve, folder, way):
    ways = WAYS[WAYS.index(way) :]
    env = {"XDG_STATE_HOME": ""} | {name: folder / name for name in ways if name.isupper()}
    flags = ["--state-dir", folder / "flag"] if "flag" in ways else []
    if "setting" in ways:
        (folder / "mwpool.yaml").write_text("state_dir: setting")
        flags += ["-c", folder / "mwpool.yaml"]
    state_dir = folder / way / BELOW.get(way, "")
    pool = Server([MWPOOL, "serve", "--workers", "1", *flags], state_dir, folder / "log", env)
    serve.servers.append(pool)
    pool.wait_ready()
    assert [name for name in WAYS if (folder / name).exists()] == [way]
    done = run_cli("status", "--json", *(["--state-dir", state_dir] if flags else []), env=env)
    assert json.loads(done.stdout)["pid"] == pool.pid


def test_commands_try_the_services_unless_a_folder_is_named_or_in_use(serve, folder):
    require_mount_namespace()
    service = serve(workers=1)

    def status(**env):
        command = ["unshare", "--mount", "sh", "-c", AS_THE_SERVICE, service.state_dir, MWPOOL]
        return subprocess.run(
            [*command, "status", "--json"],
            env=environment({"XDG_STATE_HOME": folder} | env),
            capture_output=True,
            timeout=PATIENCE,
            check=False,
        )

    assert json.loads(status().stdout)["pid"] == service.pid
    assert status(MWPOOL_STATE_DIR=folder / "absent").returncode == 3
    own = serve(workers=1, state_dir=folder / "mwpool")
    assert json.loads(status().stdout)["pid"] == own.pid
