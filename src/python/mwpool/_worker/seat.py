"""Learn whether the import asks for $MWPOOL_WORKER_INDEX, which only a seated worker has."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from . import sources

_VARIABLE = "MWPOOL_WORKER_INDEX"
# Equal to it, but another object. Whoever asks with this one is copying the whole environment.
_LISTED = _VARIABLE.encode().decode()

was_asked_for = False
_was_copied = False


@contextlib.contextmanager
def watching() -> Iterator[None]:
    environ: Any = os.environ
    encode, decode = environ.encodekey, environ.decodekey

    def encode_key(key: Any) -> Any:
        global was_asked_for, _was_copied
        _was_copied |= key is _LISTED
        was_asked_for |= key is not _LISTED and key == _VARIABLE
        return encode(key)

    def decode_key(encoded: bytes) -> Any:
        key = decode(encoded)
        return _LISTED if key == _VARIABLE else key

    environ.encodekey, environ.decodekey = encode_key, decode_key
    try:
        yield
    finally:
        environ.encodekey, environ.decodekey = encode, decode


def may_have_been_read() -> bool:
    """Many libraries copy the environment. That counts if the code has a name for the index."""
    return was_asked_for or (_was_copied and sources.mention(rb"WORKER_INDEX|worker_index"))
