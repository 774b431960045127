"""What an owner tells its template, once."""

from __future__ import annotations


class Terms:
    owner: int  # its pid
    path: list[str]
    argv: list[str]
    writes_bytecode: bool
    recursion_limit: int
    ignores_interrupts: bool
    interrupts_tasks: bool
    own_modules: frozenset[str] = frozenset()  # the program's, as against its libraries'
    restored_modules: frozenset[str] = frozenset()
    library_settings: dict[str, bytes]
    retries = 0
    max_tasks = 0  # for each worker; 0 is no limit

    # Keys of the depot; 0 is none.
    initializer = 0
    initializer_shipment = 0
