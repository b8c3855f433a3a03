"""How a rank hears that it should stop. ProgressBoard::AnnounceStop is the launcher's side."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from ._record import HEARD_STOP, POLLED_STEP, STEP, STOP_CATCHER, STOP_STEP, is_watched, words

_WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
_STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_NO_STOP, _CHOOSING = -1, -2
# A scheduler's signal may reach a rank this much sooner than its launcher.
_LAUNCHER_LAG_SECONDS = 2
# A rank that is further behind does not train in step with the others.
_MOST_STEPS_BEHIND = 2
# A rank that asks this often and this long within one step is waiting, and not training.
_PATIENCE_CALLS, _PATIENCE_SECONDS = 10, 1

_previous: dict[int, Callable[[int, FrameType | None], Any] | int] = {}  # By signal.
_has_handlers = False
_signalled = False
_stopping = False
_put_off = (-1, 0, 0.0)  # In which step, how often, and since when.


def should_stop() -> bool:
    """Whether the job is being stopped, or has been warned of preemption. Once true, it stays so.

    From the first call in the main thread, those signals no longer end this rank. The ranks of a
    node that call `step` and then this, in every step, all get their first True in the same step.
    """
    global _stopping
    if _stopping or not is_watched():
        return _stopping
    if not _has_handlers and threading.current_thread() is threading.main_thread():
        _catch_signals()
    record = words()
    is_only_catcher = (
        signal.getsignal(signal.SIGTERM) is _on_signal and _previous[signal.SIGTERM] == 0
    )
    record[STOP_CATCHER] = os.getpid() if is_only_catcher else 0
    if _is_due(record):
        _stopping = True
        record[HEARD_STOP] = 1
    return _stopping


def _is_due(record: memoryview) -> bool:
    step = record[STEP]
    # Before the look, so that a launcher which is choosing the step right now picks a later one.
    record[POLLED_STEP] = step
    if record[STOP_STEP] == _NO_STOP and not _signalled:
        return False
    deadline = time.monotonic() + _LAUNCHER_LAG_SECONDS
    while step >= 0 and record[STOP_STEP] in (_NO_STOP, _CHOOSING) and time.monotonic() < deadline:
        time.sleep(0.001)
    return step < 0 or not 0 < record[STOP_STEP] - step <= _MOST_STEPS_BEHIND or _is_waiting(step)


def _is_waiting(step: int) -> bool:
    global _put_off
    now = time.monotonic()
    _, calls, since = _put_off if _put_off[0] == step else (step, 0, now)
    _put_off = (step, calls + 1, since)
    return calls >= _PATIENCE_CALLS and now - since >= _PATIENCE_SECONDS


def _on_signal(number: int, frame: FrameType | None) -> None:
    global _signalled
    _signalled = True
    previous = _previous[number]
    if callable(previous) and previous is not signal.default_int_handler:
        previous(number, frame)


def _catch_signals() -> None:
    global _has_handlers
    _has_handlers = True
    for number in (*_WARNINGS, *_STOPS):
        previous = signal.getsignal(number)
        # None is a handler that native code installed, which could not be called from ours.
        if previous is not None and previous != signal.SIG_IGN:
            _previous[number] = previous
            signal.signal(number, _on_signal)
    os.register_at_fork(after_in_child=_release_stop_signals)


def _release_stop_signals() -> None:
    """A pool ends its workers with SIGTERM. They do go on surviving the warnings."""
    for number in _STOPS:
        if signal.getsignal(number) is _on_signal:
            signal.signal(number, _previous[number])
