"""Salt's local job cache, except that the return which finds the file `trap-return` blocks."""

import os
import threading

import salt.loader

_loaded = []


def _local(name):
    if not _loaded:
        _loaded.append(salt.loader.returners(__opts__, {}))  # noqa: F821
    return _loaded[0][f"local_cache.{name}"]


def returner(load):
    try:
        os.unlink(os.path.join(__opts__["root_dir"], "trap-return"))  # noqa: F821
    except FileNotFoundError:
        return _local("returner")(load)
    threading.Event().wait()  # for ever


def prep_jid(nocache=False, passed_jid=None):
    return _local("prep_jid")(nocache, passed_jid)


def save_load(jid, load, minions=None):
    return _local("save_load")(jid, load, minions)


def save_minions(jid, minions, syndic_id=None):
    return _local("save_minions")(jid, minions, syndic_id)


def get_load(jid):
    return _local("get_load")(jid)


def get_jid(jid):
    return _local("get_jid")(jid)
