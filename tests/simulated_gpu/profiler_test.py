"""The NCCL plug-in fills the progress record of a program that does not link the runtime."""

import os
import signal
import struct
import subprocess

import pytest

from tests.harness import ROOT, proc_file, wait_until

FOLDER = ROOT / "tests/simulated_gpu"
PLUGIN = ROOT / "dist/lib/rankwatch/librankwatch_nccl_profiler.so"
ENV = {"LD_LIBRARY_PATH": FOLDER, "SIMULATED_GPUS": 3, "NCCL_PROFILER_PLUGIN": PLUGIN}
# Where progress/record.h has the collectives, and one's order, sequence, call, state and name.
ENTRIES_OFFSET, ENTRY = 752, struct.Struct("QQB23xI36s")
ALL_REDUCE, BROADCAST = 1, 2
RUNNING, DONE = 1, 2


def newest_calls(job):
    """By rank: the sequence number, operation and state, and the communicator's name."""
    newest = {}
    for pid, name in job.processes().items():
        if name != "plain_nccl":
            continue
        words = proc_file(pid, "environ").decode().split("\0")
        variables = dict(word.split("=", 1) for word in words if word)
        offset, path = variables["RANKWATCH_PROGRESS"].split(":")
        with open(path, "rb") as file:
            entries = os.pread(file.fileno(), 32 * ENTRY.size, int(offset) + ENTRIES_OFFSET)
        newest[int(variables["RANK"])] = max(ENTRY.iter_unpack(entries))[1:]
    return [newest[rank] for rank in sorted(newest)]


@pytest.mark.parametrize(
    ("fault", "odd_one"), [("sleep", (39, ALL_REDUCE, DONE)), ("differ", (40, BROADCAST, RUNNING))]
)
def test_shows_which_call_each_rank_is_in(space, fault, odd_one):
    job = space.run("-n", 3, FOLDER / "plain_nccl", 50, fault, 1, 40, env=ENV)
    job.expect("ready", 3)
    expected = [(40, ALL_REDUCE, RUNNING), odd_one, (40, ALL_REDUCE, RUNNING)]
    wait_until(lambda: [call[:3] for call in newest_calls(job)] == expected, "the ranks to hang")
    assert len({call[3] for call in newest_calls(job)}) == 1
    job.signal(signal.SIGTERM)
    job.finish(143)


def test_a_healthy_program_finishes(space):
    job = space.run("-n", 3, FOLDER / "plain_nccl", 50, env=ENV).finish(0)
    assert job.stdout.count("finished") == 3


def test_brings_no_library_into_the_program():
    listing = subprocess.run(["ldd", PLUGIN], check=True, capture_output=True, text=True).stdout
    names = {line.split()[0] for line in listing.splitlines() if "=>" in line}
    assert names <= {"libc.so.6", "libm.so.6", "libpthread.so.0"}
