"""What worker.h gives a handler, and what misusing it costs: an error, and nothing else."""

import itertools
import os
import signal
import time

import pytest
from harness import ROOT, Stopwatch, compile_module, find_module, holds_for, proc, wait_until


@pytest.fixture
def start(serve):
    def started(**settings):
        return serve(modules=["test", "fault", find_module("api")], **({"workers": 1} | settings))

    return started


def test_the_first_example_builds_and_serves(serve, folder):
    module = compile_module((ROOT / "contrib/examples/calc.c").read_text(), folder / "calc.so")
    client = serve("--module", module).connect()
    assert client.call("calc.add", 2, 3) == 5
    assert client.call("calc.divide", params={"divisor": 8, "dividend": 1}) == 0.125
    assert client.error("calc.divide", 1, 0)["type"] == "zero_division"


def test_arguments_come_by_position_or_by_name(start):
    client = start().connect()
    assert client.call("api.types", -3, "é") == [-3, "é", b"", 0.5, False]
    assert client.call("api.types", 1, "", b"\0x", 2, True) == [1, "", b"\0x", 2.0, True]
    named = {"flag": True, "name": "n", "count": 7, "ratio": None}
    assert client.call("api.types", params=named) == [7, "n", b"", 0.5, True]


def test_arguments_that_do_not_fit_are_refused_by_name(start):
    client = start().connect()
    for params, reason in [
        ([1], 'argument "name" is missing'),
        (["1", "n"], 'argument "count" must be an integer, not a string'),
        ([2**31, "n"], 'argument "count" must be from -2147483648 to 2147483647'),
        ([1, "a\0b"], 'argument "name" must not contain a NUL'),
        ([1, "n", b"", 1, True, 6], "it takes 5 and was given 6"),
        ({"count": 1, "nmae": "n"}, 'there is no argument "nmae"'),
        ({1: 1}, "name must be a string"),
    ]:
        error = client.error("api.types", params=params)
        assert (error["code"], error["started"]) == ("bad_request", False)
        assert error["message"].startswith("api.types(count, name, [blob], [ratio], [flag]): ")
        assert reason in error["message"]


def test_a_handler_knows_its_request_and_its_worker(start):
    pool = start(timeout="20s", private_tmp=True, pool={"config": {"colour": "red"}})
    client = pool.connect()
    client.send("test.work", 0.1)
    info = client.call("api.info", meta={"trace": "t1"}, timeout_ms=10_000)
    assert (info["method"], info["attempt"], info["meta"]) == ("api.info", 1, {"trace": "t1"})
    assert 0 < info["waited_ns"] < 10e9
    assert 0 < info["deadline_ns"] - time.monotonic_ns() < 10e9
    assert (info["config"], info["index"]) == ({"colour": "red"}, "0")
    assert os.path.isdir(info["tmpdir"])
    pool.wait_log("asked for info", info["id"])


def test_a_handlers_error_carries_its_type_and_data(start):
    error = start().connect().error("api.fail", 1, {"a": b"b"})
    assert (error["code"], error["started"], error["type"]) == ("handler", True, "teapot")
    assert (error["message"], error["data"]) == ("short and stout", [1, {"a": b"b"}])


def test_misuse_gets_a_clear_error_and_costs_no_worker(start):
    pool = start(max_message="1M")
    client, pids = pool.connect(), pool.worker_pids()

    assert client.error("api.silent")["type"] == "no_answer"
    assert client.call("api.twice") == 1
    assert "already been answered" in client.call("api.complaint")
    error = client.error("api.wrong_thread")
    assert error["code"] == "denied"
    assert "mw_call cannot be used from another thread" in error["message"]
    for kind, code, reason in [
        ("cycle", "too_large", "nested too deeply"),
        ("latin1", "handler", "not UTF-8"),
        ("truncated", "handler", "valid MessagePack"),
        ("two values", "handler", "valid MessagePack"),
    ]:
        error = client.error("api.bad_result", kind)
        assert error["code"] == code
        assert reason in error["message"]
    assert "`size` must be set" in client.error("api.unsized")["message"]
    error = client.error("api.zeros", 2**20)
    assert (error["code"], error["started"]) == ("too_large", True)
    assert "max_message" in error["message"]
    assert pool.worker_pids() == pids


def test_an_answer_after_the_end_cannot_reach_a_later_request(start):
    client = start().connect()
    assert [client.call("api.stale") for _ in range(3)] == ["fresh"] * 3
    assert "already been answered" in client.call("api.complaint")


@pytest.mark.parametrize("exits", [True, False])
def test_a_handlers_forked_child_can_neither_answer_nor_serve(start, exits):
    pool = start()
    (worker,) = pool.worker_pids()
    assert pool.call("api.fork", exits) == 0
    pool.wait_log("mw_return cannot be used in a forked child")
    assert pool.call("test.pid") == worker
    assert proc.children(worker) == []


def test_a_thread_can_answer_fire_and_see_a_cancel(start):
    pool = start()
    client = pool.connect()
    for answer in client.gather([client.send("api.threaded") for _ in range(50)]):
        assert answer.unwrap() == "from a thread"
    client.call("event.subscribe", "thread/*")
    msgid = client.send("api.threaded", True)
    assert client.event()[0] == "thread/started"
    client.call("pool.cancel", msgid)
    assert client.answer(msgid).code == "cancelled"
    assert tuple(client.event()) == ("thread/done", True)


