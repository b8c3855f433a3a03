"""Trains under random faults at random moments, and checks that they leave no trace.

RANKWATCH_SOAK_FAULTS is the number of faults, half of them on one node and half on two.
RANKWATCH_SOAK_SEED decides their kinds, ranks and moments.
"""

import os
import random
import re
import shutil
import signal
import time
from collections import Counter

import pytest

from tests.harness import SANITIZED, proc_file, shared_memory_names, wait_until
from tests.recovery.chaos import RANKS, Chaos, Training, children
from tests.training.runs import names_in

FAULTS = int(os.environ.get("RANKWATCH_SOAK_FAULTS", 16))
SEED = int(os.environ.get("RANKWATCH_SOAK_SEED", 0))
# The allocator's noise. A leak of 16 KiB an attempt would exceed it in the long run.
MEMORY_SLACK_KIB = 6 << 10


def report_file(job, attempt):
    return job.first.run_folder / f"attempt_{attempt}/report.json"


def await_rest(chaos):
    """Returns the first agent's pid, once it has dealt with every fault."""
    job = chaos.job
    job.await_training(chaos.attempt)
    for strike in chaos.strikes:
        wait_until(report_file(job, strike.attempt).exists, f"the report of {strike}")
    (agent,) = children(job.first.pid)
    wait_until(lambda: len(children(agent)) == RANKS // job.nodes, "no child but the ranks")
    return agent


def measure(chaos):
    """The first agent's descriptors and private memory, after one more fault."""
    # It lets go of the explained attempts when the next one starts, so now it holds exactly two.
    await_rest(chaos)
    chaos.strike("kill")
    agent = await_rest(chaos)
    counts = []
    for _ in range(30):  # It opens files all the time, and may still be writing the last report.
        counts.append(len(os.listdir(f"/proc/{agent}/fd")))
        time.sleep(0.01)
    return min(counts), int(re.search(rb"RssAnon:\s+(\d+)", proc_file(agent, "status"))[1])


def own_segments(job, older):
    pids = {str(event.get("pid")) for event in job.first.events()}
    return [name for name in shared_memory_names() - older if pids & set(re.findall(r"\d+", name))]


@pytest.mark.parametrize("nodes", [1, 2])
def test_soak(space, capsys, nodes):
    older_segments = shared_memory_names()  # A long run reuses their makers' pids.
    saving = ["--checkpoint-dir", "saved", "--checkpoint-every", 3]
    job = Training(space, nodes, "--steps", 10**9, *saving)
    chaos = Chaos(job, random.Random(f"{SEED} {nodes}"), space.folder / "saved")
    # However short the run, it has the rare kinds.
    chaos.strike("stop" if nodes == 1 else "node")
    while chaos.fault_count < FAULTS // 2 // 3:
        chaos.strike()
    descriptors, memory = measure(chaos)
    while chaos.fault_count < FAULTS // 2 - 1:
        chaos.strike()
    last_descriptors, last_memory = measure(chaos)
    with capsys.disabled():  # The benchmarks quote this.
        print(
            f"{chaos.fault_count} faults in {chaos.attempt} attempts on {nodes} node(s):",
            dict(Counter(word for s in chaos.strikes for fault in s.faults for word in fault[:2])),
            f"descriptors {descriptors} to {last_descriptors}, KiB {memory} to {last_memory}",
        )

    wrong = [
        (strike, verdict)
        for strike in chaos.strikes
        if not strike.allows(*(verdict := job.first.verdict(strike.attempt)))
    ]
    assert not wrong, "\n".join(map(str, wrong))
    assert last_descriptors <= descriptors
    assert SANITIZED or last_memory <= memory + MEMORY_SLACK_KIB

    for launcher in job.launchers:
        launcher.signal(signal.SIGTERM)
    job.finish(143)
    assert not [launcher.processes() for launcher in job.lost if launcher.processes()]
    assert not own_segments(job, older_segments)
    assert names_in(space.folder) == ["rankwatch-logs", "saved"]
    saved = names_in(space.folder / "saved")
    assert all(re.fullmatch(r"step-\d+\.safetensors", name) for name in saved), saved

    shutil.rmtree(space.folder / "rankwatch-logs")
    steps = int(re.search(r"\d+", saved[-1])[0]) + 3
    resumed = Training(space, nodes, "--steps", steps, *saving, "--output", "soaked")
    resumed.finish(0)
    assert f"resumed from step {steps - 3}" in resumed.first.stdout
    shutil.rmtree(space.folder / "rankwatch-logs")
    clean = Training(space, nodes, "--steps", steps, "--output", "clean")
    clean.first.process.wait(60 + steps)
    clean.finish(0)
    assert (space.folder / "soaked").read_bytes() == (space.folder / "clean").read_bytes()
