"""Multiprocessing's own objects reach the workers, and outlast one that dies."""

import pytest

METHODS = ["fork", "spawn", pytest.param("forkserver", marks=pytest.mark.slow)]

# A task finds what the initializer was given as `kit.got`.
PRELUDE = """\
import multiprocessing as mp, os, signal, sys, threading, time, kit, mwpool
from mwpool import ProcessPoolExecutor

def keep(*values):
    kit.got = values

def pool_with(*values, workers=2, **settings):
    return ProcessPoolExecutor(workers, initializer=keep, initargs=values, **settings)

def die():
    os.kill(os.getpid(), signal.SIGKILL)

"""


@pytest.fixture
def run(scripts):
    def run(source, method="fork", **keywords):
        prelude = f"{PRELUDE}context = mp.get_context({method!r})\n"
        return scripts.run(source, prelude=prelude, **keywords)

    return run


@pytest.mark.parametrize("method", METHODS)
def test_locks_exclude_workers_their_threads_and_the_owner(run, method):
    source = """
        def count(value, raw, lock):
            for _ in range(100):
                with value.get_lock():
                    seen = value.value
                    os.sched_yield()
                    value.value = seen + 1
                with lock:
                    seen = raw[1]
                    os.sched_yield()
                    raw[1] = seen + 1

        def count_twice():
            thread = threading.Thread(target=count, args=kit.got)
            thread.start()
            count(*kit.got)
            thread.join()

        shared = value, raw, _ = context.Value("i"), context.RawArray("d", 2), context.Lock()
        with pool_with(*shared) as pool:
            futures = [pool.submit(count_twice) for _ in range(2)]
            count(*shared)
        assert [future.result() for future in futures] == [None, None]
        assert (value.value, list(raw)) == (500, [0, 500])
    """
    run(source, method)


def test_semaphores_behave_as_the_real_ones(run):
    run("""
        def tried(action):
            try:
                return action()
            except Exception as error:
                return type(error), str(error)

        def probe(lock, rlock, semaphore, bounded):
            began = time.monotonic()
            facts = [lock.acquire(), lock.acquire(False), lock.acquire(timeout=0.25)]
            facts += [time.monotonic() - began >= 0.25, lock.acquire(timeout=-1)]
            facts += [lock.release(), tried(lock.release), repr(lock), tried(rlock.release)]
            with rlock, rlock:
                other = threading.Thread(target=lambda: facts.append(rlock.acquire(False)))
                other.start()
                other.join()
            facts += [repr(rlock), semaphore.release(), semaphore.get_value()]
            return [*facts, tried(bounded.release), repr(bounded), type(bounded)]

        def make():
            return context.Lock(), context.RLock(), context.Semaphore(2), context.BoundedSemaphore()

        with pool_with(*make()) as pool:
            assert pool.submit(lambda: probe(*kit.got)).result() == probe(*make())
    """)


@pytest.mark.parametrize("method", METHODS)
def test_events_conditions_and_barriers(run, method):
    source = """
        def take_part():
            barrier, event, condition, array = kit.got
            barrier.wait()
            event.wait()
            with condition:
                array[0] += 1
                condition.notify_all()

        shared = context.Barrier(3), context.Event(), context.Condition(), context.Array("i", 1)
        barrier, event, condition, array = shared
        with pool_with(*shared) as pool:
            futures = [pool.submit(take_part) for _ in range(2)]
            barrier.wait(kit.PATIENCE)
            assert array[0] == 0
            with condition:
                event.set()
                assert condition.wait_for(lambda: array[0] == 2, kit.PATIENCE)
        assert [future.result() for future in futures] == [None, None]
    """
    run(source, method)


@pytest.mark.parametrize("method", METHODS)
def test_queues_and_pipes_carry_messages_of_any_size(run, method):
    source = """
        def relay():
            jobs, simple, queue, pipe = kit.got
            for job in iter(jobs.get, None):
                simple.put(len(job))
                queue.put(job)
                jobs.task_done()
            pipe.send(pipe.recv() + 1)

        jobs, simple, queue = context.JoinableQueue(), context.SimpleQueue(), context.Queue(2)
        own, theirs = context.Pipe()
        with pool_with(jobs, simple, queue, theirs) as pool:
            future = pool.submit(relay)
            theirs.close()
            for job in (b"", b"x" * 40_000, os.urandom(3 << 20)):
                jobs.put(job)
                assert (simple.get(), queue.get()) == (len(job), job)
            jobs.join()
            jobs.put(None)
            jobs.close()
            jobs.join_thread()
            own.send(1)
            assert (own.recv(), future.result()) == (2, None)
        with kit.raises(EOFError):
            own.recv()
    """
    run(source, method)


