"""Neovim's own MessagePack-RPC client."""

import json
import subprocess

import pytest
from harness import PATIENCE


def run_lua(folder, endpoint, body):
    """What the Lua code returns, given `channel`, a connection to the endpoint."""
    mode = "tcp" if endpoint.startswith("tcp") else "pipe"
    address = endpoint.removeprefix("tcp://").removeprefix("unix:")
    script = folder / "script.lua"
    script.write_text(f"""
        local channel = vim.fn.sockconnect("{mode}", "{address}", {{rpc = true}})
        io.stdout:write(vim.fn.json_encode((function() {body} end)()))
    """)
    done = subprocess.run(
        ["nvim", "--headless", "--clean", "-n", "-c", f"luafile {script}", "-c", "qall!"],
        env={"HOME": str(folder), "PATH": "/usr/local/bin:/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("kind", ["unix", "tcp"])
def test_rpcrequest_and_rpcnotify_reach_a_handler(serve, folder, probe, kind):
    endpoint = serve.endpoint(kind)
    serve(listen=[endpoint], modules=probe.modules)
    body = """
        vim.rpcnotify(channel, "probe.note", "noted", 7)
        return vim.rpcrequest(channel, "test.echo", {name = "é", list = {1, 2.5, true}})
    """
    assert run_lua(folder, endpoint, body) == {"name": "é", "list": [1, 2.5, True]}
    assert probe.wait_runs("noted") == [7]


def test_a_text_error_is_shown_and_the_channel_survives_it(serve, folder):
    endpoint = serve.endpoint()
    serve(listen=[{"endpoint": endpoint, "errors": "text"}], modules=["test", "fault"])
    body = """
        local ok, message = pcall(vim.rpcrequest, channel, "fault.crash")
        return {ok, message, vim.rpcrequest(channel, "test.ping")}
    """
    succeeded, message, ping = run_lua(folder, endpoint, body)
    assert (succeeded, ping) == (False, True)
    assert "crashed: " in message
