"""Exchange a master's request server for the pool, by rebinding names in salt.master."""

from __future__ import annotations

import functools
import inspect
import logging
import shutil
from typing import Any

import salt.master
import salt.version

from . import _shared
from ._launcher import FAILURE, Launcher
from ._settings import Plan, Refusal

log = logging.getLogger("mwpool")


def install(plan: Plan) -> None:
    server = "ReqServer" if salt.version.__version_info__[0] == 3006 else "RequestServer"
    for owner, name in ((salt.master, server), (salt.master.SMaster, "populate_secrets")):
        if not hasattr(owner, name):
            version = salt.version.__version__
            raise Refusal(f"Salt {version} is not supported: it has no {owner.__name__}.{name}")
    Launcher.plan = plan
    setattr(salt.master, server, Launcher)
    _share_secret(plan)
    _own_private_folder(plan)
    _shared.share_git_lock(plan.private)


def _share_secret(plan: Plan) -> None:
    # 3006 has a class method here, and 3008 a plain one.
    stock = inspect.getattr_static(salt.master.SMaster, "populate_secrets")
    is_class_method = isinstance(stock, classmethod)

    def populate_secrets(master: Any) -> None:
        (stock.__func__ if is_class_method else stock)(master)
        aes = salt.master.SMaster.secrets["aes"]
        secret = _shared.Secret(plan.private)
        secret.value = aes["secret"].value
        aes["secret"] = secret

    method = classmethod(populate_secrets) if is_class_method else populate_secrets
    salt.master.SMaster.populate_secrets = method


def _own_private_folder(plan: Plan) -> None:
    """Master.start runs as `user`, once detached, and lasts until the master stops."""
    stock = salt.master.Master.start

    @functools.wraps(stock)
    def start(master: Any) -> None:
        shutil.rmtree(plan.private, ignore_errors=True)
        try:
            plan.private.mkdir(mode=0o700)
        except OSError as error:
            log.critical("Cannot create %s: %s", plan.private, error.strerror)
            raise SystemExit(1) from None
        try:
            stock(master)
        finally:
            failed = (plan.private / FAILURE).exists()
            shutil.rmtree(plan.private, ignore_errors=True)
            if failed:
                raise SystemExit("mwpool-salt-master: the pool could not start; see the log")

    salt.master.Master.start = start