def test_what_workers_log_to_a_queue_arrives_though_they_end_at_once(run):
    run("""
        import logging, logging.handlers

        def log_to(handler):
            logging.getLogger().addHandler(handler)

        def log(first):
            for number in range(first, first + 20):
                logging.warning("%d", number)

        queue = context.Queue()
        handler = logging.handlers.QueueHandler(queue)  # with a threading.RLock, as tqdm has
        with ProcessPoolExecutor(2, None, log_to, [handler], max_tasks_per_child=1) as pool:
            list(pool.map(log, [0, 20, 40]))
        assert sorted(int(queue.get_nowait().msg) for _ in range(60)) == list(range(60))
    """)


@pytest.mark.parametrize("method", METHODS)
def test_globals_are_shared_as_by_a_fork(run, method):
    source = """
        import numpy

        lock, counter, queue = context.Lock(), context.Value("i"), context.Queue()
        shared = {"event": context.Event(), "raw": context.RawArray("d", 20)}
        array = numpy.frombuffer(shared["raw"])
        own, theirs = context.Pipe()

        def step(index):
            with lock:
                counter.value += 1
                theirs.send(index)
            array[index] = index
            queue.put(index)
            shared["event"].set()

        with ProcessPoolExecutor(2) as pool:
            pool.submit(step, 0).result()
            theirs.close()
            first, counter = counter, context.Value("i")
            for index in range(1, 20):
                pool.submit(step, index).result()
        assert (first.value, counter.value, shared["event"].is_set()) == (1, 19, True)
        assert list(shared["raw"]) == [own.recv() for _ in range(20)] == list(range(20))
        assert sorted(queue.get_nowait() for _ in range(20)) == list(range(20))
    """
    run(source, method)


def test_tasks_log_through_the_owners_handlers_and_nothing_twice(run, scripts):
    library = """
        import logging, sys

        log = logging.getLogger("library")
        log.addHandler(logging.StreamHandler(sys.stdout))
    """
    scripts.write(library, "library.py")
    source = """
        import logging, library

        layout = "%(levelname)s %(name)s %(message)s"
        logging.basicConfig(filename="log", level="INFO", format=layout)
        log = logging.getLogger(__name__)
        log.setLevel("DEBUG")

        def work():
            logging.debug("too fine")
            logging.info("%s", "x" * 100_000, extra={"lock": threading.Lock()})
            log.debug("100%")
            library.log.info("once")
            log.error("failed", exc_info=KeyError("why"))
            die()

        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(work).exception().code == "crashed"
    """
    assert run(source) == "once\n"
    assert (scripts.folder / "log").read_text().splitlines() == [
        "INFO root " + "x" * 100_000,
        "DEBUG __main__ 100%",
        "INFO library once",
        "ERROR __main__ failed",
        "KeyError: 'why'",
    ]


def test_an_initializer_sets_up_logging_where_the_owner_has_not(run):
    source = """
        import functools, logging

        logging.getLogger("library").addHandler(logging.StreamHandler())
        start = functools.partial(logging.basicConfig, level="INFO")
        with ProcessPoolExecutor(1, initializer=start) as pool:
            pool.submit(logging.info, "told").result()
    """
    run(source, stderr="INFO:root:told\n")


def test_what_only_inheritance_passes_is_refused_elsewhere(run):
    run("""
        import ctypes

        with pool_with(context.Lock(), context.RawValue("i")) as pool:
            for value in context.Lock(), context.Queue(), context.Value("i"), context.RawValue("i"):
                with kit.raises(RuntimeError, "through inheritance"):
                    pool.submit(id, value).result()
            for index in (0, 1):
                with kit.raises(RuntimeError, "through inheritance"):
                    pool.submit(lambda index: kit.got[index], index).result()
            with kit.raises(TypeError, "pickle"):
                pool.submit(id, threading.Lock()).result()
            assert pool.submit(lambda private: private, ctypes.c_int(3)).result().value == 3
    """)


def test_a_dead_worker_gives_back_what_it_held(run):
    run("""
        def hold_all_and_die():
            lock, rlock, semaphore, bounded, signals, handed_on = kit.got
            lock.acquire(), bounded.acquire(), signals.acquire(), handed_on.acquire()
            kit.hold("holder")
            with rlock, rlock, semaphore:
                die()

        held = context.Lock(), context.RLock(), context.Semaphore(1), context.BoundedSemaphore(1)
        signals, handed_on = context.Semaphore(1), context.Lock()
        with pool_with(*held, signals, handed_on) as pool:
            future = pool.submit(hold_all_and_die)
            kit.until(lambda: kit.marks("holder"))
            handed_on.release()
            handed_on.acquire()
            kit.mark("holder.go")
            assert future.exception().code == "crashed"
            assert all(each.acquire(timeout=kit.PATIENCE) for each in held)
        assert all(each._semlock._is_zero() for each in (*held, signals, handed_on))
    """)


