"""The project's ASGI application, with WebSockets by Channels."""

from channels.routing import ProtocolTypeRouter, URLRouter
from django.urls import path

from .asgi import application as pages


def sockets():
    from channels.auth import AuthMiddlewareStack
    from store.consumers import Echo

    return AuthMiddlewareStack(URLRouter([path("echo", Echo.as_asgi())]))


application = ProtocolTypeRouter({"http": pages, "websocket": sockets()})
