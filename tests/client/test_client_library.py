"""libmwpool against a real server. The cases themselves are in C, in tests/client."""

import os
import re
import signal
import subprocess

import pytest
import zmq
from harness import BUILD, PATIENCE, ROOT, SANITIZED, background, compile_module, wait_until
from harness.streamers import Flooder

PROGRAM = BUILD / "tests/client/client-check"
LIBRARY = BUILD / ".libs/libmwpool.so"

both_transports = pytest.mark.parametrize("kind", ["unix", "zmq+tcp"])
unsanitized = pytest.mark.skipif(SANITIZED, reason="the plain build's run covers it")


class Rig:
    """A server on one endpoint, and the things that a case may ask to have done to it."""

    def __init__(self, serve, kind="unix", listener=None, **settings):
        self.endpoint = serve.endpoint(kind)
        listen = [{"endpoint": self.endpoint} | (listener or {})]
        self._start = lambda: serve(modules=["test", "fault"], listen=listen, **settings)
        self.start()
        self.actions = {
            "start": self.start,
            "stop": lambda: self.pool.stop(),
            "kill": self.kill,
            "freeze the router": lambda: os.kill(self.router, signal.SIGSTOP),
            "thaw the router": lambda: os.kill(self.router, signal.SIGCONT),
            "wait until all are answered": lambda: self.wait_unanswered(0),
            "wait until three are unanswered": lambda: self.wait_unanswered(3),
        }

    def start(self):
        self.pool = self._start()
        self.router = self.pool.router_pid()

    def kill(self):
        # Frozen first, or it might outlive the workers and answer for them.
        os.kill(self.router, signal.SIGSTOP)
        self.pool.kill()
        wait_until(lambda: os.waitpid(self.router, os.WNOHANG)[0], "the router to die")

    def wait_unanswered(self, count):
        def unanswered():
            requests = self.pool.status()["requests"]
            return requests["accepted"] - requests["answered"]

        wait_until(lambda: unanswered() == count, f"{count} unanswered requests")

    def run(self, case, command=(PROGRAM,), env=None):
        with background(
            [*command, case, self.endpoint],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=env,
            text=True,
        ) as process:
            for line in process.stdout:
                self.actions[line.strip()]()
                print(file=process.stdin, flush=True)
            assert process.wait(PATIENCE) == 0, f"the case {case} failed"


@pytest.mark.parametrize("kind", ["unix", "tcp", "zmq+ipc", "zmq+tcp"])
def test_results_errors_and_meta_arrive_whole(serve, kind):
    rig = Rig(serve, kind)
    rig.run("answers")
    assert rig.pool.wait_incidents()[0]["meta"] == {"trace": "t-17"}


def test_bad_use_is_refused_with_its_cause(serve):
    Rig(serve).run("bad_use")


@pytest.mark.parametrize("kind", ["unix", "tcp"])
def test_a_call_past_the_servers_limit_is_not_sent_for_ever(serve, kind):
    Rig(serve, kind, max_message="64K").run("server_limit")


@both_transports
def test_a_deadline_or_a_cancel_ends_the_call_on_the_server_too(serve, kind):
    Rig(serve, kind).run("deadline_and_cancel")


@both_transports
@pytest.mark.parametrize("loop", ["poll_loop", "libev_loop"])
def test_pipelined_calls_get_one_answer_each(serve, kind, loop):
    Rig(serve, kind).run(loop)


@both_transports
def test_a_blocking_call_inside_a_callback_runs_no_other_callback(serve, kind):
    Rig(serve, kind).run("blocking_in_callback")


@both_transports
def test_threads_never_get_each_others_answers(serve, kind):
    Rig(serve, kind).run("threads")


@both_transports
def test_forked_children_leave_the_parents_connection_alone(serve, kind):
    Rig(serve, kind).run("forks_under_threads")


