"""An external pillar. The request which finds the file `trap-pillar` blocks, with Salt's locks."""

import os
import threading

import salt.master
import salt.utils.gitfs


def ext_pillar(minion_id, pillar, *args):
    try:
        os.unlink(os.path.join(__opts__["root_dir"], "trap-pillar"))  # noqa: F821
    except FileNotFoundError:
        with salt.utils.gitfs.GitProvider._master_lock:
            return {"external": f"for {minion_id}"}
    with salt.master.SMaster.secrets["aes"]["secret"].get_lock():
        with salt.utils.gitfs.GitProvider._master_lock:
            threading.Event().wait()  # for ever
