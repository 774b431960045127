"""Runners for the tests."""

import os
import time


def echo(word):
    return word


def wait(path):
    """Makes the file, waits until it has gone, and makes PATH.done."""
    open(path, "w").close()
    while os.path.exists(path):
        time.sleep(0.05)
    open(f"{path}.done", "w").close()
