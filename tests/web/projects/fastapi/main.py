import asyncio
import io
import os
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Optional

from common import RELEASE, describe, is_open
from fastapi import BackgroundTasks, FastAPI, Request, UploadFile, WebSocket
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel


@asynccontextmanager
async def lifespan(app):
    Path(f"{os.getpid()}.started").touch()
    yield {"loop": asyncio.get_running_loop()}
    await asyncio.sleep(0.01)
    Path(f"{os.getpid()}.stopped").touch()


app = FastAPI(title="Inventory", lifespan=lifespan)
app.add_middleware(GZipMiddleware)


@app.middleware("http")
async def stamp(request, call_next):
    response = await call_next(request)
    response.headers["X-Stamp"] = request.method
    return response


class Item(BaseModel):
    name: str
    count: int


@app.get("/whoami")
@app.get("/whoami/{word}")
async def whoami(request: Request, word: str = "", q: Optional[str] = None):
    return {
        "url": str(request.url),
        "client": request.client and request.client.host,
        "word": word,
        "query": q,
        "release": RELEASE,
        "pid": os.getpid(),
    }


@app.post("/upload")
def upload(file: UploadFile):
    return describe(file.file)


@app.post("/raw")
async def raw(request: Request):
    return describe(io.BytesIO(await request.body()))


@app.api_route("/download", methods=["GET", "HEAD"], include_in_schema=False)
async def download():
    return FileResponse("download.bin", filename="download.bin")


async def wait_for(gate):
    while not is_open(gate):
        await asyncio.sleep(0.01)


@app.get("/stream")
async def stream(gate: str):
    async def lines():
        yield "first\n"
        await wait_for(gate)
        yield "second\n"

    return StreamingResponse(lines())


@app.get("/events")
async def events():
    async def forever():
        try:
            yield "data: one\n\n"
            yield "data: two\n\n"
            await asyncio.Event().wait()
        finally:
            Path("events.ended").touch()

    return StreamingResponse(forever(), media_type="text/event-stream")


@app.get("/fail")
async def fail():
    raise RuntimeError("a fault in the view")


@app.get("/hang")
def hang():
    time.sleep(600)


@app.get("/state")
async def state(request: Request):
    return {"same_loop": request.state.loop is asyncio.get_running_loop()}


meeting = threading.Barrier(3)


@app.get("/meet")
def meet():
    return meeting.wait(20)


@app.post("/items", status_code=201)
async def add_item(item: Item, tasks: BackgroundTasks):
    async def record():
        await wait_for(item.name)
        Path(f"{item.name}.recorded").touch()

    tasks.add_task(record)
    return item


@app.websocket("/echo")
async def echo(socket: WebSocket):
    await socket.accept("chat")
    await socket.send_text("hello stranger")
    while (message := await socket.receive())["type"] == "websocket.receive":
        if message.get("text") == "bye":
            return await socket.close(4001, "as you wish")
        await socket.send(message | {"type": "websocket.send"})
