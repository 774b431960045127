"""Seed anew, in each worker of a template, the generators that the code made with no seed."""

from __future__ import annotations

import contextlib
import gc
import sys
import weakref
from collections.abc import Iterator
from typing import Any

from .spies import spy

_NUMPY_ENTROPY_BITS = 128

_unseeded: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # by their ids
_unseeded_numpy: list[Any] = []
_entropies: set[int] = set()  # that numpy has drawn from the system


@contextlib.contextmanager
def watching() -> Iterator[None]:
    import random

    with spy(random.Random, "seed", _on_seed), spy(random.Random, "setstate", _on_seed):
        with _noting_entropy(random.SystemRandom):
            yield


def _on_seed(generator: Any, a: object = None, version: object = None) -> None:
    if a is None:
        _unseeded[id(generator)] = generator
    else:
        _unseeded.pop(id(generator), None)


@contextlib.contextmanager
def _noting_entropy(system: Any) -> Iterator[None]:
    """numpy's generators are in C, but each keeps the number that it got from `secrets`."""
    draw = system.getrandbits

    def draw_and_note(source: object, k: int) -> Any:
        bits = draw(source, k)
        if k == _NUMPY_ENTROPY_BITS and system.getrandbits is draw_and_note:
            # What is being unpickled or copied is about to be given a state.
            if sys._getframe(1).f_globals.get("__name__") != "numpy.random._pickle":
                _entropies.add(bits)
        return bits

    system.getrandbits = draw_and_note
    try:
        yield
    finally:
        system.getrandbits = draw


def before_forks() -> None:
    if numpy_random := sys.modules.get("numpy.random"):
        kinds = set(map(id, numpy_random.BitGenerator.__subclasses__()))
        generators = (each for each in gc.get_objects() if id(type(each)) in kinds)
        _unseeded_numpy.extend(filter(_has_no_seed, generators))


def _has_no_seed(bits: Any) -> bool:
    entropy = getattr(bits._seed_seq, "entropy", None)
    if not isinstance(entropy, int) or entropy not in _entropies:
        return False
    # The default kind shows if it was given another state since: drawing leaves its `inc` alone.
    first, now = type(bits)(bits._seed_seq).state["state"], bits.state["state"]
    return bool(first.get("inc") == now.get("inc"))


def after_fork() -> None:
    for generator in list(_unseeded.values()):
        generator.seed()
    for bits in _unseeded_numpy:
        bits.__init__()  # also renews what `spawn` starts from
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # as `random` does for its own
