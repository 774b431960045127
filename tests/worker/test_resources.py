"""Resources open where they were declared to, and close in reverse on every way out."""

import signal

import pytest
import zmq
from harness import PATIENCE, ROOT, Stopwatch, compile_module, find_module, proc, wait_until

WORKERS_LIFE = ["open first", "open second", "drain code", "close second", "close first"]


@pytest.fixture
def start(serve):
    def started(config=None, **settings):
        settings = {"workers": 1, "pool": {"config": config or {}}} | settings
        return serve(modules=["test", find_module("held")], **settings)

    return started


@pytest.fixture
def journal(folder):
    """What each process did, by pid."""

    def read():
        entries = {}
        for line in (folder / "journal").read_text().splitlines():
            pid, entry = line.split(" ", 1)
            entries.setdefault(int(pid), []).append(entry)
        return entries

    return read


@pytest.mark.parametrize("way", ["TERM", "INT", "stop", "retire", "max_requests", "reload"])
def test_every_way_out_closes_everything_once_and_in_reverse(start, journal, echo_port, way):
    pool = start({"peer": echo_port}, max_requests=5 if way == "max_requests" else 0)
    worker, template, first_opener = pool.call("held.openers")
    assert (pool.template_pids(), first_opener) == ([template], worker)
    if way in ("TERM", "INT"):
        pool.signal(signal.Signals[f"SIG{way}"])
    elif way == "stop":
        pool.call("pool.stop")
    else:
        method = {"retire": "held.retire", "reload": "pool.reload"}.get(way)
        if method:
            pool.call(method)
        wait_until(lambda: pool.call("test.pid") != worker, "a new worker")
        pool.wait_ready(without=[worker])
        pool.signal(signal.SIGTERM)
    assert pool.wait_exit() == 0
    assert journal()[worker] == WORKERS_LIFE
    assert journal()[template] == ["load code", "open shared", "close shared"]
    assert not pool.log_lines("left open")
    assert not pool.log_lines("before the fork")


def test_a_failed_open_closes_what_had_opened_and_names_itself(start, journal):
    pool = start({"fail": "second"}, wait=False)
    assert pool.wait_exit() == 1
    assert pool.log_lines('cannot open resource "second": the disk is on fire')
    assert list(journal().values()) == [
        ["load code", "open shared", "close shared"],
        ["open first", "close first"],
    ]


def test_without_preload_each_worker_loads_and_opens_everything(start, journal):
    pool = start(preload=False, workers=2)
    workers, spare = pool.worker_pids(), pool.wait_spare()
    assert pool.stop() == 0
    life = ["load code", "open shared", *WORKERS_LIFE, "close shared"]
    assert journal() == dict.fromkeys(workers, life) | {spare: ["load code"]}


def test_siblings_never_read_each_others_replies(start, echo_port):
    client = start({"peer": echo_port}, workers=4).connect()
    answers = client.gather([client.send("held.ask_peer", number) for number in range(500)])
    assert [answer.unwrap() for answer in answers] == list(range(500))


def test_a_forked_child_opens_afresh_and_closes_nothing_of_its_parents(start, journal, echo_port):
    pool = start({"peer": echo_port})
    (worker,) = pool.worker_pids()
    child, status = pool.call("held.fork")
    assert status == 0
    assert pool.call("held.ask_peer", 5) == 5
    assert pool.stop() == 0
    assert (journal()[child], journal()[worker]) == (["open first"], WORKERS_LIFE)
    assert not pool.log_lines("left open")


def test_a_worker_stillborn_on_an_inherited_lock_is_timed_out_and_explained(start):
    watch = Stopwatch()
    pool = start({"thread": True}, boot_timeout="1s", strict_fork=False, wait=False)
    assert pool.wait_exit() == 1
    watch.assert_at(1)
    assert pool.log_lines("before the fork", "thread", "lock-holder")
    assert pool.log_lines('opening resource "first"')


def test_a_socket_opened_before_the_fork_is_refused_and_without_strict_fork_named(start, echo_port):
    pool = start({"early_port": echo_port}, strict_fork=False)
    pool.wait_log("before the fork", f"connected to 127.0.0.1:{echo_port}")
    strict = start({"early_port": echo_port}, wait=False)
    assert strict.wait_exit() == 1
    assert strict.log_lines("strict_fork", f"connected to 127.0.0.1:{echo_port}")


