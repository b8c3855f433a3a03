"""Measures the launcher beside torchrun and mpirun, taking turns so that noise hits all alike.

Usage: ./bazelw run --config=interop //bench:launcher [-- MEASURE...]
"""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Barrier

from launchers import (
    MPIRUN,
    PYTHON,
    TIMEOUT,
    TORCHRUN,
    WITHOUT_PROBE,
    Launcher,
    read_proc,
    require,
    running,
    wait_until,
)
from measures import print_measures

TRAIN = str(Path("examples/fashion_mnist_ddp.py").resolve())
SEGFAULT = str(Path("examples/segfault_at_step.py").resolve())
FAULT = str(Path("tests/faults/fault").resolve())
# Far longer than a healthy run. mpirun sometimes hangs when many ranks exit at once.
NO_OP_TIMEOUT = {"mpirun": 3}


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        subprocess.run(["./install", folder / "prefix"], check=True, stdout=subprocess.DEVNULL)
        self.ours = Launcher("rankwatch", [str(folder / "prefix/bin/rankwatch"), "run", "-n"])

    def time_no_op(self, launcher: Launcher, ranks: int) -> float | None:
        with running(launcher, ranks, ["/bin/true"], self.folder) as job:
            try:
                output = job.finish(NO_OP_TIMEOUT.get(launcher.name, 60))
            except subprocess.TimeoutExpired:
                require(launcher is MPIRUN, f"{launcher.name} hung")
                return None
            seconds = time.perf_counter() - job.started
            require(job.process.returncode == 0, output)
            return seconds

    def launch(self) -> Iterator[str]:
        for ranks, target in ((8, 1.0), (64, 0.6)):
            turns = [
                [self.time_no_op(launcher, ranks) for launcher in (self.ours, MPIRUN)]
                for _ in range(41)
            ]
            turns.pop(0)  # It warmed the caches.
            ours, mpirun = (
                statistics.median(filter(None, times)) for times in zip(*turns, strict=True)
            )
            torchrun = statistics.median(self.time_no_op(TORCHRUN, ranks) or 0 for _ in range(3))
            hung = sum(turn[1] is None for turn in turns)
            yield (
                f"launch to exit, {ranks} no-op ranks: rankwatch {ours * 1e3:.0f} ms, "
                f"mpirun {mpirun * 1e3:.0f} ms ({hung} hung), torchrun {torchrun * 1e3:.0f} ms; "
                f"{ours / mpirun:.2f}x mpirun (target {target})"
            )

    def time_crash(self, launcher: Launcher) -> float:
        with running(launcher, 4, [PYTHON, SEGFAULT, "2", "20", TRAIN], self.folder) as job:
            output = job.finish()
            ended = time.time()
        has_stack = re.search(r"#0 \w*strlen.*#\d+ \S*after_step", output, re.DOTALL) is not None
        require(launcher is TORCHRUN or has_stack, output)
        return ended - float(re.findall(r"segfault at (\S+)", output)[0])

    def crash(self) -> Iterator[str]:
        turns = [(self.time_crash(self.ours), self.time_crash(TORCHRUN)) for _ in range(5)]
        ours, torchrun = map(statistics.median, zip(*turns, strict=True))
        yield (
            f"segfault to launcher exit, 4 DDP ranks: rankwatch {ours:.2f} s, "
            f"torchrun {torchrun:.2f} s; {ours / torchrun:.2f}x (target 1.0)"
        )

    def measure_footprint(self, launcher: Launcher) -> str:
        # A shell with a child, as ranks have loaders.
        with running(launcher, 8, ["/bin/sh", "-c", "sleep 600; :"], self.folder) as job:
            started = wait_until(lambda: list(job.processes().values()).count("sleep") == 8, 60)
            require(started, "the ranks did not start")
            own = [pid for pid, name in job.processes().items() if name not in ("sh", "sleep")]
            peaks = [re.findall(r"VmHWM:\s+(\d+)", read_proc(pid, "status"))[0] for pid in own]
            job.process.kill()
            wait_until(lambda: not job.processes(), 5)
            return (
                f"{launcher.name}, 8 ranks: peak memory {sum(map(int, peaks)) / 1024:.0f} MiB "
                f"(target 40); {len(job.processes())} of 16 processes left after SIGKILL (target 0)"
            )

    def footprint(self) -> Iterator[str]:
        return map(self.measure_footprint, (self.ours, TORCHRUN, MPIRUN))

    def cost_of_training(self, launcher: Launcher, together: Barrier) -> tuple[float, float]:
        """Returns the CPU seconds of two epochs: the whole job's, and the launcher's."""
        with running(launcher, 1, [PYTHON, TRAIN, "--epochs", "100"], self.folder) as job:
            assert job.process.stdout is not None
            steps = (line for line in job.process.stdout if line.startswith("epoch"))
            next(steps)
            pids = list(job.processes())
            own = [pid for pid in pids if "RANK=" not in read_proc(pid, "environ")]
            # On one core both jobs meet the same noise, which here exceeds the target tenfold.
            for thread in threads_of(pids):
                os.sched_setaffinity(int(thread.name), {min(os.sched_getaffinity(0))})
            together.wait(TIMEOUT)
            marks = [
                (cpu_seconds(pids), cpu_seconds(own))
                for _ in islice((line for line in steps if " step 0 " in line), 3)
            ]
            together.wait(TIMEOUT)
        require(len(marks) == 3, f"the job ended early under {launcher.name}")
        return marks[2][0] - marks[0][0], marks[2][1] - marks[0][1]

    def measure_slowdown(self, launcher: Launcher) -> str:
        pairs = []
        for _ in range(20):
            measure = partial(self.cost_of_training, together=Barrier(2))
            with ThreadPoolExecutor(2) as pool:
                pairs.append(list(pool.map(measure, (launcher, TORCHRUN))))
        changes = [100 * (ours[0] / theirs[0] - 1) for ours, theirs in pairs]
        error = 2.09 * statistics.stdev(changes) / len(changes) ** 0.5  # Student's t, for 95%.
        ours, theirs = (
            100 * sum(own for _, own in runs) / sum(whole for whole, _ in runs)
            for runs in zip(*pairs, strict=True)
        )
        return (
            f"healthy DDP job under {launcher.name}: {statistics.mean(changes):+.1f}% +- "
            f"{error:.1f}% CPU time against torchrun (target 1%); "
            f"launcher's share: rankwatch {ours:.2f}%, torchrun {theirs:.2f}%"
        )

    def slowdown(self) -> Iterator[str]:
        return map(self.measure_slowdown, (self.ours, WITHOUT_PROBE))

    def time_large_crash(self, ranks: int) -> float:
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as folder,
            running(self.ours, ranks, [FAULT, "NullRead", "1"], Path(folder)) as job,
        ):
            output = job.finish()
            seconds = time.perf_counter() - job.started
            require("rank 1 crashed" in output and not job.processes(), output)
            return seconds

    def scale(self) -> Iterator[str]:
        for ranks in (128, 256, 512, 1024):
            seconds = statistics.median(self.time_large_crash(ranks) for _ in range(3))
            yield (
                f"launch, crash, report and tear down {ranks} ranks: {seconds:.2f} s, "
                f"{seconds / ranks * 1e3:.1f} ms per rank"
            )


def threads_of(pids: list[int]) -> list[Path]:
    return [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]


def cpu_seconds(pids: list[int]) -> float:
    return sum(int((task / "schedstat").read_text().split()[0]) for task in threads_of(pids)) / 1e9


MEASURES = ["launch", "crash", "footprint", "slowdown", "scale"]


def measure_installed(name: str, folder: Path) -> Iterator[str]:
    yield from getattr(Bench(folder), name)()


if __name__ == "__main__":
    print_measures(__doc__, {name: partial(measure_installed, name) for name in MEASURES})
