# The extension workers/python/executor/mapping.c, which owners and workers both load.

class Mapping:
    """A whole file as a writable buffer. Unlike an mmap.mmap, it holds no descriptor."""

    def __new__(cls, fd: int, is_shared: bool, is_sole: bool = False, /) -> Mapping:
        """`is_sole` says that nobody else will use the file, so a write need not copy its page."""

    def __buffer__(self, flags: int, /) -> memoryview: ...
    def swap(self, index: int, old: int, new: int, /) -> int:
        """Compare and swap a word of 32 bits. Returns what it held."""

def create_memory_file(name: str, /) -> int: ...
def make_pages_huge(fd: int, offset: int, size: int, /) -> None: ...
def count_mappings() -> int: ...
def rebound(now: dict[str, object], before: dict[str, object], /) -> dict[str, object]:
    """The names that are new, or bound to another object, with their values."""
