import asyncio
import os
import time

from common import RELEASE, describe, is_open
from django.core.handlers.asgi import ASGIRequest
from django.http import FileResponse, JsonResponse, StreamingHttpResponse
from django.views.decorators.csrf import csrf_exempt

from .models import Product


def whoami(request, word=""):
    return JsonResponse(
        {
            "url": request.build_absolute_uri(),
            "client": request.META.get("REMOTE_ADDR"),
            "word": word,
            "query": request.GET.get("q"),
            "release": RELEASE,
            "pid": os.getpid(),
        }
    )


@csrf_exempt
def upload(request):
    return JsonResponse(describe(request.FILES["file"]))


@csrf_exempt
def raw(request):
    return JsonResponse(describe(request))


def download(request):
    return FileResponse(open("download.bin", "rb"), as_attachment=True)


def stream(request):
    gate = request.GET["gate"]

    def lines():
        yield "first\n"
        while not is_open(gate):
            time.sleep(0.01)
        yield "second\n"

    async def async_lines():
        yield "first\n"
        while not is_open(gate):
            await asyncio.sleep(0.01)
        yield "second\n"

    return StreamingHttpResponse(async_lines() if isinstance(request, ASGIRequest) else lines())


def fail(request):
    raise RuntimeError("a fault in the view")


def hang(request):
    time.sleep(600)


async def products(request):
    return JsonResponse({each.name: each.manual.name async for each in Product.objects.all()})


@csrf_exempt
def order(request):
    import mwpool

    return JsonResponse({"job": mwpool.call("job.submit", "tasks.stock", [request.POST["name"]])})
