"""Real PyTorch jobs that fail in the ways that GPU jobs do. The most valuable come first."""

import re
from pathlib import Path

import pytest

from tests.hardware.machine import gpu_memory_used, python, torch_device, torch_variables
from tests.harness import ROOT, is_oldest_pytorch, wait_until

ON_GPU = torch_device() == "cuda"
JOB = ROOT / "tests/hardware/torch_job.py"


@pytest.fixture(autouse=True)
def gpu_memory_is_free_afterwards():
    most = gpu_memory_used() + (64 << 20)  # A process with CUDA holds several times that.
    yield
    wait_until(lambda: gpu_memory_used() <= most, "the GPUs' memory to be freed")


def run(space, fault, *flags, timeout=()):
    """As two nodes, the ranks can share one GPU."""
    # PyTorch would wait four times 15 s between a timeout and its abort.
    env = torch_variables() | {"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 500}
    return space.run("--emulate-nodes", 2, *flags, JOB, torch_device(), fault, *timeout, env=env)


def weights(job):
    return dict(re.findall(r"rank 0 step (\d+) weights (\w+)", job.stdout))


def finish_failed(job):
    assert job.process.wait(90) != 0
    return job.finish(job.process.returncode)


def cause_of(job):
    return job.report()["verdict"].get("cause")


def assert_survivor_left_cleanly(job):
    """Rank 0's handler for SIGTERM saves. Step 5's gradients were never reduced."""
    saved = job.folder / "saved"
    assert not saved.exists() or saved.read_text() == weights(job)["4"]
    assert not ON_GPU or "aborted and drained in" in job.full_report()


def test_a_stuck_rank_is_blamed_when_its_peer_times_out(space):
    if not ON_GPU and is_oldest_pytorch(Path(python()).parents[1]):
        pytest.skip("this Gloo ignores a timeout that is set after the start")
    job = finish_failed(run(space, "stuck", timeout=[3]))
    assert job.verdict() == ("HANG", [1])
    assert "stuck (torch_job.py" in job.stderr
    assert not ON_GPU or job.rank(0)["watchdog"]["text"]


def test_a_stuck_rank_is_blamed_from_the_probe_and_nccls_trace(space):
    job = run(
        space,
        "stuck",
        "--nccl-trace",
        "--hang-timeout",
        "10s",
        "--shutdown-timeout",
        "12s" if ON_GPU else "1s",
    )
    assert job.finish(124).verdict() == ("HANG", [1])
    assert re.search(r"at step 5\b.*all_reduce", job.stderr, re.DOTALL)
    assert not ON_GPU or job.rank(0)["traced_collectives"], "NCCL did not load the plug-in"
    assert_survivor_left_cleanly(job)


def test_a_kill_inside_a_collective(space):
    job = run(space, "killed_in_collective").finish(137)
    assert job.verdict() == ("KILLED", [1])
    saved = job.folder / "saved"
    assert not saved.exists() or saved.read_text() == weights(job)["4"]


def test_the_probe_and_a_warm_restart_leave_the_weights_alone(space):
    plain = weights(run(space, "none", "--no-probe").finish(0))
    job = run(space, "crash_once", "--max-restarts", 1, "--preload", "torch").finish(0)
    assert job.verdict() == ("CRASH", [1])
    assert "cold, since" not in job.stderr
    assert len(set(plain.values())) == 8
    assert weights(job) == plain


def test_a_crash_resumes_from_a_snapshot_to_the_same_weights(space):
    plain = weights(run(space, "none").finish(0))
    job = run(space, "crash_once", "--max-restarts", 1, "--snapshots").finish(0)
    assert re.search(r"resumed from the snapshot of step [2-4], in memory\n", job.stderr)
    assert "cold, since" not in job.stderr
    assert weights(job) == plain


def test_a_sigterm_inside_a_backward_pass(space):
    job = run(space, "sigterm_in_backward").finish(143)
    assert job.verdict()[1] == [1]
    assert "SIGTERM" in job.stderr


def test_out_of_memory(space):
    job = run(space, "out_of_memory").finish(1)
    assert job.verdict() == ("EXCEPTION", [1])
    assert cause_of(job) == ("cuda-out-of-memory" if ON_GPU else "host-out-of-memory")
    assert not ON_GPU or "PyTorch's allocator: " in job.stderr


def test_a_device_assert(space):
    job = finish_failed(run(space, "bad_index"))
    assert job.verdict()[1] == [1]
    assert cause_of(job) == "device-assert" if ON_GPU else "IndexError" in job.stderr


def test_an_illegal_access(space):
    job = finish_failed(run(space, "illegal_access"))
    assert job.verdict()[1] == [1]
    assert not job.report()["verdict"]["hardware_fault"]
    assert ("illegal memory access" if ON_GPU else "SIGSEGV") in job.stderr


@pytest.mark.skipif(not ON_GPU, reason="only a GPU has graphs")
def test_silence_during_graph_replays_is_no_hang(space):
    assert "8" in weights(run(space, "graphs", "--hang-timeout", "5s").finish(0))
