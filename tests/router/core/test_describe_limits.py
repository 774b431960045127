"""What the operator has set for a method, its handler's `describe` cannot change."""

from harness.python import serve_python

TASKS = """
    import os, time, mwpool

    def left():
        mwpool.describe(timeout=60)
        return mwpool.request().deadline - time.monotonic()

    def free():
        return left()

    def slow():
        left()
        time.sleep(60)

    def die():
        mwpool.describe(idempotent=True)
        os._exit(1)

    def die_once():
        mwpool.describe(idempotent=False)
        return os._exit(1) if mwpool.request().attempt == 1 else "again"
    """


def test_the_operators_timeout_wins_in_the_router_and_in_the_worker(serve):
    methods = {"tasks.left": {"timeout": "10s"}, "tasks.slow": {"timeout": "300ms"}}
    client = serve_python(serve, TASKS, timeout="10s", methods=methods).connect()
    assert client.call("tasks.left") <= 10 < client.call("tasks.free")
    assert client.error("tasks.slow")["code"] == "wedged"


def test_the_operators_idempotent_wins_either_way(serve):
    methods = {"tasks.die": {"idempotent": False}, "tasks.die_once": {"idempotent": True}}
    client = serve_python(serve, TASKS, methods=methods).connect()
    error = client.error("tasks.die")
    assert (error["code"], error["attempts"]) == ("crashed", 1)
    assert client.call("tasks.die_once") == "again"
