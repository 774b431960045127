"""Close the database connections that a preloaded import leaves, before workers could share them.

Two workers on one connection read each other's rows. These libraries connect again on demand.
"""

from __future__ import annotations

import gc
import sys


def close_idle() -> None:
    _close_djangos()
    _close_sqlalchemys()


def _close_djangos() -> None:
    if "django.db.backends.base.base" not in sys.modules:
        return
    if not sys.modules["django.conf"].settings.configured:
        return
    for database in sys.modules["django.db"].connections.all():
        database.close()  # which spares one that is in memory
        if database.alias in getattr(database, "_connection_pools", ()):
            database.close_pool()


def _close_sqlalchemys() -> None:
    """The other kinds of pool hold a database that is in memory, or need an event loop."""
    if pools := sys.modules.get("sqlalchemy.pool"):
        for pool in [each for each in gc.get_objects() if type(each) is pools.QueuePool]:
            pool.dispose()
