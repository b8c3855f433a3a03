"""Where one pass over a loader has got to, and how a new process gets there again.

It makes the iterator with the random state that the first was made with, and fetches the used
batches again. That puts shuffling, worker processes and read-ahead where they were.
"""

from __future__ import annotations

import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from . import randomness
from .patches import replaced
from .session import Session, Snapshot

# The attributes through which loaders and samplers hold those inside them.
_INNER = ("base_dataloader", "sampler", "batch_sampler", "generator", "synchronized_generator")
# A replay that has taken this long goes on without loading, where that gives the same result.
_PATIENCE_S = 0.3
_LONG_REPLAY_S = 10


class DataPosition:
    """Make it just before the iterator. With `keep_state`, the loaders' state_dict is enough."""

    def __init__(self, loaders: list[Any], keep_state: bool = False) -> None:
        self.used = 0
        self._outermost = loaders
        self._stateful = loaders if keep_state else []
        self._loaders, self._generators = _find_parts(loaders)
        self._had_workers = [getattr(each, "_iterator", None) is not None for each in self._loaders]
        # Random states: before the iterator was made, and before some fetches, by their numbers.
        self._at_start = randomness.capture(self._generators)
        self._before: dict[int, bytes] = {}

    @functools.cached_property
    def length(self) -> float:
        """The first loader's batches, or infinity if it cannot tell."""
        try:
            return len(self._outermost[0])
        except (TypeError, AttributeError, NotImplementedError):
            return math.inf

    def before_fetch(self, session: Session) -> None:
        """The first fetch may shuffle, and the last before a snapshot may read ahead."""
        if self.used not in self._before and (self.used == 0 or session.is_due):
            self._note_random_state()
        self.used += 1

    def describe(self) -> dict[str, Any]:
        self._note_random_state()
        return {
            "used": self.used,
            "at_start": self._at_start,
            "before": self._before,
            "had_workers": self._had_workers,
            "loaders": [loader.state_dict() for loader in self._stateful],
        }

    def _note_random_state(self) -> None:
        self._before = {n: self._before[n] for n in (0, self.used - 1) if n in self._before}
        self._before[self.used] = randomness.capture(self._generators)

    def rewind(self, snapshot: Snapshot) -> None:
        """Comes before the iterator is made."""
        saved = snapshot.position["data"]
        if not snapshot.is_exact:
            return
        for loader, had_workers in zip(self._loaders, saved["had_workers"]):
            # Workers that last are seeded once, with a draw that later epochs do not make.
            if had_workers and loader._iterator is None:
                iter(loader)
            elif not had_workers:
                loader._iterator = None
        for loader, state in zip(self._stateful, saved["loaders"]):
            loader.load_state_dict(state)
        self._at_start, self._had_workers = saved["at_start"], saved["had_workers"]
        randomness.restore(self._at_start, self._generators)

    def replay(self, snapshot: Snapshot, iterator: Iterator[Any], count: int) -> None:
        """Leaves the random generators as they were at the snapshot."""
        saved = snapshot.position["data"]
        before = saved["before"] if snapshot.is_exact else {0: randomness.capture(self._generators)}
        if snapshot.is_exact and (doubt := self._doubt(count)):
            snapshot.doubts.append(doubt)
        has_resumed = snapshot.is_exact and bool(self._stateful)
        start = time.monotonic()
        with self._skipping(lambda: count - self.used, start), suppress(StopIteration):
            for self.used in range(0 if has_resumed else count):
                randomness.restore(before.get(self.used), self._generators)
                next(iterator)
        self.used, self._before = count, before
        randomness.restore(before.get(count), self._generators)
        if (seconds := time.monotonic() - start) > _LONG_REPLAY_S:
            snapshot.remarks.append(
                f"loading the epoch's {count} used batches again took {seconds:.0f} s, "
                "which a loader with state_dict() would spare"
            )

    def _doubt(self, count: int) -> str:
        for loader, had_workers in zip(self._loaders, self._had_workers):
            if had_workers and _draws_random_numbers(loader):
                return "the random numbers of persistent_workers cannot be restored"
            if count and loader.num_workers > 0 and not getattr(loader, "in_order", True):
                return "the loader has in_order=False"
        return ""

    @contextmanager
    def _skipping(self, remaining: Callable[[], int], start: float) -> Iterator[None]:
        """Has a DataLoader only advance its sampler, and give its last batch again."""
        loader = self._loaders[0] if len(self._loaders) == 1 else None
        if loader is None or not _has_indices(loader):
            yield
            return
        base = sys.modules["torch.utils.data.dataloader"]._BaseDataLoaderIter
        fetch = base.__next__
        # What the workers have been asked for is stale then, and real fetches must use it up.
        margin = 3 + loader.num_workers * (loader.prefetch_factor or 0)
        last: list[Any] = []
        may_skip: bool | None = None

        def skip_or_fetch(iterator: Any) -> Any:
            nonlocal may_skip
            if iterator._dataset is not loader.dataset:
                return fetch(iterator)
            if may_skip is None and last and time.monotonic() - start > _PATIENCE_S:
                may_skip = loader.num_workers == 0 or not _draws_random_numbers(loader)
            if may_skip and remaining() > margin:
                iterator._next_index()
            else:
                last[:] = [fetch(iterator)]
            return last[0]

        with replaced(base, "__next__", skip_or_fetch):
            yield


def _find_parts(outermost: list[Any]) -> tuple[list[Any], list[Any]]:
    """PyTorch's DataLoaders among and inside them, and the generators that they were given."""
    torch, data = sys.modules.get("torch"), sys.modules.get("torch.utils.data")
    if torch is None or data is None:
        return [], []
    parts = list(outermost)
    for part in parts:
        attributes = getattr(part, "__dict__", {})
        for inner in (attributes.get(name) for name in _INNER):
            if inner is not None and all(inner is not each for each in parts):
                parts.append(inner)
    loaders = [each for each in parts if issubclass(type(each), data.DataLoader)]
    return loaders, [each for each in parts if type(each) is torch.Generator]


def _has_indices(loader: Any) -> bool:
    return not isinstance(loader.dataset, sys.modules["torch.utils.data"].IterableDataset)


def _draws_random_numbers(loader: Any) -> bool:
    """Tries a few samples, since an augmentation may leave some alone."""
    if not _has_indices(loader) or loader.worker_init_fn is not None:
        return True
    before = randomness.capture()
    try:
        loader.collate_fn([loader.dataset[i] for i in range(min(len(loader.dataset), 8))])
        return randomness.capture() != before
    except Exception:
        return True
    finally:
        randomness.restore(before)
