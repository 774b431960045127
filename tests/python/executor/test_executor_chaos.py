"""Every kind of failure at once: each future ends once and rightly, and no task runs too often."""

import pytest

SOURCE = """
import contextlib, random, threading
from collections import Counter
from concurrent.futures import wait

SEED, COUNT, RETRIES, MAX_TASKS = {}
KINDS = dict(plain=60, nap=10, large=6, raises=6, exits=2, aborts=0.5, hangs=0.5, endless=0.5,
             bad_argument=2, bad_result=2)
FAILURES = dict(raises=KeyError, bad_argument=TypeError, bad_result=TypeError)
CODES = dict(exits="crashed", aborts="crashed", hangs="wedged")

def work(number, kind, data):
    with open("ran", "a") as file:
        file.write(f"{{number}}\\n")
    time.sleep(dict(nap=0.005, hangs=600, endless=600).get(kind, 0))
    if kind == "raises":
        raise KeyError(number)
    if kind in ("exits", "aborts"):
        os._exit(1) if kind == "exits" else os.abort()
    return (n for n in "a") if kind == "bad_result" else (number, data)

def data_of(number, kind):
    return bytes([number % 256]) * (400_000 if kind == "large" else 10)

def submit(number, kind):
    data = (n for n in "a") if kind == "bad_argument" else data_of(number, kind)
    future = (limited if kind == "hangs" else pool).submit(work, number, kind, data)
    future.add_done_callback(lambda _: endings.append(number))
    return future

def await_an_answer():
    while pool.submit(abs, 1).exception(kit.PATIENCE):
        pass

def kill_a_process():
    (server,) = kit.children()
    others = kit.children(server)
    victim = chance.choice([server, server, *others])
    with contextlib.suppress(OSError):
        is_router = "router" in open(f"/proc/{{victim}}/cmdline").read()
        os.kill(victim, 9)
        if victim == server or is_router:
            kit.until(lambda: server not in kit.children())

def check(number, kind, future, runs):
    if future.cancelled():
        return number in stopped and runs == 0
    error = future.exception(0)
    if runs > 1 + RETRIES:
        return False
    if error is None:
        return runs and future.result() == (number, data_of(number, kind))
    if type(error) is not mwpool.Error:
        return type(error) is FAILURES.get(kind) and bool(runs) == (kind != "bad_argument")
    if error.code == "cancelled":
        return number in stopped
    is_victim = error.code in ("crashed", "worker_lost") and number in exposed
    return is_victim or error.code == CODES.get(kind)

chance = random.Random(SEED)
kinds = chance.choices(list(KINDS), KINDS.values(), k=COUNT)
futures, endings, stopped, exposed = [], [], set(), set()
descriptors = os.listdir("/proc/self/fd")
with ProcessPoolExecutor(3, retries=RETRIES, max_tasks_per_child=MAX_TASKS) as pool:
    limited = pool.options(timeout=0.05)
    for number, kind in enumerate(kinds):
        futures.append(submit(number, kind))
        if kind == "endless":
            stopped.add(number)
            kit.until(lambda: futures[-1].running() or futures[-1].done())
            pool.kill(futures[-1])
        if chance.random() < 0.1:
            stopped.add(chosen := max(number - chance.randrange(10), 0))
            pool.kill(futures[chosen]) if chance.random() < 0.2 else futures[chosen].cancel()
        if chance.random() < 0.05:
            wait([chance.choice(futures[-20:])], kit.PATIENCE)
        if number % 100 == 40:
            await_an_answer()  # a server that dies before its first may break the executor
        if number % 100 == 50:
            exposed.update(n for n, future in enumerate(futures) if not future.done())
            exposed.update(range(number, number + 10))  # a death takes a moment
            kill_a_process()
    assert not wait(futures, kit.PATIENCE).not_done

ran = Counter(map(int, open("ran")))
for number, (kind, future) in enumerate(zip(kinds, futures)):
    assert check(number, kind, future, ran[number]), (number, kind, future, ran[number])
assert sorted(endings) == list(range(COUNT))
assert not kit.children() and threading.active_count() == 1
assert os.listdir("/proc/self/fd") == descriptors
"""


@pytest.mark.parametrize(
    ("seed", "count", "retries", "max_tasks"),
    [
        (1, 400, 0, None),
        (2, 400, 1, 20),
        pytest.param(3, 3000, 0, 5, marks=pytest.mark.slow),
        pytest.param(4, 3000, 2, None, marks=pytest.mark.slow),
    ],
)
def test_chaos(scripts, seed, count, retries, max_tasks):
    scripts.run(SOURCE.format((seed, count, retries, max_tasks)))