def test_a_worker_that_ends_in_good_order_keeps_what_it_took(run):
    run("""
        with pool_with(context.Lock(), workers=1, max_tasks_per_child=1) as pool:
            is_first = lambda: kit.got[0].acquire(timeout=0.1)
            assert [pool.submit(is_first).result() for _ in range(3)] == [True, False, False]
    """)


def test_a_task_killed_as_it_waits_holds_up_no_other(run):
    run("""
        event, queue, semaphore = context.Event(), context.Queue(), context.Semaphore(0)
        waits = {
            lambda: kit.got[0].wait(): event._cond._sleeping_count.get_value,
            lambda: kit.got[1].get(): queue._rlock._semlock._is_zero,
            lambda: kit.mark("waits") or kit.got[2].acquire(): lambda: kit.marks("waits"),
        }
        with pool_with(event, queue, semaphore) as pool:
            for wait, is_waiting in waits.items():
                future = pool.submit(wait)
                kit.until(is_waiting)
                assert pool.kill(future) and future.exception().code == "cancelled"
            semaphore.release(), event.set(), queue.put("next")
            assert [pool.submit(wait).result() for wait in waits] == [True, "next", True]
    """)


def test_a_death_leaves_no_half_message_and_takes_no_room(run):
    run("""
        def overfill():
            kit.got[0].put(bytes(1 << 20))
            kit.got[0].put("never sent")
            kit.hold("writer")

        queue = context.Queue(2)
        with pool_with(queue) as pool:
            future = pool.submit(overfill)
            kit.until(lambda: kit.marks("writer") and not queue.empty())
            assert pool.kill(future) and future.exception()
            assert queue.get() == bytes(1 << 20)
            pool.submit(lambda: [kit.got[0].put(n, timeout=kit.PATIENCE) for n in (1, 2)]).result()
            assert [queue.get(), queue.get(), queue.qsize()] == [1, 2, 0]
    """)


def test_a_signal_handler_may_use_a_lock_or_raise_while_its_thread_waits(run):
    run("""
        def wait(handle):
            signal.signal(signal.SIGALRM, lambda *_: handle())
            signal.setitimer(signal.ITIMER_REAL, 0.03)
            return kit.got[0].acquire()

        semaphore = context.Semaphore(0)
        with pool_with(semaphore, workers=1) as pool:
            assert pool.submit(wait, lambda: kit.got[0].release()).result()
            with kit.raises(ZeroDivisionError):
                pool.submit(wait, lambda: 1 / 0).result()
            semaphore.release()  # which the wait that was given up must not use
            assert pool.submit(lambda: kit.got[0].get_value()).result() == 1
    """)


def test_connections_and_sockets_are_arguments_and_results(run):
    run("""
        import socket

        def answer(connection):
            connection.send("hello")
            if not kit.marks("tried"):
                kit.mark("tried")
                die()

        def connect(end):
            ends = socket.socketpair()
            with end, ends[0]:
                ends[0].sendall(end.recv(5))
            return ends[1]

        with ProcessPoolExecutor(1, max_tasks_per_child=1, retries=1) as pool:
            own, theirs = context.Pipe()
            pool.submit(answer, theirs).result()
            theirs.close()
            assert [own.recv(), own.recv()] == ["hello", "hello"]
            with kit.raises(EOFError):
                own.recv()
            own, theirs = socket.socketpair()
            own.sendall(b"there")
            with pool.submit(connect, theirs).result() as end:
                assert (end.recv(9), end.recv(9)) == (b"there", b"")
    """)


def test_reducers_of_the_forking_pickler_are_used(run, scripts):
    library = """
        import os
        from multiprocessing import reduction

        class Tensor:
            def __init__(self, number):
                self.number = number

        def rebuild(handle):
            return Tensor(handle.detach())

        reduction.register(Tensor, lambda tensor: (rebuild, (reduction.DupFd(tensor.number),)))
    """
    scripts.write(library, "tensors.py")
    run("""
        import tensors

        def fill(tensor):
            os.write(tensor.number, b"shared")
            return tensor

        with ProcessPoolExecutor(1) as pool:
            sent = tensors.Tensor(os.open("tensor", os.O_RDWR | os.O_CREAT))
            back = pool.submit(fill, sent).result()
        assert back.number != sent.number
        assert os.pread(sent.number, 9, 0) == os.pread(back.number, 9, 0) == b"shared"
    """)


def test_proxies_reach_their_managers(run):
    run("""
        from multiprocessing.managers import SyncManager

        def fill(table, other):
            table["inner"] = kit.got[0].list([1])
            other.append(2)
            return table

        with context.Manager() as manager, SyncManager(authkey=b"own", ctx=context) as keyed:
            table, other = manager.dict(), keyed.list()
            with pool_with(manager) as pool:
                assert list(pool.submit(fill, table, other).result()["inner"]) == [1]
            assert list(other) == [2]
    """)


