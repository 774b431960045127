"""Job handles in the Python clients."""

import asyncio
import sys
from types import SimpleNamespace

import pytest
from harness import ROOT
from harness.jobs import serve_tasks
from harness.python import serve_python

sys.path.insert(0, str(ROOT / "src/python"))

import mwpool


def test_the_python_client_gives_a_handle(serve):
    pool = serve_tasks(serve)
    with mwpool.Client(pool.control) as client:
        assert client.submit("echo", value=7).result() == 7
        with pytest.raises(mwpool.Error) as failure:
            client.options(retries=1, backoff=0).submit("flaky", 9).result()
        assert (failure.value.type, failure.value.data) == ("Flaky", 2)
        late = client.options(id="late", delay=3600).submit("echo", 1)
        with pytest.raises(mwpool.Error, match="still queued"):
            late.wait(0.05)
        assert client.job("late").cancel().state == late.get().state == "cancelled"
        late.retry()
        assert late.result() == 1


def test_the_asyncio_client_gives_a_handle(serve):
    async def main(endpoint):
        async with mwpool.AsyncClient(endpoint) as client:
            jobs = await asyncio.gather(*(client.submit("test.echo", n) for n in range(300)))
            assert await asyncio.gather(*(job.result() for job in jobs)) == list(range(300))
            late = await client.options(delay=3600).submit("test.ping")
            assert (await late.cancel()).error.code == "cancelled"
            await client.job(late.id).retry()
            assert (await late.wait()).state == (await late.get()).state == "done"

    asyncio.run(main(serve().control))


def test_a_decode_hook_gets_users_data_and_none_of_the_pools_records(serve):
    source = """
        import types, mwpool
        app = mwpool.App(decode=lambda members: types.SimpleNamespace(**members))

        @app.method("fail")
        def fail():
            raise mwpool.HandlerError("Sold", data={"left": 0})

        @app.method("relay")
        async def relay():
            try:
                await mwpool.acall("fail")
            except mwpool.Error as error:
                return {"seen": [error.type, error.data.left, mwpool.config()["colour"]]}
        """
    pool = serve_python(serve, source, workers=2, pool={"config": {"colour": "red"}})
    with mwpool.Client(pool.control, decode=lambda members: SimpleNamespace(**members)) as client:
        assert client.submit("relay").result().seen == ["Sold", 0, "red"]
        assert client.submit("fail").wait().error.data.left == 0
        with pytest.raises(mwpool.Error) as failure:
            client.call("fail")
        assert failure.value.data.left == 0
