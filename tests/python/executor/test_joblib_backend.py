"""The joblib backend gives what joblib's default one does."""

import os
import signal
import sys
from functools import partial

import pytest
from harness.python import virtual_environment
from harness.scripts import PRELUDE
from harness.waiting import PATIENCE, wait_until

JOBLIB = f"""{PRELUDE}
import joblib, mwpool.joblib, numpy as np
from joblib import Parallel, delayed, parallel_backend

parallel_backend("mwpool")

def is_gone(name):
    return not any(os.path.exists(f"/proc/{{pid}}") for pid in kit.marks(name))

def meet(name, count=2):
    kit.mark(name)
    kit.until(lambda: len(kit.marks(name)) >= count)
    return os.getpid()

def workers(name, count=2):
    return set(Parallel(count)(delayed(meet)(name, count) for _ in range(count)))
"""


@pytest.fixture
def newest(scripts):
    return partial(scripts.run, prelude=JOBLIB, python=virtual_environment("joblib") / "bin/python")


@pytest.fixture(params=["newest", pytest.param("Debian's", marks=pytest.mark.slow)])
def run(request, scripts, newest):
    return newest if request.param == "newest" else partial(scripts.run, prelude=JOBLIB)


def test_loops_are_batched_and_nest_as_by_default(run):
    run("""
        parallel = Parallel(2)
        assert parallel(delayed(lambda n: n * n)(n) for n in range(3000)) == [
            n * n for n in range(3000)
        ]
        assert parallel.n_dispatched_batches < 3000
        assert parallel([]) == []
        assert Parallel(1)([delayed(os.getpid)()]) == [os.getpid()]
        cpus = joblib.cpu_count()
        counts = [joblib.effective_n_jobs(n) for n in (-1, -2, -9999, 3)]
        assert counts == [cpus, max(cpus - 1, 1), 1, 3]
        with kit.raises(ValueError, "n_jobs == 0"):
            Parallel(0)([])
        with kit.raises(TypeError, "but not retrys"):
            parallel_backend("mwpool", retrys=1)

        def nest(depth):
            name = type(joblib.parallel.get_active_backend()[0]).__name__
            return [name] + (Parallel(2)([delayed(nest)(depth - 1)])[0] if depth else [])

        assert nest(2) == ["Backend", "ThreadingBackend", "SequentialBackend"]
    """)


def test_threads_are_limited_in_the_workers_alone(run):
    source = """
        def limits():
            with open("/proc/self/environ") as file:  # as it was before any import
                first = dict(pair.split("=", 1) for pair in file.read().split("\\0") if pair)
            return first["OPENBLAS_NUM_THREADS"], first["MKL_NUM_THREADS"]

        os.environ.pop("OPENBLAS_NUM_THREADS", None)
        before = dict(os.environ)
        assert Parallel(2)([delayed(limits)()]) == [(str(max(joblib.cpu_count() // 2, 1)), "5")]
        with parallel_backend("mwpool", inner_max_num_threads=3):
            assert Parallel(2)([delayed(limits)()]) == [("3", "3")]
        assert os.environ == before
    """
    run(source, env={"MKL_NUM_THREADS": "5"})


def test_workers_are_reused_and_let_go(run):
    pids = run("""
        import threading

        assert workers("first") == workers("second")
        with parallel_backend("mwpool", idle_worker_timeout=0.01):
            assert workers("third") == set(kit.marks("first"))
        kit.until(lambda: is_gone("first") and threading.active_count() == 1)
        print(*workers("last"))
    """)
    assert not [pid for pid in pids.split() if os.path.exists(f"/proc/{pid}")]


def test_a_failure_stops_the_rest_and_leaves_the_next_call_usable(run):
    run("""
        import ctypes, multiprocessing

        def fail(name, how):
            kit.until(lambda: kit.marks(name))
            how()

        def read_null():
            ctypes.string_at(0)

        def failure_of(name, how, parallel):
            try:
                parallel([delayed(fail)(name, how), *[delayed(kit.hold)(name)] * 50])
            except Exception as error:
                kit.until(lambda: is_gone(name))
                assert parallel(delayed(abs)(-n) for n in range(3)) == [0, 1, 2]
                return error

        assert type(failure_of("raised", lambda: 1 / 0, Parallel(2))) is ZeroDivisionError
        with Parallel(2) as parallel:
            crash = failure_of("crashed", read_null, parallel)
        assert isinstance(crash, mwpool.Error) and "read_null" in crash.stack
        with kit.raises(multiprocessing.TimeoutError):
            Parallel(2, timeout=0.2)([delayed(kit.hold)("late")])
        kit.until(lambda: is_gone("late"))
        with kit.raises(TypeError, "pickle"):
            Parallel(2)(delayed(id)(n if n < 20 else (_ for _ in ())) for n in range(30))

        def start():
            assert kit.marks("mended")

        with parallel_backend("mwpool", initializer=start):
            with kit.raises(RuntimeError, "the initializer raised"):
                Parallel(2)([delayed(abs)(1)])
            kit.mark("mended")
            assert Parallel(2)([delayed(abs)(1)]) == [1]
    """)