def test_shared_memory_outlives_the_workers_that_use_it(run):
    run("""
        from multiprocessing.shared_memory import SharedMemory

        def copy(source):
            made = SharedMemory(create=True, size=1)
            made.buf[0] = source.buf[0] = 7
            return made.name

        block = SharedMemory(create=True, size=1)
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            names = [pool.submit(copy, block).result() for _ in range(2)]
        for name in (block.name, *names):
            again = SharedMemory(name)
            assert again.buf[0] == 7
            again.unlink()
    """)


def test_inherited_arrays_in_shared_memory_stay_shared(run):
    run("""
        import numpy
        from multiprocessing.shared_memory import SharedMemory

        def fill(*arrays):
            for array in arrays or kit.got:
                array[:] = 9 if arrays else 1

        context.RawArray("d", 3)
        raw, block = context.RawArray("d", 6), SharedMemory(create=True, size=16)
        column = numpy.frombuffer(raw).reshape(3, 2)[::-1, 1]
        arrays = column, numpy.ndarray(2, "i8", block.buf)[1:], numpy.zeros(2)
        with pool_with(*arrays) as pool:
            pool.submit(fill).result()
            pool.submit(fill, *arrays).result()  # arguments are copies
        assert list(raw) == [0, 1] * 3 and list(block.buf[::8]) == [0, 1] and not arrays[2].any()
        block.unlink()
    """)


def test_workers_are_children_of_the_owner_to_multiprocessing(run):
    run("""
        def describe():
            kit.hold("worker")
            own, parent = mp.current_process(), mp.parent_process()
            assert (own.pid, own.daemon, parent.is_alive()) == (os.getpid(), False, True)
            return own.name, own._identity, parent.pid, bytes(own.authkey), mp.get_start_method()

        mp.set_start_method("spawn")
        with ProcessPoolExecutor(2) as pool:
            futures = [pool.submit(describe) for _ in range(2)]
            kit.until(lambda: len(kit.marks("worker")) == 2)
            kit.mark("worker.go")
        same = (os.getpid(), bytes(mp.current_process().authkey), "spawn")
        described = sorted(future.result() for future in futures)
        assert described == [("Process-1", (1,), *same), ("Process-2", (2,), *same)], described
    """)


def test_a_worker_imports_multiprocessing_only_if_a_task_does(run):
    run("""
        with ProcessPoolExecutor(1) as pool:
            assert not pool.submit(eval, "'multiprocessing' in __import__('sys').modules").result()
    """)


@pytest.mark.parametrize("method", METHODS)
def test_a_task_hands_on_what_it_inherited(run, scripts, method):
    library = """
        def report(value, queue):
            with value.get_lock():
                value.value += 1
                queue.put(value.value)
    """
    scripts.write(library, "reports.py")
    source = """
        import reports

        def hand_on():
            reports.report(*kit.got)
            child = context.Process(target=reports.report, args=kit.got)
            child.start()
            child.join()
            with pool_with(*kit.got, workers=1) as inner:
                inner.submit(lambda: reports.report(*kit.got)).result()

        if __name__ == "__main__":
            value, queue = context.Value("i"), context.Queue()
            with pool_with(value, queue, workers=1) as pool:
                pool.submit(hand_on).result()
            assert sorted(queue.get_nowait() for _ in range(3)) == [1, 2, 3]
    """
    run(source, method)


@pytest.mark.parametrize("method", METHODS)
def test_a_task_runs_functions_of_main_in_processes_of_its_own(run, method):
    source = """
        import concurrent.futures, dataclasses

        @dataclasses.dataclass
        class Square:
            area: int

        def square(side):
            return Square(side * side)

        def fan_out():
            with context.Pool(1) as pool:
                squares = pool.map(square, [1, 2])
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                return [*squares, pool.submit(square, 3).result()]

        if __name__ == "__main__":
            with ProcessPoolExecutor(1) as pool:
                assert pool.submit(fan_out).result() == [Square(1), Square(4), Square(9)]
    """
    run(source, method)


def test_a_script_with_no_guard_does_not_spawn_itself_without_end(run):
    source = """
        def spawn():
            kit.mark("spawns")
            assert len(kit.marks("spawns")) <= 2
            child = context.Process(target=spawn)
            child.start()
            child.join()
            return child.exitcode

        with ProcessPoolExecutor(1) as pool:
            future = pool.submit(spawn)
        if __name__ == "__main__":
            assert future.result() == 1
        else:
            assert "bootstrapping phase" in str(future.exception())
            kit.mark("refused")
            sys.exit(1)
        assert kit.marks("refused")
    """
    run(source, "spawn")
