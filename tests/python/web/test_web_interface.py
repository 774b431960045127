"""Telling a WSGI application from an ASGI one."""

import asyncio
import functools
import sys

import pytest
from harness import ROOT

sys.path.insert(0, str(ROOT / "src/python"))

from mwpool._web.interface import settle
from mwpool._worker.loader import LoadError


def wsgi(env, respond): ...
async def asgi(s, r, t): ...
async def asgi_with_options(options, scope, receive, send): ...
def wsgi_with_default(environ, start_response, debug=False): ...
def returns_a_coroutine(scope, receive, send): ...
def create_app(): ...
def create_with(config): ...
async def too_few(scope, receive): ...


class Wsgi:
    def __call__(self, environ, start_response): ...


class Asgi:
    async def __call__(self, scope, receive, send): ...


class WsgiClass:
    def __init__(self, environ, start_response): ...


class AsgiClass:
    def __init__(self, scope, receive, send): ...
    def __await__(self): ...


class AnyArguments:
    def __init__(self, app):
        self.app = app

    def __call__(self, *args, **keywords): ...


class ChoosesItsCall:
    __slots__ = ("__call__",)

    def __init__(self, call):
        self.__call__ = call


class WsgiAroundAsgi(AnyArguments):
    def __call__(self, environ, start_response): ...


class Asgi2:
    def __init__(self, scope):
        self.scope = scope

    async def __call__(self, receive, send):
        send(self.scope, receive)


def decorated(application):
    return functools.wraps(application)(lambda *args: None)


def adapted(application):
    @functools.wraps(application)
    async def call(scope, receive, send): ...

    return call


def wrapping_itself():
    wrapper = AnyArguments(None)
    wrapper.app = wrapper
    return wrapper


FOR_WSGI = [wsgi, wsgi_with_default, Wsgi(), Wsgi().__call__, WsgiClass, functools.partial(wsgi)]
FOR_WSGI += [decorated(wsgi), AnyArguments(Wsgi()), ChoosesItsCall(wsgi), WsgiAroundAsgi(asgi)]
FOR_WSGI += [AnyArguments(None), wrapping_itself(), max]
FOR_ASGI = [asgi, returns_a_coroutine, Asgi(), Asgi().__call__, AsgiClass, adapted(wsgi)]
FOR_ASGI += [functools.partial(asgi_with_options, 1), functools.partial(AnyArguments(asgi))]
FOR_ASGI += [decorated(asgi), AnyArguments(AnyArguments(Asgi())), ChoosesItsCall(asgi)]


@pytest.mark.parametrize("application", FOR_WSGI + FOR_ASGI)
def test_the_object_tells_its_interface(application):
    assert settle("app", application, "auto") == (application in FOR_ASGI, application)


@pytest.mark.parametrize("application", [Asgi2, lambda scope: Asgi2(scope)])
@pytest.mark.parametrize("setting", ["auto", "asgi"])
def test_asgi_2_is_called_in_its_own_way(application, setting):
    is_asgi, call = settle("app", application, setting)
    sent = []
    asyncio.run(call("scope", "receive", lambda *args: sent.append(args)))
    assert is_asgi and sent == [("scope", "receive")]


@pytest.mark.parametrize("application", [create_app, create_with, Wsgi, too_few])
def test_what_fits_neither_is_refused(application):
    with pytest.raises(LoadError, match="shop:make takes neither"):
        settle("shop:make", application, "auto")


@pytest.mark.parametrize(
    ("application", "setting", "complaint"),
    [
        (asgi, "wsgi", "is not for WSGI"),
        (Asgi2, "wsgi", "is not for WSGI"),
        (Wsgi(), "asgi", "is not for ASGI"),
        (create_app, "asgi", "takes neither"),
    ],
)
def test_a_setting_under_which_each_request_would_fail_is_refused(application, setting, complaint):
    with pytest.raises(LoadError, match=complaint):
        settle("app", application, setting)


def test_the_setting_has_the_last_word():
    wrapper = AnyArguments(asgi)
    assert settle("app", wrapper, "wsgi") == (False, wrapper)
    assert settle("app", max, "asgi") == (True, max)
