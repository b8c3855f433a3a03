"""Measures the launcher beside torchrun and mpirun, taking turns so that noise hits all alike.

Usage: ./bazelw run --config=interop //bench:launcher [-- MEASURE...]
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from launchers import MPIRUN, PYTHON, TORCHRUN, Launcher, read_proc, running, wait_until

TRAIN = str(Path("examples/fashion_mnist_ddp.py").resolve())
SEGFAULT = str(Path("examples/segfault_at_step.py").resolve())
FAULT = str(Path("tests/faults/fault").resolve())
# Far longer than a healthy run. mpirun sometimes hangs when many ranks exit at once.
NO_OP_TIMEOUT = {"mpirun": 3}


def require(condition: bool, output: str) -> None:
    if not condition:
        raise RuntimeError(f"A run did not do what it was meant to measure:\n{output}")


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
        require(launcher is TORCHRUN or "ffi_call" in output, output)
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

    def time_training(self, launcher: Launcher) -> tuple[float, float]:
        """Returns the seconds from one step to a later one, and the launcher's CPU time in them."""
        with running(launcher, 2, [PYTHON, TRAIN, "--epochs", "3"], self.folder) as job:
            assert job.process.stdout is not None
            marks = []
            for line in job.process.stdout:
                if line.startswith("epoch 0  step 0 "):
                    own = [p for p in job.processes() if "RANK=" not in read_proc(p, "environ")]
                if line.startswith(("epoch 0  step 50 ", "epoch 2  step 450 ")):
                    marks.append((time.perf_counter(), cpu_seconds(own)))
            require(len(marks) == 2 and job.process.wait() == 0, "the job failed")
        return marks[1][0] - marks[0][0], marks[1][1] - marks[0][1]

    def slowdown(self) -> Iterator[str]:
        pairs = []
        for turn in range(12):
            order = (self.ours, TORCHRUN) if turn % 2 == 0 else (TORCHRUN, self.ours)
            results = {launcher.name: self.time_training(launcher) for launcher in order}
            pairs.append((results["rankwatch"], results["torchrun"]))
        changes = [100 * (ours[0] / theirs[0] - 1) for ours, theirs in pairs]
        error = 2.2 * statistics.stdev(changes) / len(changes) ** 0.5  # Student's t, for 95%.
        ours, theirs = (
            100 * sum(cpu for _, cpu in runs) / sum(seconds for seconds, _ in runs)
            for runs in zip(*pairs, strict=True)
        )
        yield (
            f"healthy DDP job, 2 ranks: {statistics.mean(changes):+.1f}% +- {error:.1f}% time "
            f"against torchrun (target 1%); launcher's share of a core: rankwatch {ours:.3f}%, "
            f"torchrun {theirs:.3f}%"
        )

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


def cpu_seconds(pids: list[int]) -> float:
    threads = [task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


MEASURES: dict[str, Callable[[Bench], Iterator[str]]] = {
    "launch": Bench.launch,
    "crash": Bench.crash,
    "footprint": Bench.footprint,
    "slowdown": Bench.slowdown,
    "scale": Bench.scale,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", choices=MEASURES, help="default: all")
    names = parser.parse_args().measures or MEASURES
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name in names:
            for line in MEASURES[name](bench):
                print(line, flush=True)


if __name__ == "__main__":
    main()
