"""Large values cross by one copy, arrive as they were and writable, and leave nothing behind."""

import subprocess
import sys

import pytest
from harness import SANITIZED
from harness.python import virtual_environment
from harness.scripts import PRELUDE

NUMPY = PRELUDE + "import numpy as np\n"


def python_of(name):
    return virtual_environment(name) / "bin/python" if name else sys.executable


@pytest.mark.parametrize("environment", [None, "joblib"], ids=["numpy 1", "numpy 2"])
def test_every_kind_of_array_arrives_whole_and_writable(scripts, environment):
    scripts.write(
        """
        import numpy as np

        class Plain(np.ndarray):
            pass

        class Labelled(np.ndarray):
            def __reduce__(self):
                return label, (np.asarray(self), self.label)

        def label(array, text):
            array = array.view(Labelled)
            array.label = text
            return array

        def kinds(n):
            square = np.arange(n * n, dtype=float).reshape(n, n)
            frozen = square.copy()
            frozen.flags.writeable = False
            records = np.zeros(n * n, [("a", "i2"), ("when", "M8[s]"), ("b", "f8", 2), ("c", "U3")])
            records["a"], records["b"][:, 1], records["c"] = 7, square.ravel(), "xyz"
            square.tofile(f"square{n}")
            return {
                "plain": square, "read-only": frozen, "Fortran": square.T,
                "strided": square[::-1, ::2], "transposed": square.reshape(n, 2, -1).swapaxes(0, 1),
                "long rows": square.reshape(2, -1)[:, ::-1],
                "broadcast": np.broadcast_to(square[0], (n, n)),
                "of bytes": np.frombuffer(b"." + square.tobytes(), offset=1),
                "big-endian": square.astype(">f8"),
                "times": square.astype("i8").astype("M8[ms]"),
                "spans": square.astype("i8").astype("m8[D]")[:, ::-1],
                "text": square.astype("i8").astype("U6"),
                "structured": records, "fields": records[["c", "a"]][::-1],
                "recarray": records.view(np.recarray), "matrix": square.view(np.matrix),
                "masked": np.ma.masked_array(frozen, square % 3 == 0, fill_value=-1),
                "unmasked": np.ma.masked_array(square.T),
                "masked records": np.ma.masked_array(records, records["b"][:, 1] % 2 == 0),
                "subclass": square.view(Plain), "labelled": label(square, "metres"),
                "memmap": np.memmap(f"square{n}", float, "r", shape=(n, n)),
                "objects": np.broadcast_to(np.array([None, "a", (1,)], object), (n, 3)),
                "empty": frozen[:0], "no dimension": np.array(1.5), "void": np.zeros(n, "V0"),
            }
        """,
        "kinds.py",
    )
    source = """
        from kinds import kinds

        def check(name, array, sent, is_large):
            assert (type(array), array.dtype, array.shape) == (type(sent), sent.dtype, sent.shape)
            assert array.flags.writeable and array.flags.aligned, name
            assert array.flags.f_contiguous if sent.flags.fnc else array.flags.c_contiguous, name
            assert not sent.nbytes or np.array_equal(array, sent), name
            assert bool(kit.file_under(array)) == (is_large and sent.nbytes > 100_000), name
            if "mask" in name:
                assert np.ma.getmaskarray(sent).tobytes() == array.mask.tobytes()
                assert str(array.fill_value) == str(sent.fill_value) and array.mask.flags.writeable

        def look(array):
            return array, array.flags.writeable

        with ProcessPoolExecutor(1) as pool:
            for n in (4, 300):
                for name, sent in kinds(n).items():
                    back, was_writable = pool.submit(look, sent).result()
                    assert was_writable, name
                    check(name, back, sent, is_large=n == 300)
                    assert name != "labelled" or back.label == "metres"
    """
    scripts.run(source, prelude=NUMPY, python=python_of(environment))


def test_no_write_is_seen_by_the_sender_a_retry_or_a_forked_child(scripts):
    source = """
        def bump(array, twin, on_disk):
            assert twin is array
            array += 1
            on_disk += 1
            if not kit.marks("crashed"):
                kit.mark("crashed")
                os.abort()
            return array

        array = np.zeros(1 << 17)
        on_disk = np.memmap("file", float, "w+", shape=array.shape)
        with ProcessPoolExecutor(1, retries=1) as pool:
            back = pool.submit(bump, array, array, on_disk).result()
        assert (back == 1).all() and not array.any() and not on_disk.any()

        def fork_twice(array):
            for value in (2, 3):
                array[:] = value
                if (child := os.fork()) == 0:
                    array[0] = -1
                    kit.until(lambda: kit.marks(f"written by {os.getppid()} {value}"))
                    os._exit(0 if (array[1:] == value).all() else 1)
                array[1] = -1
                kit.mark(f"written by {os.getpid()} {value}")
                assert os.waitpid(child, 0)[1] == 0 and array[0] == value

        fork_twice(back)
        with ProcessPoolExecutor(1) as pool:
            pool.submit(fork_twice, np.zeros(1 << 19)).result()
    """
    scripts.run(source, prelude=NUMPY, stderr=None)


