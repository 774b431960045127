"""`mwpool incidents` while the server is stopped."""

import json
import shutil

import pytest
from harness import ROOT, run_cli, wait_until

FIXTURE = ROOT / "tests/fixtures/incident-1.json"


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_stopped_servers_incidents_read_as_they_did(serve, end):
    pool = serve(modules=["fault"], workers=1)
    ids = [pool.connect().error("fault.crash", number)["incident"] for number in range(2)]
    commands = [[], ["--json"], [ids[0]], [ids[1], "--json"]]
    before = [pool.cli("incidents", *words).stdout for words in commands]
    assert all(each in before[0] for each in ids)
    wait_until((pool.state_dir / f"incidents/{ids[1]}.json").exists)
    wait_until((pool.state_dir / f"incidents/{ids[0]}.json").exists)
    getattr(pool, end)()
    after = [pool.cli("incidents", *words) for words in commands]
    assert [(done.returncode, done.stdout, done.stderr) for done in after] == [
        (0, text, "") for text in before
    ]
    assert run_cli("incidents", "--connect", pool.control).stdout == before[0]


def test_a_server_that_had_none_has_none(serve):
    pool = serve(workers=1)
    pool.stop()
    assert pool.cli("incidents").stdout == "No incidents.\n"
    done = pool.cli("incidents", "../lock", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "not_found")


def test_a_damaged_file_is_named_and_spoils_no_other(folder):
    def incidents(*words):
        return run_cli("incidents", "--state-dir", folder, *words)

    sound = json.loads(FIXTURE.read_text())["incident"]["id"]
    (folder / "incidents").mkdir()
    shutil.copy(FIXTURE, folder / f"incidents/{sound}.json")
    (folder / "incidents/1-1.json").write_text('{"format": 1, "seq')
    (folder / "incidents/1-2.json").write_text('{"format": 2}')
    done = incidents()
    assert done.returncode == 0 and sound in done.stdout
    assert "1-1.json: it is not valid JSON" in done.stderr
    assert "1-2.json: a newer version" in done.stderr
    assert (incidents(sound).returncode, incidents(sound).stderr) == (0, "")
    done = incidents("1-2")
    assert done.returncode == 1 and "a newer version" in done.stderr


def test_a_folder_that_cannot_be_read_is_not_taken_for_empty(folder):
    (folder / "incidents").touch()
    done = run_cli("incidents", "--state-dir", folder)
    assert (done.returncode, done.stdout) == (1, "")
    assert "incidents cannot be read: Not a directory" in done.stderr
