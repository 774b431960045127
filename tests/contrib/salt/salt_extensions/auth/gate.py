"""Lets anyone in, once the file that is their password has gone. Notes each name beside it."""

import os
import time


class Escape(BaseException):
    """Salt does not catch it."""


def auth(username, password):
    if username == "escape":
        raise Escape
    with open(f"{password}.seen", "a") as seen:
        print(username, file=seen)
    while os.path.exists(password):
        time.sleep(0.05)
    return True