def test_kill_memory_counts_an_argument_only_once_it_is_written(scripts):
    source = """
        def read(array):
            total = array.sum()
            time.sleep(1.2)  # past a scan
            return total

        def write(array):
            array += 1
            time.sleep(600)

        array = np.ones(30_000_000)
        with ProcessPoolExecutor(1, kill_memory="200M") as pool:
            assert pool.submit(read, array).result() == len(array)
            assert "kill_memory" in pool.submit(write, array).exception().message
    """
    scripts.run(source, prelude=NUMPY)


@pytest.mark.skipif(SANITIZED, reason="ASan keeps freed memory")
def test_nothing_but_the_memory_file_holds_a_copy(scripts):
    """Neither side reads what it gets, so any growth is a copy of its own."""
    source = """
        SIZE = 32 << 20

        def make(kind):
            wide = np.ones((2048, SIZE // 2048 // 4))
            flat = wide.reshape(-1)[: SIZE // 8]
            return {
                "plain": lambda: flat,
                "strided": lambda: wide[:, ::2],
                "broadcast": lambda: np.broadcast_to(1.0, flat.shape),
                "times": lambda: flat.view("M8[s]"),
                "recarray": lambda: flat.view([("a", "f8")]).view(np.recarray),
                "masked": lambda: np.ma.masked_array(flat, flat > 2),
                "many": lambda: np.split(flat, 512),
                "bytes": flat.tobytes,
            }[kind]()

        def growth():
            return kit.peak_bytes() - kit.peak_bytes()

        def give(kind):
            kit.kept = make(kind)
            kit.peak_bytes()
            return kit.kept

        with ProcessPoolExecutor(1) as pool:
            for kind in ("plain", "strided", "broadcast", "times", "recarray", "masked", "many"):
                future = pool.submit(give, kind)
                back = future.result()
                assert pool.submit(growth).result() < SIZE / 2, kind
                value, before = make(kind), pool.submit(lambda: (growth(), kit.peak_bytes())[1])
                before = before.result()
                growth()
                assert pool.submit(lambda _: kit.peak_bytes(), value).result() - before < SIZE / 2
                assert growth() < SIZE / 2, kind
            for value in (make("bytes"), bytearray(make("bytes"))):
                growth()
                assert pool.submit(len, value).result() == SIZE and growth() < SIZE / 2
                back = pool.submit(lambda value: value, value).result()
                assert type(back) is type(value) and back == value
    """
    scripts.run(source, prelude=NUMPY)


def test_a_write_copies_nothing(scripts):
    source = """
        def own_bytes():
            with open("/proc/self/status") as file:
                return next(int(line.split()[1]) << 10 for line in file if "RssAnon" in line)

        def bump(array):
            before = own_bytes()
            array += 1
            assert own_bytes() - before < array.nbytes / 4
            return array

        with ProcessPoolExecutor(1) as pool:
            assert (bump(pool.submit(bump, np.zeros(2_000_001)).result()) == 2).all()
    """
    scripts.run(source, prelude=NUMPY)


def test_an_array_that_is_kept_does_not_pin_a_larger_one(scripts):
    source = """
        with ProcessPoolExecutor(1) as pool:
            make = lambda: [np.ones(size << 17) for size in (1, 16, 1, 8)]
            kept = pool.submit(make).result()[0]
        assert sum(map(len, kit.mappings())) <= 4 * kept.nbytes  # two arrays, mapped twice
    """
    scripts.run(source, prelude=NUMPY)


def test_results_are_copied_once_mappings_run_short(scripts):
    source = """
        from mwpool._executor import _native, parcel

        with ProcessPoolExecutor(1) as pool:
            pool.submit(int).result()
            parcel._MAPPINGS_MAX = _native.count_mappings() + 5
            kept = [pool.submit(np.full, 1 << 15, n).result() for n in range(10)]
        assert kit.file_under(kept[0]) and not kit.file_under(kept[-1])
        assert all((array == n).all() and array.flags.writeable for n, array in enumerate(kept))
    """
    scripts.run(source, prelude=NUMPY)


