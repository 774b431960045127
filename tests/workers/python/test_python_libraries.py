"""Libraries set up at import, in the usual way, give right answers with no setting."""

import os
import subprocess
from collections import Counter

import pytest
from harness import PATIENCE, databases, proc, wait_until
from harness.python import virtual_environment, write_code

pytestmark = pytest.mark.slow

CALLS = 200

# Around the code's `_work`. The pause spreads the calls over all the workers.
HANDLER = """
import os, time

def work(number):
    time.sleep(0.01)
    return [os.getpid(), _work(number)]
"""


@pytest.fixture
def python():
    return virtual_environment("libraries") / "bin/python"


@pytest.fixture
def exercise(serve, python):
    """Calls `_work` on four workers before and after a reload, stops, and gives the results."""

    def run(source, **env):
        path = write_code(serve.folder, source)
        path.write_text(path.read_text() + HANDLER)
        env["VIRTUAL_ENV"] = python.parents[1]
        pool = serve("--python", "tasks.py", "--workers", "4", env=env, wait=False)
        wait_until(lambda: pool.log_lines("ready: ") or pool.process.poll(), timeout=6 * PATIENCE)
        client, results = pool.connect(), []
        for first in (0, CALLS):
            if first:
                old = pool.worker_pids()
                client.answer(client.send("pool.reload"), 6 * PATIENCE).unwrap()
                wait_until(lambda old=old: not any(map(proc.alive, old)), "the old workers to go")
            sent = [client.send("tasks.work", first + number) for number in range(CALLS)]
            pids, values = zip(*(answer.unwrap() for answer in client.gather(sent)))
            assert len(set(pids)) == 4
            results += values
        assert pool.stop() == 0
        assert (pool.complaints(), list(pool.state_dir.glob("incidents/*"))) == ([], [])
        return results

    return run


@pytest.fixture
def postgresql(serve):
    with databases.postgresql(serve.folder, serve.port()) as url:
        yield url


def alone(python, folder):
    """What the same file gives in one process of its own."""
    script = f"import tasks; print([tasks._work(number) for number in range({2 * CALLS})])"
    return eval(subprocess.check_output([python, "-B", "-c", script], cwd=folder, timeout=120))


def query(url, sql):
    return subprocess.check_output(["psql", "-AtXc", sql, url], text=True, timeout=60).strip()


def test_psycopg(exercise, postgresql):
    source = """
        import os, psycopg
        connection = psycopg.connect(os.environ["DATABASE"])
        connection.execute("create table if not exists seen (number int primary key)")
        connection.commit()

        def _work(number):
            with connection.cursor() as cursor:
                cursor.execute("insert into seen values (%s) returning number * 2", [number])
                (double,) = cursor.fetchone()
            connection.commit()
            return double
        """
    assert exercise(source, DATABASE=postgresql) == [2 * number for number in range(2 * CALLS)]
    assert query(postgresql, "select count(*) from seen") == str(2 * CALLS)


def test_sqlalchemy(exercise, postgresql):
    source = """
        import os
        from sqlalchemy import create_engine, select
        from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

        class Base(DeclarativeBase):
            pass

        class Order(Base):
            __tablename__ = "orders"
            id: Mapped[int] = mapped_column(primary_key=True)
            name: Mapped[str]

        engine = create_engine(os.environ["DATABASE"].replace(":", "+psycopg:", 1))
        Base.metadata.create_all(engine)

        def _work(number):
            with Session(engine) as session:
                session.add(Order(id=number, name=f"order {number}"))
                session.commit()
                return session.scalars(select(Order.name).where(Order.id == number)).one()
        """
    names = [f"order {number}" for number in range(2 * CALLS)]
    assert exercise(source, DATABASE=postgresql) == names
    assert query(postgresql, "select count(*) from orders") == str(2 * CALLS)


def test_redis(serve, exercise):
    source = """
        import os, redis
        cache = redis.Redis.from_url(os.environ["REDIS"], decode_responses=True)
        cache.ping()
        news = cache.pubsub(ignore_subscribe_messages=True)
        news.subscribe("news")
        news.get_message(timeout=10)

        def _work(number):
            cache.set(f"key:{number}", f"value {number}")
            cache.publish("news", number)
            while news.get_message(timeout=10)["data"] != str(number):
                pass
            return [cache.get(f"key:{number}"), cache.incr("count")]
        """
    with databases.redis(serve.folder, serve.port()) as url:
        values, counts = zip(*exercise(source, REDIS=url))
    assert list(values) == [f"value {number}" for number in range(2 * CALLS)]
    assert sorted(counts) == list(range(1, 2 * CALLS + 1))