def test_what_a_worker_left_open_is_named_at_its_exit(start, echo_port):
    pool = start()
    connection, file = pool.call("held.leak", echo_port)
    assert pool.stop() == 0
    (line,) = pool.log_lines("left open")
    assert "lock-holder" in line
    assert f"descriptor {connection} (socket connected to 127.0.0.1:{echo_port})" in line
    assert f"descriptor {file} (/" in line


FILES = """
#include <fcntl.h>
#include <mwpool/worker.h>
#include <unistd.h>

static int table, ends[2];
__attribute__((constructor)) static void load(void)
{
    table = open("table", O_RDONLY);
    lseek(table, 1, SEEK_SET);
    (void)(%s);
}
static void next(struct mw_request *request)
{
    char byte = 0;
    mw_return(request, mw_int(read(table, &byte, 1) == 1 ? byte : -1));
    mw_retire();
}
MW_MODULE(.methods = MW_METHODS({.name = "next", .handler = next}));
"""


def test_each_worker_of_a_module_has_its_own_offset_in_a_file(serve, folder):
    (folder / "table").write_bytes(bytes(range(9)))
    code = FILES % 'open("log", O_WRONLY | O_CREAT | O_APPEND, 0600)'
    pool = serve(modules=[compile_module(code, folder / "files.so")])
    assert [pool.call("next") for _ in range(4)] == [1] * 4
    assert not pool.complaints()


@pytest.mark.parametrize(
    ("statement", "name"), [("pipe(ends)", "(pipe:"), ('creat("out", 0600)', "/out)")]
)
def test_a_modules_pipe_or_writable_file_does_not_cross_the_fork(serve, folder, statement, name):
    pool = serve(modules=[compile_module(FILES % statement, folder / "files.so")], wait=False)
    assert pool.wait_exit() == 1
    assert pool.log_lines("strict_fork", name)


def test_a_close_that_hangs_is_an_incident_that_names_the_resource(serve):
    pool = serve(modules=["test", "fault"], workers=1, close_timeout="300ms")
    worker = pool.call("fault.hang_on_close")
    pool.call("pool.reload")
    (incident,) = pool.wait_incidents()
    assert (incident["kind"], incident["pid"]) == ("close_hung", worker)
    assert "fault_hang_on_close" in incident["stack"]
    pool.wait_log('closing resource "fault.hang_on_close"')
    wait_until(lambda: not proc.alive(worker), "the worker to be killed")


@pytest.fixture
def notes(serve, folder):
    """Starts the example with a database and a ZeroMQ socket, feeding the given endpoint."""
    source = (ROOT / "contrib/examples/notes.c").read_text()
    module = compile_module(source, folder / "notes.so", "-lsqlite3", "-lzmq")

    def started(feed):
        config = {"database": "notes.db", "feed": feed}
        return serve(modules=[module], strict_fork=True, pool={"config": config})

    return started


def test_the_example_stores_pushes_and_fires_from_every_worker(notes):
    with zmq.Context() as context, context.socket(zmq.PULL) as feed:
        feed.rcvtimeo = int(PATIENCE * 1000)
        pool = notes(f"tcp://127.0.0.1:{feed.bind_to_random_port('tcp://127.0.0.1')}")
        client = pool.connect()
        client.call("event.subscribe", "notes/*")
        texts = [f"'; note {number}" for number in range(10)]
        ids = [
            each.unwrap() for each in client.gather([client.send("notes.add", t) for t in texts])
        ]
        assert [client.call("notes.get", each) for each in ids] == texts
        assert {feed.recv_string() for _ in texts} == set(texts)
        assert {client.event()[1]["id"] for _ in texts} == set(ids)
        assert client.error("notes.get", 999)["type"] == "no_note"
        assert pool.stop() == 0
    assert not pool.log_lines("left open")


def test_a_zeromq_peers_outage_does_not_hang_the_close(serve, notes):
    pool = notes(f"tcp://127.0.0.1:{serve.port()}")
    pool.call("notes.add", "never delivered")
    watch = Stopwatch()
    assert pool.stop() == 0
    watch.assert_within(0.2)
    assert not pool.log_lines("closing resource")
    assert not pool.log_lines("left open")
