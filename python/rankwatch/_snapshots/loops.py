"""The loops of a `rankwatch.State`.

Their position is a path from the outermost loop that is running to the innermost. Each entry says
which loop it is among those of its parent's current round, and for a range, the number it is at.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any

from . import link, randomness
from .counted_iterator import CountedIterator
from .data_position import DataPosition
from .session import Session, Snapshot, newer_checkpoint, world_size


class _OpenLoop:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.number: int | None = None
        self.data: DataPosition | None = None
        self.children = 0  # In this round.
        self.has_had_children = False


class Loops:
    def __init__(self, objects: dict[str, Any]) -> None:
        self._objects = objects
        self._session: Session | None = None
        self._open = [_OpenLoop(0)]  # The first stands for the program.
        self._resuming: Snapshot | None = None
        self._must_load_again = False
        self._first_step = self._rounds = 0
        self._skipped = 0  # The batches that a resumed loop has just left out.
        self._start_mark: list[tuple[int, int]] = []

    def iterate(self, source: Any) -> Iterator[Any]:
        return CountedIterator(self._iterate(source), self._take_skipped)

    def _take_skipped(self) -> int:
        skipped, self._skipped = self._skipped, 0
        return skipped

    def _iterate(self, source: Any) -> Iterator[Any]:
        if self._session is None and (agent := link.connect()):
            self._session = Session(agent)
            self._start(self._session, source)
        session, parent = self._session, self._open[-1]
        # A loop inside one over batches is part of a step.
        if session is None or parent.data or not (session.is_on or self._resuming):
            yield from source
            return
        loop = _OpenLoop(parent.children)
        parent.children += 1
        parent.has_had_children = True
        if self._resuming and loop.ordinal < self._goal()[0]:
            self._must_load_again = True
            return
        self._open.append(loop)
        try:
            yield from (self._count if isinstance(source, range) else self._fetch)(
                session, loop, source
            )
        finally:
            self._open.remove(loop)

    def _goal(self) -> tuple[int, int | None]:
        """The entry of the snapshot's path for a loop that begins now."""
        assert self._resuming
        return self._resuming.position["path"][len(self._open) - 1]  # type: ignore[no-any-return]

    def _start(self, session: Session, source: Any) -> None:
        with session.guard():
            identity, self._start_mark = _describe(self._objects)
            first = source.start if isinstance(source, range) and source.start > 1 else 0
            self._first_step = max((steps for steps, _ in self._start_mark), default=0) or first
            self._resuming = session.find_snapshot(
                identity, lambda found: self._object_to(found, source)
            )
            session.keep(self._objects)
        if self._resuming and session.is_on:
            self._first_step = self._resuming.step
            self._start_mark = self._resuming.position["start_mark"]
            session.load(self._resuming)
        else:
            self._resuming = None

    def _object_to(self, snapshot: Snapshot, source: Any) -> str:
        path = snapshot.position["path"]
        ordinal, number = path[0]
        if not isinstance(source, range):
            if snapshot.position["start_mark"] != self._start_mark:
                raise ValueError(
                    "the script has loaded a checkpoint, and only `state.range` around its epochs "
                    "would tell which is newer"
                )
            return ""
        if ordinal > 0:
            return ""
        if number is None:
            raise ValueError("the script's loops have changed")
        lead = (source.start - number) // source.step
        if len(path) == 1 and not snapshot.beats(snapshot.step + lead):
            return newer_checkpoint(snapshot, snapshot.step + lead)
        # The snapshot in memory is from the end of the epoch that was saved.
        return (
            newer_checkpoint(snapshot) if len(path) > 1 and lead > 1 - snapshot.is_from_disk else ""
        )

    def _count(self, session: Session, loop: _OpenLoop, numbers: range) -> Iterator[int]:
        if self._resuming:
            first = self._resuming.position["path"][len(self._open) - 2][1]
            numbers = range(numbers.start if first is None else first, numbers.stop, numbers.step)
        for loop.number in numbers:
            loop.children = 0
            if self._resuming and len(self._resuming.position["path"]) < len(self._open):
                self._arrive(session)
            elif not self._resuming and not loop.has_had_children:
                self._tick(session)
            self._must_load_again = self._resuming is not None
            yield loop.number
            self._rounds += not loop.has_had_children
            if self._resuming:  # The inner loop that the snapshot was taken in has not come.
                self._resuming.doubts.append("the script's loops have changed")
                self._must_load_again = False
                self._arrive(session)
        if self._resuming:
            self._arrive(session)

    def _fetch(self, session: Session, loop: _OpenLoop, loader: Any) -> Iterator[Any]:
        # The loaders of Accelerate have these methods even where they do not work.
        inner = getattr(loader, "base_dataloader", loader)
        data = loop.data = DataPosition(
            [loader], hasattr(inner, "state_dict") and hasattr(inner, "load_state_dict")
        )
        snapshot = self._resuming
        if snapshot and "data" in snapshot.position:
            data.rewind(snapshot)
            batches = iter(loader)
            data.replay(
                snapshot,
                batches,
                snapshot.position["data"]["used"] * snapshot.world_size // world_size(),
            )
        else:
            batches = iter(loader)
        self._skipped = data.used
        while True:
            if self._resuming:
                self._arrive(session)
            # Code after a loop may need what its last round has set.
            elif data.used != data.length:
                self._tick(session)
            data.before_fetch(session)
            try:
                batch = [next(batches)]
            except StopIteration:
                return
            yield batch.pop()  # So that the program alone decides how long a batch lives.
            self._rounds += 1

    def _arrive(self, session: Session) -> None:
        """The code that has run since the first load may have stepped a scheduler once more."""
        snapshot, self._resuming = self._resuming, None
        assert snapshot
        if self._must_load_again:
            now = randomness.capture()
            session.load(snapshot)
            randomness.restore(now)
        if snapshot.is_exact:
            randomness.restore(snapshot.position.get("random"))
        self._tell_probe(self._steps(session))
        session.announce(snapshot)

    def _steps(self, session: Session) -> int:
        counted = session.objects.optimizer_steps()
        return self._first_step + (self._rounds if counted is None else counted)

    def _tick(self, session: Session) -> None:
        data, steps = self._open[-1].data, self._steps(session)
        path = [(loop.ordinal, loop.number) for loop in self._open[1:]]

        def describe() -> dict[str, Any]:
            rest = {"data": data.describe()} if data else {"random": randomness.capture()}
            return {"path": path, "start_mark": self._start_mark, **rest}

        # Nested loops begin together, and the session leaves out only one tick before step 1.
        if self._rounds > 0 or len(path) == 1:
            session.tick(steps, (path, data and data.used), describe)
        self._tell_probe(steps)

    @staticmethod
    def _tell_probe(steps_done: int) -> None:
        """An optimizer's own count may begin again after a resume."""
        if steps := sys.modules.get("rankwatch_probe.steps"):
            steps.begin(steps_done + 1, steps.ENGINE)


def _describe(objects: dict[str, Any]) -> tuple[str, list[tuple[int, int]]]:
    """What a snapshot must match, and how far each optimizer has come."""
    torch = sys.modules.get("torch")
    parts, marks = [], []
    for name, value in objects.items():
        if torch and isinstance(value, torch.nn.Module):
            from . import modules

            parts.append(f"{name}={modules.describe(value)}")
        elif torch and isinstance(value, torch.optim.Optimizer):
            from . import optimizers

            parts.append(f"{name}={type(optimizers.unwrap(value)).__name__}")
            marks.append((optimizers.steps_in(value), len(value.state)))
        else:
            parts.append(f"{name}={type(value).__name__}")
    return "\n".join(parts), marks
