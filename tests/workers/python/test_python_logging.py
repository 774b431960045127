"""`logging` in a Python worker: as in any process, with the pool's log for its console."""

import json

import pytest
from harness import wait_until
from harness.python import interpreters, serve_python

CODE = """
    import atexit, logging, logging.config, logging.handlers, os, queue, sys, threading
    import mwpool

    log = logging.getLogger("shop")

    def _listen(*handlers):
        records = queue.Queue()
        logging.getLogger().addHandler(logging.handlers.QueueHandler(records))
        logging.handlers.QueueListener(records, *handlers).start()
        _waits.append(records.join)

    def _configure():
        logging.config.dictConfig({
            "version": 1,
            "handlers": {
                "console": {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"},
                "file": {"class": "logging.FileHandler", "filename": "own.log"},
            },
            "root": {"level": "INFO", "handlers": ["console", "file"]},
            "loggers": {"shop": {}},
        })

    _waits = []

    def run(text):
        exec(text, globals())
        for wait in _waits:
            wait()
        return mwpool.request().id

    async def later(text):
        return run(text)
    """
SPEAK = "log.warning('said once'); log.error('said in\\ntwo lines')"
FILE = "logging.FileHandler('own.log')"
SETUPS = {
    "none": "",
    "basic": "logging.basicConfig()",
    "named": "log.addHandler(logging.StreamHandler())",
    "apart": "log.addHandler(logging.StreamHandler()); log.propagate = False",
    "subclass": "log.addHandler(type('Own', (logging.StreamHandler,), {})(sys.stdout))",
    "dictConfig": "_configure()",
    "queue": f"_listen(logging.StreamHandler(), {FILE})",
}


def serve_logging(serve, setup="", **settings):
    settings = {"log_format": "json", "preload": False} | settings
    return serve_python(serve, CODE + setup, **settings)


def entries(pool, word):
    """All that there will be: the server has stopped."""
    assert pool.stop() == 0
    return [json.loads(line) for line in pool.log_lines(word)]


@pytest.mark.parametrize(("late", "level"), [(False, "info"), (False, "warning"), (True, "info")])
@pytest.mark.parametrize("setup", SETUPS.values(), ids=SETUPS)
def test_each_record_is_logged_once_at_its_level_with_its_request(serve, setup, late, level):
    pool = serve_logging(serve, "" if late else setup, log_level=level)
    if late:
        pool.call("tasks.run", setup)
    request = pool.call("tasks.later", SPEAK)
    assert [
        (entry["level"], entry["message"].removeprefix("shop: "), entry["request"])
        for entry in entries(pool, "said")
    ] == [("warning", "said once", request), ("error", "said in\ntwo lines", request)]


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize(
    "setup", ["logging.getLogger().setLevel(logging.WARNING)", SETUPS["apart"]]
)
def test_once_the_code_sets_logging_up_the_root_is_as_python_leaves_it(serve, setup, preload):
    pool = serve_logging(serve, setup, log_level="debug", preload=preload)
    pool.call("tasks.run", "assert (logging.root.level, logging.root.handlers) == (30, [])")
    pool.call("tasks.run", "other = logging.getLogger('other'); other.info('said early')")
    pool.call("tasks.run", "logging.basicConfig(filename='own.log', level=logging.INFO)")
    pool.call("tasks.run", "other.info('said late')")
    assert (serve.folder / "own.log").read_text() == "INFO:other:said late\n"
    assert not entries(pool, "said")


def test_until_then_it_follows_the_log_level(serve):
    pool = serve_logging(serve, "logging.getLogger('library').addHandler(logging.NullHandler())")
    pool.call("tasks.run", "log.info('said early'); log.debug('said softly')")
    pool.call("tasks.run", "logging.basicConfig(filename='own.log')")
    pool.call("tasks.run", "log.info('said late'); log.warning('said aloud')")
    assert (serve.folder / "own.log").read_text() == "WARNING:shop:said aloud\n"
    assert [entry["message"] for entry in entries(pool, "said")] == ["shop: said early"]


@pytest.mark.parametrize("python", interpreters())
def test_no_error_is_lost_at_the_highest_log_level(serve, python):
    setup = "logging.basicConfig(); log.error('lost at import')"
    pool = serve_logging(serve, setup, log_level="error", interpreter=python, spares=0)
    thread = "t = threading.Thread(target={}.pop, args=['lost in a thread']); t.start(); t.join()"
    pool.call("tasks.run", thread)
    pool.call("tasks.run", "type('Own', (), {'__del__': lambda _: {}['lost in a finalizer']})()")
    pool.call("tasks.run", "log.error('filler\\n' * 3000 + 'lost at the end')")
    pool.connect().error("tasks.run", "{}['lost in a handler']")
    assert [entry["level"] for entry in entries(pool, "lost")] == ["error"] * 5


@pytest.mark.parametrize("method", ["tasks.run", "tasks.later"])
@pytest.mark.parametrize(
    "setup",
    [
        "logging.basicConfig(filename='own.log')",
        "_configure()",
        "_configure(); drop_extra = lambda *args: logging.Logger.makeRecord(*args[:9]); "
        "logging.setLoggerClass(type('Own', (logging.Logger,), {'makeRecord': drop_extra}))",
        SETUPS["queue"],
        "consoles = map(logging.StreamHandler, [sys.stdout, sys.stderr, sys.__stderr__]); "
        f"logging.basicConfig(handlers=[{FILE}, *consoles])",
    ],
)
def test_a_handlers_exception_goes_through_logging_and_once_to_the_pools_log(serve, setup, method):
    pool = serve_logging(serve, setup)
    request = pool.connect().error(method, "{}['gone']")["request"]
    own = wait_until((serve.folder / "own.log").read_text)
    assert own.count("Traceback") == 1 and "KeyError: 'gone'" in own and "_worker" not in own
    (entry,) = entries(pool, "gone")
    assert (entry["level"], entry["request"]) == ("error", request)
    assert "Traceback" in entry["message"]


def test_the_exceptions_record_outlasts_a_late_dict_config_and_a_broken_handler(serve):
    client = serve_logging(serve).connect()
    client.error("tasks.run", "{}['early']")
    client.call("tasks.run", "_configure(); seen = []; logging.root.handlers[1].emit = seen.append")
    client.error("tasks.run", "{}['100%s']")
    client.call("tasks.run", "(record,) = seen; assert '100%s' in record.getMessage()")
    client.call("tasks.run", "assert (record.levelno, record.exc_info[0]) == (40, KeyError)")
    client.call("tasks.run", "logging.root.handlers[1].emit = lambda record: 1 / 0")
    assert client.error("tasks.run", "{}['late']")["message"] == "'late'"


def test_a_record_kept_for_later_is_not_tagged_with_another_request(serve):
    setup = "log.addHandler(logging.handlers.MemoryHandler(9, target=logging.StreamHandler()))"
    pool = serve_logging(serve, setup)
    pool.call("tasks.run", "log.warning('said first')")
    second = pool.call("tasks.run", "log.error('said second')")
    assert [entry.get("request") for entry in entries(pool, "said")] == [None, second]
