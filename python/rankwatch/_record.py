"""This rank's progress record, as an array of 64-bit words. progress/record.h is the reference."""

from __future__ import annotations

import mmap
import os

STEP = 1
FAULT_STEP = 2
FAULT = 3
DONE = 414
EXCUSED_UNTIL_MS = 415
STOP_CATCHER = 416
POLLED_STEP = 417
STOP_STEP = 418
HEARD_STOP = 419

_BYTES = 420 * 8
_MAGIC = b"RWPR"
_OLDEST_VERSION = 2

# Found on first use, and not on import: a fork server may import this on behalf of all ranks.
_words: memoryview | None = None


def _map() -> memoryview | None:
    offset, _, path = os.environ.get("RANKWATCH_PROGRESS", "").partition(":")
    try:
        with open(path, "r+b", buffering=0) as file:
            memory = mmap.mmap(file.fileno(), _BYTES, offset=int(offset))
    except (OSError, ValueError, OverflowError):
        return None
    if memory[:4] != _MAGIC or int.from_bytes(memory[4:8], "little") < _OLDEST_VERSION:
        return None
    return memoryview(memory).cast("q")


def words() -> memoryview:
    """Outside the launcher, these are words that nobody reads."""
    global _words
    if _words is None:
        _words = _map() or memoryview(bytearray(_BYTES)).cast("q")
    return _words


def is_watched() -> bool:
    return words()[0] != 0
