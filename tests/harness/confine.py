"""Ways to run a server with fewer rights. Each returns keywords for subprocess.Popen."""

import ctypes
import errno
import os
import platform
import struct

import pytest

NOBODY = 65534
SYSCALLS = {
    "x86_64": {"ptrace": 101, "renameat": 264},
    "aarch64": {"ptrace": 117, "renameat": 38},
}
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, MODE_FILTER = 22, 38, 2
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
KILL_PROCESS, FAIL_WITH, ALLOW = 0x80000000, 0x00050000, 0x7FFF0000


def denying(syscall, error=errno.EPERM):
    """Under seccomp, `syscall` fails with `error`; with None, it kills its caller."""
    if platform.machine() not in SYSCALLS:
        pytest.skip(f"no system call numbers for {platform.machine()}")
    steps = [
        (LOAD_WORD, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, SYSCALLS[platform.machine()][syscall]),
        (RETURN, 0, 0, KILL_PROCESS if error is None else FAIL_WITH | error),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    prctl.argtypes = [ctypes.c_int, ctypes.c_ulong, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_ulong]

    def confine():
        program = struct.pack("HP", len(steps), ctypes.addressof(code))
        assert prctl(PR_SET_NO_NEW_PRIVS, 1, None, 0, 0) == 0
        assert prctl(PR_SET_SECCOMP, MODE_FILTER, program, 0, 0) == 0

    return {"preexec_fn": confine}


def unprivileged(folder):
    """As an ordinary user, who is given `folder`."""
    if os.geteuid() != 0:
        return {}
    os.chown(folder, NOBODY, NOBODY)
    return {"user": NOBODY, "group": NOBODY, "extra_groups": []}
