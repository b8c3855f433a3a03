"""Measures the shared-memory all-reduce beside Open MPI's, in turns so that noise hits both alike.

Usage: ./bazelw run --config=interop //bench:collectives [-- MEASURE...]
"""

import os
import re
import signal
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from launchers import MPIRUN, OURS, Launcher, require, running
from measures import Measure, print_measures, use_two_cores

PROGRAMS = {
    "rankwatch": str(Path("bench/all_reduce_rankwatch").absolute()),
    "mpirun": str(Path("bench/all_reduce_mpi").absolute()),
}
SIZES = [8, *(1 << power for power in range(16, 27, 2))]
TURNS = 5
KILLS = 21


def time_sizes(launcher: Launcher, ranks: int, folder: Path) -> list[list[float]]:
    """For each size, the seconds out of place, in place, and of a memcpy on every rank."""
    with running(launcher, ranks, [PROGRAMS[launcher.name], *map(str, SIZES)], folder) as job:
        output = job.finish()
    rows = [list(map(float, row.split())) for row in re.findall(r"(?m)^time \d+ (.*)", output)]
    require(len(rows) == len(SIZES), output)
    return rows


def all_reduce(ranks: int, folder: Path) -> Iterator[str]:
    turns = [[time_sizes(each, ranks, folder) for each in (OURS, MPIRUN)] for _ in range(TURNS)]
    for row, size in enumerate(SIZES):
        ours, mpi = (
            [
                1e6 * statistics.median(turn[side][row][column] for turn in turns)
                for column in range(3)
            ]
            for side in range(2)
        )
        target = 1.0 if size == SIZES[0] else 0.7
        yield (
            f"{ranks} ranks, {size:>8} B: rankwatch {ours[0]:9.2f} us, Open MPI {mpi[0]:9.2f} us, "
            f"{ours[0] / mpi[0]:.2f}x (target {target}); in place {ours[1]:9.2f} us, "
            f"{ours[1] / mpi[1]:.2f}x; {ours[0] / ours[2]:.1f}x a memcpy"
        )


def time_kill(launcher: Launcher, victim: int, folder: Path) -> tuple[float, float]:
    """Seconds from the SIGKILL to the last survivor's drain, if any, and to the launcher's exit."""
    with running(launcher, 8, [PROGRAMS[launcher.name], "forever"], folder) as job:
        assert job.process.stdout is not None
        lines = (line for line in job.process.stdout if line.startswith("pid"))
        pids = [int(next(lines).split()[1]) for _ in range(8)]
        killed = time.time()
        os.kill(pids[victim], signal.SIGKILL)
        output = job.finish()
        ended = time.time()
    drains = [float(stamp) for stamp in re.findall(r"(?m)^drained (\S+)", output)]
    require(launcher is MPIRUN or len(drains) == 7, output)
    return max(drains, default=killed) - killed, ended - killed


def drain(folder: Path) -> Iterator[str]:
    turns = [
        [time_kill(each, turn % 8, folder) for each in (OURS, MPIRUN)] for turn in range(KILLS)
    ]
    drains = [1e3 * turn[0][0] for turn in turns]
    ours, mpi = (1e3 * statistics.median(turn[side][1] for turn in turns) for side in range(2))
    yield (
        f"SIGKILL of one of 8 ranks to all survivors drained: {statistics.median(drains):.0f} ms, "
        f"at worst {max(drains):.0f} ms (target 100); to the launcher's exit: "
        f"rankwatch {ours:.0f} ms, mpirun {mpi:.0f} ms"
    )


MEASURES: dict[str, Measure] = {
    "pair": partial(all_reduce, 2),
    "crowd": partial(all_reduce, 8),
    "drain": drain,
}


if __name__ == "__main__":
    use_two_cores()
    print_measures(__doc__, MEASURES)
