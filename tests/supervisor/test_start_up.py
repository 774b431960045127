"""A server that cannot start says why in one line, and leaves nothing behind."""

import os
import socket

import pytest
from harness import SANITIZED, Stopwatch, compile_module, proc


def complaint(server, *words, status=(1,)):
    """Asserts that the server gave up, and that exactly one line of its log has the words."""
    assert server.wait_exit() in status
    assert len(server.log_lines(*words)) == 1


@pytest.mark.parametrize("scheme", ["tcp", "zmq+tcp"])
def test_a_port_in_use_is_named_and_earlier_listeners_are_removed(serve, scheme):
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        address = f"127.0.0.1:{squatter.getsockname()[1]}"
        listen = [serve.endpoint("unix"), serve.endpoint("zmq+ipc"), f"{scheme}://{address}"]
        complaint(serve(listen=listen, wait=False), address, "in use")


def test_a_second_server_on_one_state_folder_leaves_the_first_alone(serve):
    first = serve()
    complaint(serve(state_dir=first.state_dir, wait=False), first.state_dir)
    assert first.status()["pid"] == first.pid


@pytest.mark.parametrize("kind", ["unix", "zmq+ipc"])
def test_a_live_servers_socket_file_is_not_stolen(serve, kind):
    endpoint = serve.endpoint(kind)
    first = serve(listen=[endpoint])
    complaint(serve(listen=[endpoint], wait=False), endpoint.rpartition("/")[2])
    assert first.connect(endpoint).call("test.pid") in first.worker_pids()


@pytest.mark.parametrize("scheme", ["unix:", "zmq+ipc://"])
def test_a_stale_socket_file_is_replaced(serve, folder, scheme):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(folder / "app.sock"))
    endpoint = f"{scheme}{folder}/app.sock"
    assert serve(listen=[endpoint]).connect(endpoint).call("test.ping") is True


def test_a_file_in_the_sockets_place_is_not_deleted(serve, folder):
    (folder / "notes").write_text("precious")
    complaint(serve(listen=[f"unix:{folder}/notes"], wait=False), "notes")
    assert (folder / "notes").read_text() == "precious"


def test_an_over_long_socket_path_is_refused_and_not_cut_short(serve, folder):
    server = serve("--listen", f"unix:{folder}/{'x' * 120}", wait=False)
    complaint(server, "107", status=(1, 2))


def test_a_state_folder_too_deep_for_its_socket_is_refused(serve, folder):
    complaint(serve(state_dir=folder / ("x" * 120), wait=False), "107", status=(1, 2))


def test_a_socket_in_a_missing_folder_is_named(serve, folder):
    complaint(serve(listen=[f"unix:{folder}/missing/app.sock"], wait=False), "missing/app.sock")


def test_a_state_folder_that_cannot_be_made_is_named(serve, folder):
    (folder / "plain").touch()
    complaint(serve(state_dir=folder / "plain/state", wait=False), "plain")


def test_a_missing_module_is_named(serve, folder):
    server = serve("--module", folder / "absent.so", "--listen", serve.endpoint(), wait=False)
    complaint(server, "absent.so", status=(1, 2))


def test_a_module_that_is_no_library_is_named(serve, folder):
    (folder / "prose.so").write_text("not a library\n" * 20)
    complaint(serve("--module", folder / "prose.so", wait=False), "prose.so")


def test_a_library_that_is_no_module_is_named(serve, folder):
    library = compile_module("int unrelated;", folder / "plain.so")
    complaint(serve("--module", library, wait=False), "plain.so")


def test_a_module_with_a_missing_symbol_fails_at_boot_and_not_in_a_request(serve, folder):
    source = "int lost_function(void); int use(void) { return lost_function(); }"
    library = compile_module(source, folder / "unlinked.so")
    complaint(serve("--module", library, wait=False), "lost_function")


def test_a_method_in_two_pools_is_a_boot_error(serve):
    pool = {"modules": ["test"], "workers": 1}
    complaint(serve(pools={"left": pool, "right": pool}, wait=False), "test.", "left", "right")


@pytest.mark.parametrize("flag", ["crash_at_load", "crash_at_birth"])
def test_a_first_boot_that_crashes_ends_the_server(serve, probe, flag):
    probe.raise_flag(flag)
    server = serve(modules=probe.modules, listen=[serve.endpoint("zmq+ipc")], wait=False)
    assert server.wait_exit() == 1
    assert server.log_lines("SIGABRT")


@pytest.mark.parametrize("flag", ["hold_load", "hold_birth"])
def test_a_first_boot_that_hangs_ends_at_boot_timeout(serve, probe, flag):
    probe.raise_flag(flag)
    watch = Stopwatch()
    server = serve(modules=probe.modules, boot_timeout="700ms", wait=False)
    assert server.wait_exit() == 1
    watch.assert_at(0.7)
    assert server.log_lines("boot_timeout")


def test_the_default_worker_count_follows_the_cpu_set_and_is_logged(serve):
    one_cpu = str(min(os.sched_getaffinity(0)))
    pool = serve("--module", "test", prefix=["taskset", "--cpu-list", one_cpu])
    assert len(pool.workers()) == 2
    assert pool.log_lines("2 workers")


@pytest.mark.skipif(SANITIZED, reason="LeakSanitizer does not work under a tracer")
def test_a_high_descriptor_limit_costs_no_call_per_descriptor(serve, folder):
    trace = folder / "trace"
    strace = ["strace", "-D", "-f", "-o", trace, "-e", "trace=close,fcntl"]
    raise_limit = ["sh", "-c", 'ulimit -n "$(ulimit -Hn)" && exec "$@"', "-"]
    pool = serve(prefix=[*raise_limit, *strace], modules=["fault"], workers=1)
    assert pool.connect().error("fault.exit")["code"] == "crashed"
    (worker,) = pool.wait_ready()["pools"][0]["workers"]
    assert int(proc.status(worker["pid"])["FDSize"]) <= 256
    assert pool.stop() == 0
    assert trace.read_text().count("EBADF") < 100


def test_pools_are_listed_as_in_the_settings_and_before_the_services(serve):
    pool = serve(pools={"b": {"modules": ["test"]}, "a": {"modules": ["fault"]}})
    assert [each["name"] for each in pool.status()["pools"]] == ["b", "a", "mwpool.store"]


def test_a_server_started_with_no_standard_streams_serves(serve):
    pool = serve(prefix=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-"], modules=["test", "fault"])
    assert pool.connect().error("fault.crash")["code"] == "crashed"
    assert pool.call("test.ping") is True


def test_signals_ignored_by_the_parent_still_work(serve):
    prefix = ["env", "--ignore-signal=CHLD,TERM", "--block-signal=CHLD,TERM"]
    pool = serve(prefix=prefix, modules=["fault"])
    assert "SIGSEGV" in pool.connect().error("fault.crash")["message"]
    assert pool.stop() == 0
