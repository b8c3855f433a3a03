"""Measures what the probe costs a Python rank, at its start and in each step."""

import re
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from launchers import OURS, PYTHON, WITHOUT_PROBE, Launcher, require, running
from measures import print_measures, use_two_cores

JOB = str(Path("bench/probe_job.py").absolute())


def start(folder: Path) -> Iterator[str]:
    def time_launch(launcher: Launcher) -> float:
        with running(launcher, 1, [PYTHON, "-c", "pass"], folder) as job:
            output = job.finish()
            require(job.process.returncode == 0, output)
            return time.perf_counter() - job.started

    turns = [(time_launch(OURS), time_launch(WITHOUT_PROBE)) for _ in range(100)]
    probed, plain = map(statistics.median, zip(*turns, strict=True))
    yield (
        f"launch to exit, one empty Python rank: {probed * 1e3:.1f} ms, without the probe "
        f"{plain * 1e3:.1f} ms; it adds {(probed - plain) * 1e3:.1f} ms (target 10)"
    )


def slowdown(folder: Path) -> Iterator[str]:
    for way in ("ddp", "fsdp2"):
        with running(OURS, 2, [PYTHON, JOB, way], folder) as job:
            output = job.finish()
        results = re.findall("result: (.*)", output)
        require(bool(results), output)
        yield f"{way} on 2 ranks: {results[0]}; target 1%"


if __name__ == "__main__":
    use_two_cores()
    print_measures(__doc__, {"start": start, "slowdown": slowdown})
