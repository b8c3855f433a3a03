"""When a rank dies, the others abort, drain, free their devices and learn why."""

import os
import re
import signal
from pathlib import Path

import pytest

from tests.backends import SCENARIOS, assert_drained, kill, on, on_all, pid_of, returned
from tests.harness import proc_file, shared_memory_names, wait_until

KILLED = "ABORTED: rank 3 was killed by SIGKILL"
PLACES = ["stream", "blocking", "event", "copy", "receive", "group", "leave", "check", "queue"]
# AddressSanitizer would turn the fault into an exit.
REAL_SEGFAULTS = {"ASAN_OPTIONS": "detect_leaks=0:detect_container_overflow=0:handle_segv=0"}


@on_all
@pytest.mark.parametrize("place", [*PLACES, "two_groups", "threads"])
def test_survivors_return_aborted_wherever_they_were_waiting(backend, place):
    shared_files = shared_memory_names()
    job = backend.start("wait", place)
    kill(job, 3)
    job.finish(137)
    assert job.verdict() == ("KILLED", [3])
    assert returned(job) == dict.fromkeys(range(3), KILLED)
    assert_drained(job, range(3))
    assert all(job.rank(rank)["ending"]["exit_code"] == 1 for rank in range(3))
    if backend.is_simulated:
        assert len(backend.logged("aborted")) == 3 * 2
    # Other tests make files with longer names than NCCL's, at the same time.
    ours = re.compile(r"rankwatch|nccl-\w{6}$|uc")
    assert not list(filter(ours.match, shared_memory_names() - shared_files))


@on_all
def test_a_segfault_is_reported_with_what_was_pending_and_the_job_restarts(backend):
    flags = ["--inject", "segv:rank=1,step=10", "--max-restarts", 1]
    job = backend.run(4, *flags, SCENARIOS, "train", env=REAL_SEGFAULTS)
    job.finish(0)
    assert job.verdict() == ("CRASH", [1])
    assert "rank 1 crashed at step 10: SIGSEGV, read of null pointer" in job.stderr
    assert "rank 1 was struck by --inject segv:rank=1,step=10" in job.stderr
    assert job.stdout.count("returned ABORTED: rank 1 crashed with SIGSEGV") == 3
    assert job.stdout.count("returned OK") == 4
    assert_drained(job, [0, 2, 3])
    last = job.rank(1)["runtime"]["collectives"][-1]
    assert (last["sequence"], last["call"], last["bytes"]) == (
        "11",
        "all_reduce(1024 f32, sum)",
        "4096",
    )


@on_all
def test_the_report_says_what_was_pending_even_on_a_rank_that_was_killed(backend):
    job = backend.start("wait", "stream")
    kill(job, 1)
    job.finish(137)
    assert re.search(
        r"ranks 0,2 were waiting for it in all_reduce #2, at .*Wait.*scenarios.cc:\d+.*; "
        r"aborted and drained in [\d.]+ ms",
        job.stderr,
    )
    assert "rank 3 was stopped by rankwatch in rankwatch::Scene::Idle" in job.stderr
    states = [
        [call["state"] for call in job.rank(rank)["runtime"]["collectives"]] for rank in (0, 1, 3)
    ]
    assert states == [["DONE", "DONE", "ABORTED"], ["DONE", "DONE", "RUNNING"], ["DONE", "DONE"]]
    assert "world #2 all_reduce(1024 f32, sum): running" in job.full_report()


@on_all
def test_a_rank_that_dies_before_it_joins_ends_the_others_wait(backend):
    script = backend.space.script(f"""
        print(rank, "pid", os.getpid(), flush=True)
        if rank == 3: signal.pause()
        os.execv("{SCENARIOS}", ["scenarios", "train"])
    """)
    job = backend.run(4, script)
    for rank in range(3):
        tasks = f"/proc/{pid_of(job, rank)}/task"
        wait_until(
            lambda t=tasks: any(
                b"rw-supervisor" in proc_file(task, "comm") for task in os.listdir(t)
            ),
            "joining",
        )
    kill(job, 3)
    job.finish(137)
    assert job.verdict() == ("KILLED", [3])
    assert returned(job) == dict.fromkeys(range(3), KILLED)


@on("shm", "nccl")
def test_a_frozen_rank_is_killed_so_that_the_others_can_abort(backend):
    job = backend.start("wait", "stream")
    kill(job, 0, signal.SIGSTOP)
    wait_until(lambda: b") T " in proc_file(pid_of(job, 0), "stat"), "the stop")
    kill(job, 3)
    job.finish(137)
    assert job.verdict() == ("KILLED", [3])
    assert_drained(job, [1, 2])
    assert re.search("rank 0 was .*; not drained: it was frozen", job.stderr)


