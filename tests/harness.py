"""Runs the launcher as a user would, and watches what it prints and what it leaves behind."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path.cwd()
RANKWATCH = ROOT / "dist/bin/rankwatch"
FAULT = ROOT / "tests/faults/fault"
SANITIZED = "RANKWATCH_SANITIZED" in os.environ
# Only ever reached when something is broken.
TIMEOUT = 60


def wait_until(condition, what):
    """For the changes that come with no event to wait on, such as another's process ending."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.005)
    return result


def shared_memory_names():
    return set(os.listdir("/dev/shm"))


def proc_file(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def line_of(source, mark):
    """Returns "FILE:LINE" of the line in tests/faults that holds `mark`."""
    lines = (ROOT / "tests/faults" / source).read_text().splitlines()
    (number,) = [i for i, line in enumerate(lines, 1) if mark in line]
    return f"{source}:{number}"


def functions(thread):
    return [symbol["function"] for frame in thread["frames"] for symbol in frame["symbols"]]


def python_calls(thread):
    return [frame["symbols"][0]["function"] for frame in thread["frames"] if frame["python"]]


def assert_in_order(thread, *names):
    remaining = iter(functions(thread))
    assert all(any(name in f for f in remaining) for name in names), (names, functions(thread))


def is_oldest_pytorch(prefix):
    return any(Path(prefix).glob("lib/*/site-packages/torch-2.6.*"))


def skip_if_it_needs_a_gpu(way, prefix):
    if way == "fsdp2" and is_oldest_pytorch(prefix):
        pytest.skip("this FSDP2 needs a GPU")


class Job:
    """One launcher. Every process of its job inherits a mark, by which leftovers are found."""

    def __init__(self, command, folder, env=None, **popen):
        self.folder = folder
        self.mark = f"JOB_MARK={uuid.uuid4().hex}"
        environment = {
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
            "TMPDIR": str(folder),
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "UCX_NET_DEVICES": "lo",
            "PYTHONDONTWRITEBYTECODE": "1",
            # The launcher ends in _exit, and the ranks are not ours to check. See also .bazelrc.
            "ASAN_OPTIONS": "detect_leaks=0:detect_container_overflow=0:disable_coredump=0"
            ":allocator_may_return_null=1",
            **dict([self.mark.split("=")]),
            **{name: str(value) for name, value in (env or {}).items()},
        }
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        self.process = subprocess.Popen(
            [word if isinstance(word, bytes) else str(word) for word in command],
            cwd=folder,
            env=environment,
            **{"start_new_session": True, **streams, **popen},
        )
        self.pid = self.process.pid
        self._output = {"stdout": bytearray(), "stderr": bytearray()}
        self._changed = threading.Condition()
        self._readers = [
            threading.Thread(target=self._read, args=(name,), daemon=True)
            for name in self._output
            if getattr(self.process, name)
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, name):
        while chunk := getattr(self.process, name).read1(1 << 20):
            with self._changed:
                self._output[name] += chunk
                self._changed.notify_all()

    @property
    def stdout_bytes(self):
        return bytes(self._output["stdout"])

    @property
    def stdout(self):
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self):
        return bytes(self._output["stderr"]).decode(errors="replace")

    def expect(self, pattern, count=1, stream="stdout"):
        """Waits for `count` matches in the stream, and returns them."""
        with self._changed:
            found = self._changed.wait_for(
                lambda: len(re.findall(pattern, getattr(self, stream))) >= count, TIMEOUT
            )
        assert found, f"no {count} of {pattern!r} in {stream}:\n{self.stdout}\n{self.stderr}"
        return re.findall(pattern, getattr(self, stream))

    def signal(self, number):
        self.process.send_signal(number)

    def finish(self, status):
        """Waits for the launcher, and checks its status and that it left no process."""
        self.process.wait(TIMEOUT)
        left = self.processes()
        for reader in self._readers:
            reader.join(TIMEOUT)
        assert self.process.returncode == status, self.stderr
        assert not left, self.stderr
        return self

    def processes(self):
        """The names of the job's living processes, by pid."""
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return {
            pid: proc_file(pid, "comm").decode().strip()
            for pid in pids
            if self.mark.encode() in proc_file(pid, "environ")
        }

    def await_only_launcher(self):
        ours = {"rankwatch", "rw-agent", "rw-sleeper"}
        wait_until(lambda: set(self.processes().values()) <= ours, "the ranks to end")

    def await_no_processes(self):
        wait_until(lambda: not self.processes(), "the job's processes to end")

    def await_live_file(self):
        pattern = "rankwatch-logs/*/**/live.json"
        wait_until(lambda: any(path.stat().st_size for path in self.folder.glob(pattern)), pattern)

    def agent(self):
        """Its children have its name until they run their programs."""
        named = [pid for pid, name in self.processes().items() if name == "rw-agent"]
        parents = {pid: re.findall(rb"PPid:\s+(\d+)", proc_file(pid, "status")) for pid in named}
        (pid,) = [pid for pid, parent in parents.items() if parent and int(parent[0]) not in named]
        return pid

    def signal_every_process(self, number):
        for pid in self.processes():
            with suppress(ProcessLookupError):  # Helpers come and go.
                os.kill(pid, number)

    def kill_everything(self):
        self.signal_every_process(signal.SIGKILL)
        self.process.wait(TIMEOUT)

    @property
    def run_folder(self):
        return self.folder / "rankwatch-logs/latest"

    def report(self, attempt=0):
        return json.loads((self.run_folder / f"attempt_{attempt}/report.json").read_text())

    def full_report(self, attempt=0):
        return (self.run_folder / f"attempt_{attempt}/report.txt").read_text()

    def verdict(self, attempt=0):
        verdict = self.report(attempt)["verdict"]
        return verdict["kind"], verdict["ranks"]

    def rank(self, number, attempt=0):
        return [rank for node in self.report(attempt)["nodes"] for rank in node["ranks"]][number]

    def events(self):
        lines = (self.run_folder / "events.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]


class Workspace:
    """A folder to run jobs in."""

    def __init__(self, folder):
        self.folder = folder
        self.jobs = []

    def command(self, *command, **options):
        self.jobs.append(Job(command, self.folder, **options))
        return self.jobs[-1]

    def rankwatch(self, *words, under=(), **options):
        return self.command(*under, RANKWATCH, *words, **options)

    def run(self, *words, **options):
        return self.rankwatch("run", *words, **options)

    def script(self, source, name="rank.py"):
        """Writes a Python program that has the usual modules, `rank` and `attempt` at hand."""
        prologue = (
            "import os, signal, subprocess, sys, time\n"
            "rank = int(os.environ['RANK'])\n"
            "attempt = int(os.environ['TORCHELASTIC_RESTART_COUNT'])\n"
            "def await_file(name):\n"
            "    while not os.path.exists(name): time.sleep(0.005)\n"
            "def touch(name): open(name, 'w').close()\n"
        )
        (self.folder / name).write_text(prologue + textwrap.dedent(source))
        return name

    def touch(self, name):
        (self.folder / name).touch()
