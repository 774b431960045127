"""What the views of all three projects share. It is copied into each."""

import os
import zlib

RELEASE = "first"


def describe(file):
    size = checksum = 0
    while piece := file.read(1 << 20):
        size, checksum = size + len(piece), zlib.crc32(piece, checksum)
    return {"size": size, "crc32": checksum}


def is_open(gate):
    """The test makes this file once it has seen what came before."""
    return os.path.exists(f"{gate}.gate")
