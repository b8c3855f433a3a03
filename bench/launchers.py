"""Starts the same job under each launcher, and finds its processes again."""

import os
import re
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

INTEROP = Path(os.environ["RANKWATCH_INTEROP_PREFIX"])
PYTHON = str(INTEROP / "bin/python")
TIMEOUT = 300


@dataclass(frozen=True)
class Launcher:
    name: str
    flags: list[str]  # Followed by the number of ranks, and then the program.


RANKWATCH = str(Path("dist/bin/rankwatch").absolute())
OURS = Launcher("rankwatch", [RANKWATCH, "run", "-n"])
WITHOUT_PROBE = Launcher("rankwatch --no-probe", [RANKWATCH, "run", "--no-probe", "-n"])
TORCHRUN = Launcher(
    "torchrun",
    [
        str(INTEROP / "bin/torchrun"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        *("--no-python", "--nproc-per-node"),
    ],
)
# With the store shared between attempts, the restarted ranks find the old ones' addresses.
RESTARTING_TORCHRUN = Launcher(
    "torchrun",
    [
        *("env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"),
        *(TORCHRUN.flags[0], "--max-restarts=1", *TORCHRUN.flags[1:]),
    ],
)
MPIRUN = Launcher(
    "mpirun", [str(INTEROP / "bin/mpirun"), "--allow-run-as-root", "--oversubscribe", "-n"]
)


def require(condition: bool, output: str) -> None:
    if not condition:
        raise RuntimeError(f"A run did not do what it was meant to measure:\n{output}")


def read_proc(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


class Job:
    def __init__(self, launcher: Launcher, ranks: int, program: list[str], folder: Path) -> None:
        self._mark = uuid.uuid4().hex
        environment = {
            "PATH": f"{INTEROP}/bin:/usr/bin:/bin",
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "BENCH_JOB": self._mark,
            "GLOO_SOCKET_IFNAME": "lo",
            "UCX_NET_DEVICES": "lo",
            "OMPI_MCA_btl_tcp_if_include": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONUNBUFFERED": "1",
        }
        self.output = ""  # What await_line has read.
        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            [*launcher.flags, str(ranks), *program],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def await_line(self, pattern: str) -> str:
        """Returns the pattern's group in the next line that matches."""
        for line in self.process.stdout or ():
            self.output += line
            if match := re.search(pattern, line):
                return match[1]
        raise RuntimeError(f"The job ended without printing {pattern!r}:\n{self.output}")

    def finish(self, timeout: float = TIMEOUT) -> str:
        """Returns the output once the launcher has closed it and exited."""
        return self.process.communicate(timeout=timeout)[0]

    def processes(self) -> dict[int, str]:
        """The names of the job's living processes, by pid."""
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return {
            pid: read_proc(pid, "comm").strip()
            for pid in pids
            if self._mark in read_proc(pid, "environ")
        }

    def kill(self) -> None:
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait(TIMEOUT)


@contextmanager
def running(launcher: Launcher, ranks: int, program: list[str], folder: Path) -> Iterator[Job]:
    job = Job(launcher, ranks, program, folder)
    try:
        yield job
    finally:
        job.kill()