def test_ctrl_c_ends_the_program_at_once(scripts):
    source = """
        def stubborn():
            import signal
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            kit.mark("held")
            time.sleep(600)

        Parallel(2)([delayed(stubborn)()] * 50)
    """
    script = scripts.start(source, prelude=JOBLIB, python=sys.executable)
    held = scripts.folder / "held"
    wait_until(lambda: held.exists() and len(held.read_text().split()) == 2)
    os.killpg(script.pid, signal.SIGINT)
    _, errors = script.communicate(timeout=PATIENCE)
    assert script.returncode == -signal.SIGINT and errors.count("Traceback") == 1, errors


def test_calls_that_overlap_share_the_workers_but_not_their_fates(newest):
    newest("""
        import warnings
        from concurrent.futures import ThreadPoolExecutor

        def results(calls, return_as="generator"):
            return Parallel(2, return_as=return_as)(calls)

        first = results(delayed(abs)(-n) for n in range(200))
        second = results((delayed(str)(n) for n in first), "generator_unordered")
        assert sorted(map(int, second)) == list(range(200))

        def in_thread(_):
            return Parallel(2, backend="mwpool")(delayed(os.getpid)() for _ in range(50))

        with ThreadPoolExecutor(4) as threads:
            assert set().union(*threads.map(in_thread, range(8))) <= workers("both")

        kept = results([delayed(kit.hold)("kept")])
        abandoned = results([delayed(kit.hold)("abandoned")] * 50)
        kit.until(lambda: kit.marks("kept") and kit.marks("abandoned"))
        with warnings.catch_warnings(record=True):
            del abandoned
        kit.until(lambda: is_gone("abandoned"))
        kit.mark("kept.go")
        assert list(kept) == kit.marks("kept") and len(kit.marks("abandoned")) == 1
    """)


def test_a_large_array_is_copied_once_for_a_call(run):
    run("""
        import resource

        def bump(array):
            array[0] += 1
            return kit.file_under(array), array[0]

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        array = np.zeros(1 << 18)
        with Parallel(2, batch_size=1) as parallel:
            for first in (0, 5):
                array[0] = first
                ((file, seen),) = set(parallel(delayed(bump)(array) for _ in range(100)))
                assert file and seen == first + 1
                kit.until(lambda: not kit.memory_files())

        many = [np.full(1 << 15, n, float) for n in range(300)]
        parallel = Parallel(2, batch_size=1, max_nbytes=1000)
        calls = [*(delayed(np.max)(each) for each in many), delayed(np.sum)(many)]
        assert parallel(calls) == [*range(300), np.sum(many)]
    """)


def test_a_memmap_is_the_same_file_in_a_worker(run):
    run("""
        def fill(view, value):
            view[...] = value
            return view

        out = np.memmap("out", "i4", "w+", offset=12, shape=(4, 4), order="F")
        views = [out[0], out[1, ::-1][:2], np.asarray(out)[2:, 1]]
        back = Parallel(2)(delayed(fill)(view, n + 1) for n, view in enumerate(views))
        assert out.tolist() == [[1, 1, 1, 1], [0, 0, 2, 2], [0, 3, 0, 0], [0, 3, 0, 0]]
        assert back[0].filename == out.filename and type(back[2]) is np.ndarray
        back[1][0] = 9
        assert out[1, 3] == 9

        def fill_global():
            out[3, 3] = 7

        def fill_enclosed(view):
            return lambda: view.fill(8)

        Parallel(2)([delayed(fill_global)(), delayed(fill_enclosed(out[2, 3:]))()])
        assert out[2:, 3].tolist() == [8, 7]

        with kit.raises(ValueError, "read-only"):
            Parallel(2)([delayed(fill)(np.memmap("out", "i4", "r"), 0)])
        private = np.memmap("out", "i4", "c")
        private[:] = 1
        assert Parallel(2)([delayed(np.sum)(private)]) == [19]
        with ProcessPoolExecutor(1) as pool:
            pool.submit(fill, out, 0).result()
        os.remove("out")
        assert Parallel(2)([delayed(np.max)(out)]) == [9]
    """)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_scikit_learn_gives_the_results_of_one_job(scripts):
    source = """
        import threadpoolctl
        from sklearn.datasets import make_classification
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import GridSearchCV, cross_val_score
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer

        X, y = make_classification(8000, random_state=0)

        def halve(X):
            kit.mark("halved")
            return X / 2

        def scores(n_jobs):
            model = make_pipeline(FunctionTransformer(halve), LogisticRegression())
            grid = {"logisticregression__C": [0.001, 1]}
            search = GridSearchCV(model, grid, cv=3, n_jobs=n_jobs).fit(X, y)
            forest = RandomForestClassifier(4, max_depth=3, random_state=0, n_jobs=n_jobs)
            return [
                *search.cv_results_["mean_test_score"],
                *cross_val_score(forest, X, y, cv=3, n_jobs=n_jobs),
                *forest.fit(X, y).feature_importances_,
            ]

        assert scores(2) == scores(1)
        assert len(set(kit.marks("halved"))) > 1

        def limits(model):
            return {(p["user_api"], p["num_threads"]) for p in threadpoolctl.threadpool_info()}

        with joblib.parallel_config(backend="mwpool", inner_max_num_threads=1):
            (found,) = Parallel(2)([delayed(limits)(LogisticRegression())])
        assert found == {("blas", 1), ("openmp", 1)}
    """
    python = virtual_environment("science") / "bin/python"
    scripts.run(source, prelude=JOBLIB, python=python, timeout=300)
