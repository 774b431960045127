"""Coroutines on a worker's one loop, and plain functions beside them."""

import time

import pytest
from harness import proc, wait_until
from harness.python import line_of, serve_python

CODE = """
    import asyncio, ctypes, os, signal, time
    import mwpool

    _arrived, _cleaned = [], []
    _gate = None

    async def meet(count):
        _arrived.append(mwpool.request().id)
        while len(_arrived) < count:
            await asyncio.sleep(0.01)
        return mwpool.request().id

    async def _inner():
        await asyncio.Event().wait()  # for ever

    async def stuck():
        try:
            await asyncio.gather(_inner())
        finally:
            _cleaned.append(mwpool.request().cancelled)

    async def stubborn():
        while True:
            try:
                await _inner()
            except asyncio.CancelledError:
                pass

    def cleaned(): return _cleaned

    async def _block():
        time.sleep(60)  # in a child task

    async def blocks(how):
        await asyncio.sleep(0.01)
        if how == "callback":
            asyncio.get_running_loop().call_soon(time.sleep, 60)
            await _inner()
        await (_block() if how == "itself" else asyncio.create_task(_block()))

    async def nap(seconds):
        await asyncio.sleep(seconds)

    def holds_gil():
        ctypes.PyDLL(None).sleep(60)

    def crashes():
        ctypes.string_at(0)

    def own_loops():
        loop = asyncio.new_event_loop()
        try:
            first = loop.run_until_complete(asyncio.sleep(0.001, 1))
        finally:
            loop.close()
        return [first, asyncio.run(asyncio.sleep(0.001, 2)), asyncio._get_running_loop()]

    async def at_gate():
        global _gate
        _gate = asyncio.get_running_loop().create_future()
        return await _gate

    def open_gate():
        return _gate is not None and not _gate.set_result("opened")

    async def io():
        async def serve(reader, writer):
            writer.write(await reader.readline())
            writer.close()
        async with await asyncio.start_server(serve, "127.0.0.1") as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(b"hello\\n")
            line = await asyncio.wait_for(reader.readline(), 0.7)
            writer.close()
        loop, signalled = asyncio.get_running_loop(), asyncio.Event()
        loop.add_signal_handler(signal.SIGUSR1, signalled.set)
        await loop.run_in_executor(None, os.kill, os.getpid(), signal.SIGUSR1)
        await signalled.wait()
        return line
    """


def limit(method, timeout):
    return {f"tasks.{method}": {"timeout": timeout}}


def test_coroutines_share_one_worker_and_keep_their_own_requests(serve):
    client = serve_python(serve, CODE).connect()
    answers = client.gather([client.send("tasks.meet", 50) for _ in range(50)])
    assert len({answer.unwrap() for answer in answers}) == 50


def test_a_plain_function_may_run_loops_of_its_own_beside_coroutines(serve):
    client = serve_python(serve, CODE).connect()
    waiting = client.send("tasks.at_gate")
    assert client.call("tasks.own_loops") == [1, 2, None]
    wait_until(lambda: client.call("tasks.open_gate"))
    assert client.answer(waiting).unwrap() == "opened"


def test_sockets_threads_and_signals_wake_the_loop_and_then_nothing_does(serve):
    pool = serve_python(serve, CODE)
    assert pool.call("tasks.io") == b"hello\n"
    (pid,) = pool.worker_pids()

    def sleeps_through():
        before = proc.status(pid)["voluntary_ctxt_switches"], proc.cpu_seconds(pid)
        time.sleep(1.2)
        return before == (proc.status(pid)["voluntary_ctxt_switches"], proc.cpu_seconds(pid))

    wait_until(sleeps_through, "an idle worker to stop waking")


def test_cancelling_a_request_cancels_its_task(serve):
    pool = serve_python(serve, CODE)
    client = pool.connect()
    stuck = client.send("tasks.stuck")
    pool.wait_busy("tasks.stuck")
    client.call("pool.cancel", stuck)
    assert client.answer(stuck).code == "cancelled"
    assert wait_until(lambda: client.call("tasks.cleaned")) == [True]
    assert not pool.log_lines("timed out while")


def test_a_stuck_await_times_out_and_its_chain_is_logged(serve):
    pool = serve_python(serve, CODE, methods=limit("stuck", "200ms"))
    pids = pool.worker_pids()
    assert pool.connect().error("tasks.stuck")["code"] == "timeout"
    pool.wait_log(f"line {line_of(serve.folder, '# for ever')} in _inner")
    assert pool.log_lines("in stuck")
    assert pool.worker_pids() == pids


