"""The command line's frame, `check` and `keygen`, and the page that describes the settings."""

import re
import subprocess

import pytest
import zmq
import zmq.auth
from harness import BUILD, MWPOOL, ROOT, run_cli

PAGE = ROOT / "docs/configuration.md"


def test_the_reference_is_current():
    page = PAGE.read_text()
    fresh = subprocess.check_output([BUILD / "src/config/reference"], input=page, text=True)
    assert "| `queue_limit` |" in fresh
    assert fresh == page, "run `make reference`"


def test_the_examples_on_the_page_are_valid(folder):
    (folder / "clients.d").mkdir()
    for name in ("server", "clients.d/alice"):
        assert run_cli("keygen", folder / name).returncode == 0
    examples = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        (folder / "a.yaml").write_text(example)
        done = run_cli("check", "--no-boot", "-c", folder / "a.yaml")
        assert (done.returncode, done.stderr) == (0, "")


def test_every_command_has_help():
    names = re.findall(r"^  (\w+)  ", run_cli("--help").stdout, re.MULTILINE)
    assert {"serve", "check", "keygen"} <= set(names)
    for name in names:
        done = run_cli(name, "--help")
        assert done.returncode == 0
        assert done.stdout.startswith(f"Usage: mwpool {name} ")
        assert run_cli("help", name).stdout == done.stdout


def test_the_version_is_shown():
    assert re.fullmatch(r"mwpool \d+\.\d+\.\d+\n", run_cli("--version").stdout)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "Usage: mwpool"),
        (["sevre"], 'did you mean "serve"?'),
        (["serve", "--frobnicate"], "serve has no option --frobnicate"),
        (["serve", "--workers"], "--workers needs a value"),
        (["serve", "app.yaml"], 'does not expect "app.yaml"'),
        (["serve", "-c", "missing.yaml"], "missing.yaml: cannot read it: No such file"),
        (["check"], "check needs -c FILE"),
        (["keygen"], "keygen needs NAME"),
    ],
)
def test_misuse_exits_2_and_says_why(folder, args, words):
    done = run_cli(*args, cwd=folder)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_bad_setting_cannot_steer_the_terminal(folder):
    (folder / "a.yaml").write_text('\n"\\e[2J\\nuser": 1')
    done = run_cli("check", "-c", "a.yaml", cwd=folder)
    assert done.returncode == 2
    assert done.stderr.startswith("mwpool: a.yaml:2: unknown setting")
    assert done.stderr[:-1].isprintable()


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([MWPOOL, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert "cannot write" in done.stderr


def test_check_boots_the_code_unless_told_not_to(folder):
    (folder / "junk.so").write_text("not a module")
    assert run_cli("check", "--module", "fault", cwd=folder).returncode == 0
    assert run_cli("check", "--module", "junk.so", "--no-boot", cwd=folder).returncode == 0
    done = run_cli("check", "--module", "junk.so", cwd=folder)
    assert done.returncode == 1
    assert "junk.so" in done.stderr


def test_pyzmq_reads_our_keys(folder):
    done = run_cli("keygen", folder / "k")
    public, secret = zmq.auth.load_certificate(folder / "k.key")
    assert zmq.curve_public(secret) == public == done.stdout.strip().encode()
    assert zmq.auth.load_certificate(folder / "k.pub") == (public, None)
    assert (folder / "k.key").stat().st_mode & 0o777 == 0o600


def test_we_read_pyzmq_keys(folder):
    (folder / "c").mkdir()
    zmq.auth.create_certificates(folder, "s")
    zmq.auth.create_certificates(folder / "c", "alice")
    listener = "{endpoint: 'zmq+ipc://z', auth: curve, key: s.key_secret, clients: c}"
    (folder / "a.yaml").write_text(f"listen: [{listener}]")
    done = run_cli("check", "--no-boot", "-c", folder / "a.yaml")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("taken", ["k.key", "k.pub"])
def test_keygen_replaces_nothing(folder, taken):
    (folder / taken).write_text("precious")
    assert run_cli("keygen", folder / "k").returncode == 1
    assert {path.name: path.read_text() for path in folder.iterdir()} == {taken: "precious"}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_settings_and_keys_are_read_as_editors_save_them(folder, encoding, line_end):
    (folder / "clients").mkdir()
    for name in ("server", "clients/alice"):
        assert run_cli("keygen", folder / name).returncode == 0
    (folder / "a.yaml").write_text(
        "# Zoë's\nlisten:\n- endpoint: zmq+tcp://127.0.0.1:1\n"
        "  auth: curve\n  key: server.key\n  clients: clients\n",
        encoding="utf-8",
    )
    texts = {
        name: (folder / name).read_text(encoding="utf-8").replace("\n", line_end)
        for name in ("clients/alice.pub", "server.key", "a.yaml")
    }
    for name, text in texts.items():
        (folder / name).write_bytes(f"\ufeff{text}".encode(encoding))
    done = run_cli("check", "--no-boot", "-c", folder / "a.yaml")
    assert (done.returncode, done.stderr) == (0, "")

    for name, text in texts.items():
        (folder / name).write_bytes(text.encode("utf-16-le"))
        done = run_cli("check", "--no-boot", "-c", folder / "a.yaml")
        assert re.search(f"{name}.* UTF-16 with no byte order mark", done.stderr)
