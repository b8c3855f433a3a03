"""A rank that uses the simulated CUDA and NCCL directly. It evaluates each line of its input."""

import ctypes
import sys
import threading
import time
from ctypes import byref, c_int, c_size_t, c_void_p

IN_PROGRESS = 7
cuda = ctypes.CDLL("libcudart.so.13")
nccl = ctypes.CDLL("libnccl.so.2")


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


def made_by(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) in (0, IN_PROGRESS)
    return handle


def new_id():
    unique_id = UniqueId()
    nccl.ncclGetUniqueId(byref(unique_id))
    return bytes(unique_id)


def state(communicator=0):
    result = c_int()
    return nccl.ncclCommGetAsyncError(communicators[communicator], byref(result)) or result.value


def until(condition):
    while not condition():
        time.sleep(0.001)


def settle(communicator=0):
    until(lambda: state(communicator) != IN_PROGRESS)
    return state(communicator)


def connect(unique_id, rank, size):
    config = ctypes.create_string_buffer(256)  # Zeros ask for a non-blocking communicator.
    unique_id = UniqueId.from_buffer_copy(unique_id)
    communicators.append(made_by(nccl.ncclCommInitRankConfig, size, unique_id, rank, config))


def all_reduce(communicator=0, memory=None):
    memory = memory or buffer
    uint8, total = 1, 0
    handle = communicators[communicator]
    return nccl.ncclAllReduce(memory, memory, c_size_t(1), uint8, total, handle, stream)


def launch(communicator=0, memory=None):
    all_reduce(communicator, memory)
    return settle(communicator)


def fill_queue():
    for _ in range(1023):
        cuda.cudaMemsetAsync(buffer, 1, c_size_t(1), stream)


def result():
    """Waits for the stream, and returns CUDA's error and the buffer's byte."""
    byte = ctypes.c_ubyte()
    error = cuda.cudaStreamSynchronize(stream)
    cuda.cudaMemcpyAsync(byref(byte), buffer, c_size_t(1), 4, stream)
    return error, byte.value


def abort(*which):
    nccl.ncclGroupStart()
    for communicator in which:
        nccl.ncclCommAbort(communicators[communicator])
    return nccl.ncclGroupEnd()


def in_background(function, *arguments):
    threads.append(threading.Thread(target=function, args=arguments, daemon=True))
    threads[-1].start()


def is_stuck():
    """No event can show that something never ends, so this gives it ample time."""
    threads[-1].join(0.3)
    return threads[-1].is_alive()


cuda.cudaSetDevice(0)
communicators, threads = [], []
stream = made_by(cuda.cudaStreamCreateWithFlags, 1)
buffer = made_by(cuda.cudaMalloc, c_size_t(1))
cuda.cudaMemsetAsync(buffer, 1, c_size_t(1), stream)
result()
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