def test_the_stack_command_shows_chains_and_harms_nothing(serve):
    pool = serve_python(serve, CODE)
    client = pool.connect()
    waiting = client.send("tasks.at_gate")
    (pid,) = pool.wait_busy("tasks.at_gate")
    line = line_of(serve.folder, "await _gate")
    assert f"line {line} in at_gate" in pool.cli("stack", pid).stdout
    assert client.call("tasks.open_gate")
    assert client.answer(waiting).unwrap() == "opened"


def test_a_coroutine_that_never_lets_go_leaves_its_chain_in_the_incident(serve):
    pool = serve_python(serve, CODE, methods=limit("stubborn", "200ms"), close_timeout="300ms")
    pids = pool.worker_pids()
    assert pool.connect().error("tasks.stubborn")["code"] == "timeout"
    stack = pool.wait_incidents()[0]["stack"]
    assert "in _inner" in stack and "in stubborn" in stack
    pool.wait_ready(without=pids)


@pytest.mark.parametrize("how", ["itself", "task", "callback"])
def test_the_coroutine_that_blocks_the_loop_is_the_one_blamed(serve, how):
    pool = serve_python(serve, CODE, methods=limit("blocks", "400ms"))
    client = pool.connect()
    before = client.send("tasks.nap", 20)
    pool.wait_busy("tasks.nap")
    assert client.error("tasks.blocks", how)["code"] == "wedged"
    assert client.answer(before).code == "worker_lost"
    assert pool.wait_incidents()[0]["method"] == "tasks.blocks"


@pytest.mark.parametrize(("method", "code"), [("holds_gil", "wedged"), ("crashes", "crashed")])
def test_an_incident_in_c_code_shows_python_frames_beside_native_ones(serve, method, code):
    pool = serve_python(serve, CODE, methods=limit("holds_gil", "300ms"))
    assert pool.connect().error(f"tasks.{method}")["code"] == code
    stack = pool.wait_incidents()[0]["stack"]
    assert f'tasks.py", line {line_of(serve.folder, f"def {method}") + 1} in {method}' in stack
    assert "ffi_call" in stack


@pytest.mark.parametrize("then", ["pass", "sys.exit()"])
def test_a_task_that_is_cancelled_before_its_first_step_still_answers(serve, then):
    source = f"""
        import asyncio, functools, sys

        def _interrupt():
            for task in asyncio.all_tasks():
                task.cancel()
            {then}

        async def find_loop():
            global _loop
            _loop = asyncio.get_running_loop()

        async def _nap():
            await asyncio.sleep(60)

        @functools.wraps(_nap)
        def victim():
            _loop.call_soon(_interrupt)
            return _nap()
        """
    pool = serve_python(serve, source, timeout="5s")
    client = pool.connect()
    client.call("tasks.find_loop")
    assert client.error("tasks.victim").get("type") == "CancelledError"
    assert pool.stop() == 0  # an answer can outrun the log
    assert bool(pool.log_lines("SystemExit")) == (then != "pass")
    assert not pool.log_lines("never awaited")


def test_a_decorator_may_run_its_coroutine_on_a_loop_of_its_own(serve):
    source = """
        import asyncio, functools

        async def shared():
            asyncio.get_running_loop().stop()  # which must not stop the worker's
            return await asyncio.sleep(0.001, "shared")

        @functools.wraps(shared)
        def own():
            return asyncio.run(asyncio.sleep(0, "own"))
        """
    client = serve_python(serve, source).connect()
    assert [client.call(f"tasks.{name}") for name in ["shared", "own"] * 2] == ["shared", "own"] * 2


def test_sys_exit_is_noticed_after_the_request_was_turned_away(serve):
    source = """
        import asyncio, sys, mwpool

        async def scarce():
            try:
                mwpool.describe(label="scarce", max_in_flight=1)
            except BaseException:
                sys.exit(5)
            await asyncio.sleep(60)
        """
    pool = serve_python(serve, source)
    client = pool.connect()
    msgids = [client.send("tasks.scarce") for _ in range(2)]
    pool.wait_log("uncaught SystemExit: 5")
    for msgid in reversed(msgids):
        client.call("pool.cancel", msgid)