@on("shm", "nccl")
def test_a_drain_that_cannot_end_is_given_up_and_explained(backend):
    job = backend.start("busy_stream", ranks=2)
    kill(job, 1)
    job.finish(137)
    assert returned(job) == {0: "ABORTED: rank 1 was killed by SIGKILL"}
    assert re.search(r"rank 0 was .*; not drained: .* after 5 s", job.stderr)


@on("shm", "nccl")
def test_a_rank_that_makes_no_call_is_drained_and_then_signalled(backend):
    job = backend.start("compute", ranks=2)
    kill(job, 1)
    job.finish(137)
    assert_drained(job, [0])
    assert job.rank(0)["ending"]["signal"] == signal.SIGTERM


@on("shm")
def test_a_wrapper_script_does_not_hide_the_runtime(backend):
    job = backend.start("-c", f"{SCENARIOS} wait stream; exit $?", program="sh")
    kill(job, 3)
    job.finish(137)
    assert job.verdict()[1] == [3]
    assert returned(job) == dict.fromkeys(range(3), "ABORTED: rank 3 exited with code 137")


@on_all
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_f1_a_job_that_is_stopped_drains_and_does_not_look_like_a_crash(backend, number):
    job = backend.start("wait", "stream")
    job.signal(number)
    job.finish(128 + number)
    assert job.verdict() == ("STOPPED", [])
    assert f"stopped by {number.name} from pid {os.getpid()}" in job.stderr
    assert returned(job) == dict.fromkeys(
        range(3), f"ABORTED: the job was stopped by {number.name}"
    )
    assert_drained(job, range(4))
    assert "#0" not in job.stderr
    assert "rankwatch::Awaitable::Synchronize" in job.full_report()


@on("shm", "ucc", "nccl")
def test_ranks_drain_when_a_scheduler_signals_every_process(backend):
    job = backend.start("train")
    job.signal_every_process(signal.SIGTERM)
    job.finish(143)
    assert job.verdict() == ("STOPPED", [])
    assert_drained(job, range(4))


@on("nccl")
def test_a_rank_that_is_signalled_alone_drains_and_dies_of_it(backend):
    job = backend.start("train")
    kill(job, 2, signal.SIGTERM)
    job.finish(143)
    assert job.verdict() == ("KILLED", [2])
    assert f"was killed by SIGTERM from pid {os.getpid()}" in job.stderr
    assert_drained(job, range(4))


@on("shm", "ucc", "nccl")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGUSR1, 0)])
def test_a_program_that_handles_the_stop_keeps_its_communicators(backend, number, status):
    job = backend.start("save_on_stop", "handles_stop")
    job.signal(number)
    job.finish(status)
    assert returned(job) == dict.fromkeys(range(4), "OK")
    assert len(set(re.findall(r"saved at step (\d+)", job.stdout))) == 1


@on("nccl")
def test_a_rank_that_freezes_while_it_saves_is_killed_so_that_the_others_can_abort(backend):
    job = backend.start("train", "handles_stop", flags=["--shutdown-timeout", 6])
    job.signal(signal.SIGTERM)
    job.expect("waiting up to", stream="stderr")
    kill(job, 0, signal.SIGSTOP)
    job.finish(143)
    assert_drained(job, [1, 2, 3])
    assert job.rank(0)["frozen"]


@on("nccl")
def test_a_save_that_never_ends_is_aborted_within_the_grace_period(backend):
    job = backend.start("train", "handles_stop", flags=["--shutdown-timeout", 4])
    job.signal(signal.SIGTERM)
    job.finish(143)
    assert_drained(job, range(4))
    assert not any(job.rank(rank)["force_killed"] for rank in range(4))


@on("ucc")
def test_what_a_crashed_ranks_other_threads_hear_later_does_not_make_it_an_echo(backend):
    job = backend.start("connect", "handles_stop", env=REAL_SEGFAULTS)
    # Its node now waits for a signal of its own, while the other one ends the set-up for all.
    kill(job, 0, signal.SIGTERM)
    threads = Path(f"/proc/{pid_of(job, 1)}/task").iterdir()
    stream = next(each for each in threads if (each / "comm").read_text() == "rw-stream\n")
    os.kill(int(stream.name), signal.SIGSEGV)
    assert job.finish(139).verdict() == ("CRASH", [1])
    assert job.rank(1)["runtime"]["failure"] == "NONE", job.stderr
    assert "losing a peer" not in job.stderr