@pytest.mark.skipif(SANITIZED, reason="a fork can catch ASan's allocator locked by another thread")
@both_transports
def test_a_fork_in_the_middle_of_another_threads_call_harms_neither_side(serve, kind):
    Rig(serve, kind).run("forks_amid_calls")


@pytest.mark.parametrize("kind", ["tcp", "zmq+ipc"])
def test_closing_from_a_callback_ends_each_pending_call_once(serve, kind):
    Rig(serve, kind).run("close_in_callback")


@both_transports
def test_closing_releases_blocked_threads(serve, kind):
    Rig(serve, kind).run("close_under_threads")


@both_transports
def test_closing_during_an_outage_does_not_hang(serve, kind):
    Rig(serve, kind).run("no_server")


@both_transports
def test_a_frozen_server_holds_up_neither_a_call_nor_a_close(serve, kind):
    Rig(serve, kind).run("frozen_server")


@both_transports
def test_calls_that_may_have_run_are_not_sent_again_after_an_outage(serve, kind):
    Rig(serve, kind).run("outage")


@pytest.mark.parametrize("kind", ["unix", "tcp"])
def test_a_half_written_call_is_sent_again_without_sigpipe(serve, kind):
    Rig(serve, kind).run("half_written")


@unsanitized
@both_transports
def test_calls_leave_no_memory_behind(serve, kind):
    Rig(serve, kind).run("flat_memory")


@both_transports
def test_connections_and_failed_ones_leave_no_descriptor_behind(serve, kind):
    Rig(serve, kind).run("flat_descriptors")


@both_transports
def test_events_keep_their_order_and_survive_the_publishers_close(serve, kind):
    Rig(serve, kind).run("events_in_order")


def test_a_slow_subscriber_is_told_how_many_it_missed(serve):
    Rig(serve).run("missed_events")


@both_transports
def test_a_subscription_outlives_a_restart_and_reports_the_gap(serve, kind):
    Rig(serve, kind).run("resubscribe")


@both_transports
def test_streams_arrive_whole_and_a_slow_one_holds_up_no_other(serve, kind):
    rig = Rig(serve, kind, workers=3)
    for case in ("stream_threads", "stream_callbacks", "slow_reader"):
        rig.run(case)


def test_the_clients_timeout_is_for_each_item_and_a_calls_for_them_all(serve):
    Rig(serve, "tcp").run("stream_deadlines")


@both_transports
def test_a_stream_that_loses_its_connection_is_not_sent_again(serve, kind):
    Rig(serve, kind).run("stream_outage")


def test_a_server_that_ignores_the_window_cannot_fill_the_memory(folder):
    server = Flooder(folder, 200, 100_000)
    output_of(PROGRAM, "flood", server.endpoint)
    server.wait_cancelled()


def test_curve_lets_in_a_known_key_and_explains_an_unknown_one(serve, folder):
    server, known, unknown = ([key.decode() for key in zmq.curve_keypair()] for _ in range(3))
    (folder / "server.key").write_text(server[1])
    (folder / "server.key").chmod(0o600)
    (folder / "clients").mkdir()
    (folder / "clients/known.pub").write_text(known[0])
    rig = Rig(serve, "zmq+tcp", {"auth": "curve", "key": "server.key", "clients": "clients"})
    rig.run(
        "curve", env={"SERVER_KEY": server[0], "KNOWN_KEY": known[1], "UNKNOWN_KEY": unknown[1]}
    )


GATED_RESOLVER = """
#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");

    while (access(getenv("GATE"), F_OK) != 0)
        usleep(1000);
    return real("127.0.0.1", port, hints, found);
}
"""


@unsanitized
@pytest.mark.parametrize("kind", ["tcp", "zmq+tcp"])
def test_a_stuck_resolver_does_not_defeat_the_deadline(serve, folder, kind):
    resolver = compile_module(GATED_RESOLVER, folder / "resolver.so")
    rig = Rig(serve, kind)
    rig.endpoint = rig.endpoint.replace("127.0.0.1", "pool.invalid")
    rig.actions["let the lookup finish"] = (folder / "gate").touch
    rig.run("slow_lookup", env={"LD_PRELOAD": resolver, "GATE": folder / "gate"})


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_the_library_has_a_soname_and_forces_no_allocator():
    dynamic = output_of("readelf", "-d", LIBRARY)
    assert "[libmwpool.so.0]" in dynamic
    assert "jemalloc" not in dynamic


