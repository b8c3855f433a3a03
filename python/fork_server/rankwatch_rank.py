"""Makes a fork of the server into what base/spawn.cc would have started."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import time

_PR_SET_PDEATHSIG = 1
_PR_SET_PTRACER = 0x59616D61


def load_libc() -> ctypes.CDLL:
    libc = ctypes.PyDLL(None)
    libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    libc.getenv.restype = ctypes.c_void_p
    libc.memcpy.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_size_t]
    return libc


def become(
    libc: ctypes.CDLL,
    parent: int,
    changes: list[bytes],
    descriptors: list[int],
    printed: list[bytes],
) -> None:
    *streams, gate = descriptors
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    for change in changes:
        name, _, value = change[1:].partition(b"=")
        if change.startswith(b"a"):
            _set_argument(int(name), os.fsdecode(value))
        else:
            _set_variable(libc, name, value if change.startswith(b"+") else None)
    _meet_agent(libc, parent, gate)
    if hasattr(libc, "RankwatchShimFindAgent"):
        libc.RankwatchShimFindAgent()
    _refresh_modules()
    for number, data in enumerate(printed, 1):
        with open(number, "wb", closefd=False) as file:
            file.write(data)


def _set_argument(from_end: int, value: str) -> None:
    sys.argv[-from_end] = value
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[-from_end] = value


def _set_variable(libc: ctypes.CDLL, name: bytes, value: bytes | None) -> None:
    # /proc/PID/environ shows this memory. Better no value there than another rank's.
    if address := libc.getenv(name):
        room = len(os.environb.get(name, b""))
        libc.memcpy(address, value if value and len(value) == room else b"?" * room, room)
    if value is None:
        os.environb.pop(name, None)
    else:
        os.environb[name] = value


def _meet_agent(libc: ctypes.CDLL, parent: int, gate: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.0005)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    libc.prctl(_PR_SET_PTRACER, os.getppid(), 0, 0, 0)
    os.write(gate, str(os.getpid()).encode())
    if not os.read(gate, 1):
        os._exit(0)
    os.close(gate)


def _refresh_modules() -> None:
    """`random` reseeds itself after a fork. These do not."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    if process := sys.modules.get("multiprocessing.process"):
        process.current_process().authkey = os.urandom(32)
    if threading := sys.modules.get("threading"):
        threading.main_thread()._native_id = os.getpid()