def test_memory_goes_with_its_values_however_a_task_ends(scripts):
    source = """
        def hold(array):
            kit.hold("held")

        def refuse(array):
            raise ValueError(array[::2])

        def is_clean():
            pids = ["self", pool.submit(os.getpid).result()]
            return not any(kit.mappings(pid) or kit.memory_files(pid) for pid in pids)

        array = np.ones(1 << 17)
        with ProcessPoolExecutor(1) as pool:
            back = pool.submit(np.negative, array).result()
            assert not is_clean()
            del back
            kit.until(is_clean)
            assert pool.submit(refuse, array).exception().args[0].sum() == 1 << 16
            kit.until(is_clean)
            assert pool.submit(lambda array: os._exit(1), array).exception()
            kit.until(is_clean)
            running, *waiting = [pool.submit(hold, array) for _ in range(6)]
            kit.until(lambda: kit.marks("held") and kit.memory_files())
            assert all(future.cancel() for future in waiting)
            kit.until(lambda: not kit.memory_files())
            assert pool.kill(running) and running.exception()
            kit.until(is_clean)
    """
    scripts.run(source, prelude=NUMPY)


def test_a_thousand_tasks_need_few_copies_and_few_descriptors(scripts):
    source = """
        import resource

        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        array = np.ones(1 << 15)
        with ProcessPoolExecutor(2) as pool:
            kit.held(pool, "one"), kit.held(pool, "two")
            futures = [pool.submit(np.negative, array) for _ in range(1000)]
            kit.until(kit.memory_files)
            kit.mark("one.go")
            for future in futures:
                assert future.result()[-1] == -1
                assert len(kit.memory_files()) < 20
            kit.mark("two.go")
            assert pool.submit(len, [np.ones(1 << 15) for _ in range(300)]).result() == 300
    """
    scripts.run(source, prelude=NUMPY)


def test_a_tiny_dev_shm_is_no_limit(scripts):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "true"], capture_output=True, timeout=60).returncode:
        pytest.skip("no mount namespace can be made here")
    mount = 'mount -t tmpfs -o size=4k none /dev/shm && exec "$0" "$@"'
    source = """
        assert os.statvfs("/dev/shm").f_blocks == 1
        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(np.negative, np.ones(1 << 20)).result().sum() == -(1 << 20)
    """
    flags = [*private[1:], "sh", "-c", mount, sys.executable]
    scripts.run(source, prelude=NUMPY, python=private[0], flags=flags)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_an_array_of_over_four_gibibytes(scripts):
    """Pages that are only read take no memory, so this needs room for one copy."""
    source = """
        SIZE = (4 << 30) + 4099

        def make():
            array = np.zeros(SIZE, "u1")
            array[[0, 1 << 31, 1 << 32, -1]] = 1, 2, 3, 4
            return array

        def look(array):
            array[-2] = 5
            return len(array), array[[0, 1 << 31, 1 << 32, -1, -2]].tolist()

        with ProcessPoolExecutor(1) as pool:
            assert pool.submit(look, make()).result() == (SIZE, [1, 2, 3, 4, 5])
            assert look(pool.submit(make).result()) == (SIZE, [1, 2, 3, 4, 5])
    """
    scripts.run(source, prelude=NUMPY, timeout=500)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("environment", ["pandas2", "science"])
def test_data_frames_and_sparse_matrices(scripts, environment):
    source = """
        import pandas as pd, pyarrow as pa, scipy.sparse

        def make(rows):
            numbers = np.arange(rows)
            times = pd.to_datetime(numbers, unit="s")
            return pd.DataFrame({
                "float": numbers / 2, "int": numbers, "bool": numbers % 2 == 0,
                "time": times, "zoned": times.tz_localize("UTC"), "span": times - times[0],
                "category": pd.Categorical.from_codes(numbers % 3, ["a", "b", "c"]),
                "nullable": pd.array(numbers, "Int64"),
                "arrow": pd.array(numbers, pd.ArrowDtype(pa.int64())),
                "text": pd.array(numbers.astype(str), "string[pyarrow]"),
                "object": pd.Series([None] * rows, dtype=object),
            })

        def edit(frame):
            frame.iloc[0] = frame.iloc[1]
            frame.loc[frame.index[2], "nullable"] = pd.NA
            return frame

        def double(matrix):
            matrix.data *= 2
            return matrix

        with ProcessPoolExecutor(1) as pool:
            large = make(300_000)
            for frame in (make(5), large, large.iloc[::2], large.iloc[1000:]):
                back = pool.submit(edit, frame).result()
                assert edit(back).equals(edit(frame.copy())) and back.dtypes.equals(frame.dtypes)
            back = pool.submit(make, 300_000).result()
            assert back.equals(large)
            columns = [back[name].values for name in ("float", "int", "time", "zoned", "span")]
            columns += [back["category"].array.codes, back["nullable"].array._data]
            columns.append(pa.array(back["arrow"]).to_numpy())
            assert all(map(kit.file_under, columns))

            for form in ("csr", "csc", "coo"):
                matrix = scipy.sparse.eye(100_000, format=form)
                back = pool.submit(double, matrix).result()
                assert back.format == form and kit.file_under(back.data)
                assert (double(back) != 4 * matrix).nnz == 0
    """
    scripts.run(source, prelude=NUMPY, python=python_of(environment), timeout=300)