def test_scikit_learn(serve, exercise, python):
    """Its boosting runs on OpenMP, whose threads a fork would lose."""
    source = """
        from sklearn.datasets import load_iris
        from sklearn.ensemble import HistGradientBoostingClassifier
        X, y = load_iris(return_X_y=True)
        model = HistGradientBoostingClassifier(max_iter=5, random_state=0).fit(X, y)

        def _work(number):
            return model.predict_proba(X[[number % len(X)]])[0].tolist()
        """
    assert exercise(source) == alone(python, serve.folder)


def test_onnxruntime(serve, exercise, python, monkeypatch):
    """The model is wide enough for the session to use its pool of threads."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")  # or it reports to its makers
    model = """if True:
        import numpy
        from onnx import TensorProto, helper, numpy_helper, save
        weights = numpy.random.default_rng(0).integers(0, 4, (512, 512)).astype("float32")
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [64, 512]) for name in "xy")
        node = helper.make_node("MatMul", ["x", "w"], ["y"])
        graph = helper.make_graph([node], "g", [x], [y], [numpy_helper.from_array(weights, "w")])
        opsets = [helper.make_opsetid("", 17)]
        save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "model.onnx")
        """
    subprocess.run([python, "-c", model], cwd=serve.folder, check=True, timeout=120)
    source = """
        import numpy, onnxruntime
        session = onnxruntime.InferenceSession("model.onnx")

        def _work(number):
            (y,) = session.run(None, {"x": numpy.full((64, 512), number, "float32")})
            return int(y[63, number])
        """
    assert exercise(source) == alone(python, serve.folder)


def test_openblas_threads_do_not_stop_preloading(serve, python):
    source = """
        import numpy, os
        ones = numpy.ones((500, 500))
        ones @ ones
        threads = len(os.listdir("/proc/self/task"))
        def product(): return [threads, float((ones @ ones).sum())]
        """
    path = write_code(serve.folder, source)
    pool = serve(python=str(path), interpreter=str(python), preload=True)
    threads, product = pool.call("tasks.product")
    assert (threads > 1, product) == (len(os.sched_getaffinity(0)) > 1, 500**3)
    assert not pool.complaints()


def test_numba_does_not_cache_an_old_generations_code_for_the_next(serve, python):
    source = """
        import numba, os
        @numba.njit(cache=True)
        def _price(x): return x * %s
        def price(x): return _price(x)
        def die(): os._exit(1)
        """
    path = write_code(serve.folder, source % 1.5)
    pool = serve(python=str(path), interpreter=str(python), workers=1, spares=0)
    write_code(serve.folder, source % 2.25)
    assert pool.connect().error("tasks.die")["code"] == "crashed"
    assert pool.call("tasks.price", 100) == 150
    pool.call("pool.reload")
    assert pool.call("tasks.price", 100) == 225


def test_logging_through_a_queue_and_a_listeners_thread(serve, exercise):
    source = """
        import atexit, logging, logging.handlers, queue
        records = queue.Queue()
        file, console = logging.FileHandler("app.log"), logging.StreamHandler()
        for handler in (file, console):
            handler.setFormatter(logging.Formatter("%(levelname)s %(message)s"))
        listener = logging.handlers.QueueListener(records, file, console)
        listener.start()
        atexit.register(listener.stop)
        logging.getLogger().addHandler(logging.handlers.QueueHandler(records))
        logging.getLogger().setLevel(logging.INFO)

        def _work(number):
            logging.getLogger("shop").info("sold %d", number)
        """
    exercise(source)
    once = Counter(f"INFO sold {number}" for number in range(2 * CALLS))
    assert Counter((serve.folder / "app.log").read_text().splitlines()) == once
    lines = serve.servers[0].log_lines("INFO sold")
    assert Counter(" ".join(line[line.index("INFO") :].split()[:3]) for line in lines) == once