@unsanitized
def test_the_library_imports_nothing_that_exits_or_prints():
    imported = re.findall(r"^\w+", output_of("nm", "-D", "-u", "-j", LIBRARY), re.M)
    assert "recv" in imported
    assert not {"exit", "_exit", "abort", "stderr", "stdout", "puts", "printf"} & set(imported)


@unsanitized
def test_thread_sanitizer_finds_no_race(serve, folder):
    shared = "base/buf base/clock base/fd base/text wire/answer wire/endpoint wire/error"
    shared += " wire/message wire/pack wire/read wire/scan"
    sources = [ROOT / f"src/{name}.c" for name in shared.split()]
    sources += [*ROOT.glob("src/client/*.c"), *ROOT.glob("tests/client/*.c")]
    package = re.search(r"Requires: (\S+)", (BUILD / "mwpool.pc").read_text())[1]
    libraries = output_of("pkg-config", "--cflags", "--libs", package, "libzmq").split()
    flags = ["-fsanitize=thread", "-g", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src"]
    output_of("cc", *flags, "-o", folder / "check", *sources, *libraries, "-lev", "-lm")
    rig = Rig(serve, "tcp")
    cases = "threads close_under_threads close_in_callback events_in_order stream_threads"
    for case in cases.split():
        rig.run(case, [folder / "check"], {"TSAN_OPTIONS": "halt_on_error=1"})


@pytest.mark.slow
@unsanitized
@both_transports
def test_valgrind_finds_no_error_and_no_leak(serve, kind):
    valgrind = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes"]
    rig = Rig(serve, kind)
    cases = "answers bad_use libev_loop threads close_in_callback close_under_threads"
    cases += " stream_callbacks stream_outage"
    for case in f"{cases} events_in_order missed_events resubscribe outage no_server".split():
        rig.run(case, [*valgrind, PROGRAM])


@unsanitized
def test_the_manuals_example_builds_with_pkg_config_and_runs(serve, folder):
    serve("--listen", f"unix:{folder}/app.sock")
    [example] = re.findall(r"```c\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.S)
    (folder / "example.c").write_text(example)
    places = {"includedir": ROOT / "include", "libdir": LIBRARY.parent}
    in_place = [f"--define-variable={name}={path}" for name, path in places.items()]
    flags = output_of("pkg-config", *in_place, "--cflags", "--libs", BUILD / "mwpool.pc").split()
    output_of("cc", "-Wall", "-Werror", "-o", folder / "example", folder / "example.c", *flags)
    library_path = f"LD_LIBRARY_PATH={LIBRARY.parent}"
    assert output_of("env", "-C", folder, library_path, "./example") == "42\npong\n0\n1\n2\n"


RELAY_MODULE = """
#include <mwpool/client.h>
#include <mwpool/worker.h>
#include <stdlib.h>

static void relay(struct mw_request *request)
{
    struct mw_client *client = mw_client_open(getenv("OTHER"), NULL);
    struct mw_answer *answer = mw_client_call(client, "test.ping", NULL, 0, NULL);

    mw_pass_on(request, answer);
    mw_answer_free(answer);
    mw_client_close(client);
}

MW_MODULE(.methods = MW_METHODS({.name = "relay", .handler = relay}));
"""


def test_a_handler_module_can_link_the_library_and_pass_its_answers_on(serve, folder):
    other = serve(workers=1)
    flags = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]
    module = compile_module(RELAY_MODULE, folder / "relay.so", *flags)
    pool = serve(modules=[module], workers=1, env={"OTHER": other.control})
    assert pool.call("relay") is True
