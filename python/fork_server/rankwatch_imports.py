"""Imports the modules of --preload, and finds out whether that left anything unfit to fork."""

from __future__ import annotations

import ctypes
import fcntl
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# What these import only once a job uses them. Not every version has all.
_LAZY_IMPORTS = {
    "torch": ["torch.distributed", "torch._dynamo", "torch.utils.serialization"],
}


class UnsafeError(Exception):
    """Its message completes "starting the ranks cold, since ..."."""


def preload(modules: list[str], customize: Callable[[], None]) -> set[str]:
    """Returns the names of the variables that the imports used."""
    descriptors = _open_descriptors()
    with _noting_variables() as variables:
        customize()
        with _program_folder_on_path():
            for name in modules:
                _import(name)
                _refuse_cuda(name)
                _refuse_threads(name)
                _refuse_shared_state(name, descriptors)
    _remove_openmp_file(os.getpid())
    return variables


def _remove_openmp_file(pid: int) -> None:
    """LLVM's OpenMP leaves this to an orderly exit, which the server never makes."""
    with suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}")


def _import(name: str) -> None:
    try:
        __import__(name)
    except BaseException as error:
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UnsafeError(f"importing {name} failed: {summary}") from None
    for extra in _LAZY_IMPORTS.get(name, []):
        with suppress(ImportError):
            __import__(extra)


@contextmanager
def _program_folder_on_path() -> Iterator[None]:
    """Python itself adds this entry only after `site`."""
    program = sys.argv[0]
    if program != "-m" and not program.endswith(".py") and not os.path.isfile(program):
        folder = os.path.abspath(program)
    elif getattr(sys.flags, "safe_path", False):
        yield
        return
    else:
        folder = os.getcwd() if program == "-m" else os.path.dirname(os.path.realpath(program))
    sys.path.insert(0, folder)
    yield
    with suppress(ValueError):
        sys.path.remove(folder)


@contextmanager
def _noting_variables() -> Iterator[set[str]]:
    names: set[str] = set()
    # A copy of the whole environment, as for a subprocess, depends on no variable in particular.
    listed: dict[int, object] = {}
    kind = type(os.environ)
    originals = {name: getattr(kind, name) for name in ("__getitem__", "__setitem__", "__iter__")}

    def noting(method: str) -> Callable[..., object]:
        def call(environment: object, key: str, *value: str) -> object:
            if isinstance(key, (str, bytes)) and id(key) not in listed:
                names.add(os.fsdecode(key))
            return originals[method](environment, key, *value)

        return call

    def iterate(environment: object) -> Iterator[object]:
        for key in originals["__iter__"](environment):
            yield listed.setdefault(id(key), key)

    for name in originals:
        setattr(kind, name, iterate if name == "__iter__" else noting(name))
    yield names
    for name, method in originals.items():
        setattr(kind, name, method)


def _refuse_cuda(name: str) -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return
    # Before cuInit this fails, and initializes nothing.
    if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
        raise UnsafeError(f"importing {name} initialized CUDA, which does not survive a fork")


def _thread_count() -> int:
    return len(os.listdir("/proc/self/task"))


def _refuse_threads(name: str) -> None:
    if _thread_count() == 1:
        return
    # OpenBLAS and others end their threads before any fork, and start them again when needed.
    child = ctypes.PyDLL(None).fork()
    if child == 0:
        os._exit(0)
    if child > 0:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        _remove_openmp_file(child)
    deadline = time.monotonic() + 0.2  # A joined thread is listed for a moment longer.
    while _thread_count() > 1:
        if time.monotonic() > deadline:
            raise UnsafeError(f"importing {name} started a thread, which a fork would lose")
        time.sleep(0.001)


def _open_descriptors() -> dict[int, str]:
    targets = {}
    for entry in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            targets[int(entry)] = os.readlink(f"/proc/self/fd/{entry}")
    return targets


def _refuse_shared_state(name: str, before: dict[int, str]) -> None:
    for descriptor, target in _open_descriptors().items():
        # Devices and files for appending have no position that ranks could take from each other.
        is_device = target.startswith("/dev/") and not target.startswith("/dev/shm/")
        if descriptor in before or is_device:
            continue
        if not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND:
            raise UnsafeError(f"importing {name} left {target} open, which the ranks would share")
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
        raise UnsafeError(f"importing {name} started a process, which the ranks would share")
