"""What Linux is asked to forbid: files by Landlock, and system calls by seccomp."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)
_SET_PDEATHSIG, _SET_SECCOMP, _SET_NO_NEW_PRIVS = 1, 22, 38
_LANDLOCK_CREATE, _LANDLOCK_ADD, _LANDLOCK_RESTRICT = 444, 445, 446
_READ_FILE, _READ_FOLDER, _EVERY_ACCESS = 1 << 2, 1 << 3, (1 << 13) - 1

# Each call's number on x86-64 and on ARM64. None starts, signals, connects, or changes a file.
_CALLS = {
    "read": (0, 63), "write": (1, 64), "futex": (202, 98), "brk": (12, 214), "mmap": (9, 222),
    "munmap": (11, 215), "mremap": (25, 216), "mprotect": (10, 226), "madvise": (28, 233),
    "close": (3, 57), "lseek": (8, 62), "pread64": (17, 67), "writev": (20, 66), "fstat": (5, 80),
    "stat": (4, None), "lstat": (6, None), "newfstatat": (262, 79), "statx": (332, 291),
    "getdents64": (217, 61), "getcwd": (79, 17), "getpid": (39, 172), "gettid": (186, 178),
    "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135), "rt_sigreturn": (15, 139),
    "clock_gettime": (228, 113), "gettimeofday": (96, 169), "clock_nanosleep": (230, 115),
    "getrandom": (318, 278), "exit": (60, 93), "exit_group": (231, 94),
    "uname": (63, 160), "getuid": (102, 174), "geteuid": (107, 175), "getgid": (104, 176),
    "getegid": (108, 177), "clock_getres": (229, 114), "getrusage": (98, 165), "times": (100, 153),
    "sched_yield": (24, 124), "sigaltstack": (131, 132), "alarm": (37, None),
    "setitimer": (38, 103), "getitimer": (36, 102),
    # An event loop waits on a pair of sockets, which lead only to each other.
    "socketpair": (53, 199), "getsockname": (51, 204), "epoll_create1": (291, 20),
    "epoll_ctl": (233, 21), "epoll_wait": (232, None), "epoll_pwait": (281, 22),
}  # fmt: skip
_WRITING = 0o3 | 0o100 | 0o1000
"""O_WRONLY, O_RDWR, O_CREAT and O_TRUNC."""
# These are allowed only while that argument has none of those bits. fcntl keeps commands 0 to 3.
_NARROW_CALLS = {
    "open": ((2, None), 1, _WRITING),
    "openat": ((257, 56), 2, _WRITING),
    "fcntl": ((72, 25), 1, 0xFFFFFFFC),
}
_IOCTL, _SET_NONBLOCKING = (16, 29), 0x5421
_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_LOAD, _JUMP, _IF_EQUAL, _IF_ANY, _RETURN = 0x20, 0x05, 0x15, 0x45, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x50000 | errno.EPERM


def die_with_parent() -> None:
    _check(_prctl(_SET_PDEATHSIG, 9))


def read_only(paths: Iterable[str], listed: str) -> bool:
    """Leave only those to read, and one folder more to list. False if there is no Landlock."""
    _check(_prctl(_SET_NO_NEW_PRIVS, 1))
    rules = _libc.syscall(_LANDLOCK_CREATE, struct.pack("Q", _EVERY_ACCESS), ctypes.c_size_t(8), 0)
    if rules < 0:
        return False
    for path in filter(os.path.exists, (*paths, listed)):
        handle = os.open(path, os.O_PATH)
        access = _READ_FILE * (path != listed) | _READ_FOLDER * Path(path).is_dir()
        _check(_libc.syscall(_LANDLOCK_ADD, rules, 1, struct.pack("=Qi", access, handle), 0))
        os.close(handle)
    _check(_libc.syscall(_LANDLOCK_RESTRICT, rules, 0))
    os.close(rules)
    return True


class Filter:
    """A seccomp filter of system calls, which is built once and applied in each worker."""

    def __init__(self) -> None:
        if (machine := os.uname().machine) not in _MACHINES:
            raise OSError(f"there is no system call filter for {machine}")
        column, architecture = _MACHINES[machine]
        allow, refuse = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _REFUSE)
        steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), refuse, (_LOAD, 0, 0, 0)]
        # All jump to one `allow`, as each child pays for the filter's length when it is applied.
        numbers = [n for pair in _CALLS.values() if (n := pair[column]) is not None]
        steps += [(_IF_EQUAL, len(numbers) - at, 0, n) for at, n in enumerate(numbers)]
        steps += [(_JUMP, 0, 0, 1), allow]
        for narrow, argument, bits in _NARROW_CALLS.values():
            if (number := narrow[column]) is not None:
                steps += [(_IF_EQUAL, 0, 4, number), (_LOAD, 0, 0, 16 + 8 * argument)]
                steps += [(_IF_ANY, 0, 1, bits), refuse, allow]
        steps += [(_IF_EQUAL, 0, 3, _IOCTL[column]), (_LOAD, 0, 0, 24)]
        steps += [(_IF_EQUAL, 0, 1, _SET_NONBLOCKING), allow, refuse]
        self._code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in steps))
        self._program = ctypes.create_string_buffer(
            struct.pack("HP", len(steps), ctypes.addressof(self._code))
        )

    def apply(self) -> None:
        _check(_prctl(_SET_SECCOMP, 2, ctypes.addressof(self._program)))


def _prctl(option: int, first: int, second: int = 0) -> int:
    return _libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0)))


def _check(result: int) -> None:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
