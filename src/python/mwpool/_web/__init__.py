"""Serve a WSGI or an ASGI application, in the workers of a pool that has a `web`."""