@pytest.mark.parametrize("size", [30_000, 200_000])
def test_no_answer_is_lost_while_the_ring_is_full(start, size):
    client = start().connect()
    # In one write: the server stops reading while answers pile up, and many would fill the socket.
    msgids, requests = zip(*(client.encode("api.zeros", size) for _ in range(200)))
    client.write(b"".join(requests))
    answers = client.gather(msgids)
    assert {len(answer.unwrap()) for answer in answers} == {size}


def test_a_subprocess_inherits_no_signal_setting_and_no_descriptor(start):
    pool = start()
    lines = pool.call("api.shell", "exec grep -E '^Sig(Blk|Ign)' /proc/self/status").splitlines()
    wanted = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)
    mask = sum(1 << (number - 1) for number in wanted)
    assert [int(line.split()[1], 16) & mask for line in lines] == [0, 0]
    assert pool.call("api.shell", "exec ls /proc/self/fd").split() == ["0", "1", "2", "3"]


def test_a_worker_leaves_term_to_the_supervisor(start):
    pool = start()
    (worker,) = pool.worker_pids()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        os.kill(worker, number)
    assert pool.call("test.work", 0.05) == worker


def test_an_orphan_is_reaped_but_a_handlers_own_child_is_not(start):
    pool = start()
    child = pool.call("api.own_child")
    orphan = int(pool.call("api.shell", "setsid sh -c 'sleep 0.05 >/dev/null & echo $!'"))
    wait_until(lambda: proc.state(orphan) is None, "the orphan to be reaped")
    assert proc.state(child) == "Z"
    assert pool.call("api.own_child") == 7


def test_an_idle_worker_never_wakes(start):
    pool = start()
    worker = pool.call("test.pid")

    def sleeps_through():
        before = proc.status(worker)["voluntary_ctxt_switches"]
        time.sleep(1.2)
        return proc.status(worker)["voluntary_ctxt_switches"] == before

    wait_until(sleeps_through, "a silence longer than the period of upkeep")


def test_a_retired_worker_answers_first_and_starts_nothing_more(start):
    client = start().connect()
    msgids = [client.send(method) for method in ["api.retire", *["test.pid"] * 20]]
    retired, *later = (answer.unwrap() for answer in client.gather(msgids))
    assert retired not in later


def test_a_worker_past_max_memory_is_replaced_after_its_request(start):
    pool = start(max_memory="100M")
    worker = pool.call("test.pid")
    holds_for(0.2, lambda: pool.call("test.pid") == worker)
    assert pool.call("fault.leak", 120 << 20) == worker
    pool.wait_ready(without=[worker])
    pool.wait_log("max_memory")


def test_a_throttled_request_is_tried_again(start):
    assert start().call("api.throttle_once") == 2


def test_a_description_outlives_its_worker(start):
    client = start().connect()
    assert client.error("api.describe", params={"die": True})["code"] == "crashed"
    assert client.call("api.describe", params={"die": True, "idempotent": True})[0] == 2


def test_a_description_shortens_or_lengthens_the_timeout(start):
    client = start(timeout="300ms").connect()
    assert client.call("api.describe", params={"timeout_ms": 20_000, "work_ms": 700})[0] == 1
    client = start(timeout="60s").connect()
    watch = Stopwatch()
    error = client.error("api.describe", params={"timeout_ms": 200, "work_ms": 30_000})
    assert error["code"] in ("wedged", "timeout")
    watch.assert_at(0.2)


def test_a_labels_max_in_flight_holds_across_workers(start):
    client = start(workers=3).connect()
    params = {"label": "slow", "max_in_flight": 1, "work_ms": 30}
    answers = client.gather([client.send("api.describe", params=params) for _ in range(6)])
    spans = sorted(answer.unwrap()[1:] for answer in answers)
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    assert "needs a label" in client.error("api.describe", params={"max_in_flight": 1})["message"]


@pytest.mark.parametrize("method", ["api.hang_in_callback", "api.run_the_loop"])
def test_a_hold_from_inside_the_loop_is_blamed_on_its_request(start, method):
    pool = start(timeout="300ms")
    pool.connect().error(method)
    (incident,) = pool.wait_incidents()
    assert (incident["kind"], incident["method"]) == ("wedged", method)


FROM_A_LATER_RELEASE = """
    static const struct { struct mw_method method; long more; } later = {{"a.b", f}, 1};
    static bool load(void) { return mw_add_method(&later.method, sizeof(later)); }
    MW_MODULE(.load = load);
    """


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ("int nothing;", "MW_MODULE"),
        ('MW_MODULE(.methods = MW_METHODS({"a.b"}));', '"a.b" has no handler'),
        ('MW_MODULE(.methods = MW_METHODS({"a.b", f}, {"a.b", f}));', '"a.b" is declared twice'),
        (FROM_A_LATER_RELEASE, "too old to know"),
    ],
)
def test_a_bad_table_fails_the_boot_with_its_reason(serve, folder, table, reason):
    source = f"#include <mwpool/worker.h>\nvoid f(struct mw_request *r) {{}}\n{table}\n"
    pool = serve(modules=[compile_module(source, folder / "bad.so")], wait=False)
    assert pool.wait_exit() == 1
    assert pool.log_lines("bad.so", reason)
