"""Ranks that do not make the same calls."""

import re
import signal
import time
from pathlib import Path

import pytest

from tests.backends import SCENARIOS, assert_drained, on, on_all, pid_of, returned
from tests.harness import proc_file, wait_until

USUAL = "all_reduce(1024 f32, sum)"


def holds_half_closed_connection(pid):
    rows = [line.split() for line in proc_file(pid, "net/tcp").decode().splitlines()]
    half_closed = {f"socket:[{row[9]}]" for row in rows if row[3] == "08"}
    return any(path.resolve().name in half_closed for path in Path(f"/proc/{pid}/fd").iterdir())


@on("shm", "ucc", "nccl")
@pytest.mark.parametrize(
    ("way", "odd_call"),
    [
        ("operation", "broadcast(1024 f32, root 0)"),
        ("type", "all_reduce(1024 i32, sum)"),
        ("count", "all_reduce(1000 f32, sum)"),
        ("reduction", "all_reduce(1024 f32, max)"),
    ],
)
def test_a_mismatch_names_both_calls(backend, way, odd_call):
    job = backend.run(4, SCENARIOS, "mismatch", way).finish(1)
    assert job.verdict() == ("MISMATCH", [3]), job.stderr
    assert (
        f"rankwatch: rank 3 called {odd_call} where ranks 0-2 called {USUAL}, as call #2"
        in job.stderr
    )
    if backend.name == "shm":
        assert "got data" not in job.stdout
    assert len(returned(job)) == 4
    assert all(
        text.startswith("ABORTED") and odd_call in text and USUAL in text
        for text in returned(job).values()
    )


@on("shm", "ucc", "nccl")
def test_a_send_and_its_receive_that_differ_are_both_blamed(backend):
    job = backend.run(4, SCENARIOS, "mismatch", "transfer").finish(1)
    assert job.verdict() == ("MISMATCH", [0, 3])
    assert re.search(r"rank 0 called \w+\(16 f32.* where rank 3 called \w+\(16 i32", job.stderr)


@on("shm", "ucc", "nccl")
@pytest.mark.parametrize("way", ["return", "exit", "_exit", "error"])
def test_a_rank_that_ends_early_is_named_without_waiting_for_a_timeout(backend, way):
    job = backend.run(4, SCENARIOS, "end_early", way).finish(1)
    assert job.verdict() == ("EXIT", [3]), job.stderr
    assert way == "error" or re.search(
        r"rank 3 (left the job|vanished) while .* waited for it in all_reduce #2", job.stderr
    )
    assert_drained(job, range(3))
    backend.forgive_leaks()


@on("ucc")
@pytest.mark.parametrize(
    "call",
    ["all_reduce", "small_all_reduce", "all_gather", "reduce_scatter", "all_to_all", "barrier"],
)
def test_no_call_succeeds_over_a_connection_that_is_known_to_be_lost(backend, call):
    job = backend.start("call_the_dead", call)
    *others, last = (pid_of(job, rank) for rank in range(4))
    wait_until(lambda: not proc_file(last, "stat"), "the end of rank 3")
    wait_until(lambda: not any(map(holds_half_closed_connection, others)), "UCX to notice")
    backend.space.touch("go")
    job.finish(1)
    assert [text[:7] for text in returned(job).values()] == ["ABORTED"] * 3, job.stdout
    assert job.verdict() == ("EXIT", [3]), job.stderr
    assert_drained(job, range(3))


@on("ucc")
def test_the_errors_that_ucc_only_logs_cannot_be_hidden(backend):
    job = backend.run(2, SCENARIOS, "end", env={"UCC_LOG_LEVEL": "FATAL"}).finish(1)
    assert "UCC_LOG_LEVEL=fatal would hide errors" in job.stderr


@on_all
@pytest.mark.parametrize("way", ["return", "exit", "_exit"])
def test_a_rank_may_end_in_any_way_once_it_has_made_all_its_calls(backend, way):
    job = backend.run(4, SCENARIOS, "end", way).finish(0)
    assert all(returned(job)[rank] == "OK" for rank in range(3))
    if way == "exit":
        backend.forgive_leaks()


@on("shm", "ucc")
def test_a_program_can_fail_the_job_with_a_reason(backend):
    job = backend.run(4, SCENARIOS, "end_early", "abort").finish(1)
    assert job.verdict() == ("EXIT", [3])
    assert "rankwatch: rank 3 gave up: the loss is NaN; password=[redacted]" in job.stderr
    assert "hunter22" not in job.report()["verdict"]["summary"]
    assert returned(job)[0].startswith("ABORTED: rank 3 gave up: the loss is NaN")


@on("shm", "ucc", "nccl")
@pytest.mark.parametrize("fault", ["hang", "stop"])
def test_after_a_timeout_the_rank_that_never_came_is_blamed(backend, fault):
    flags = ["--inject", f"{fault}:rank=2,step=5"]
    timeout = 3 if backend.is_simulated or not backend.is_gpu else 30
    job = backend.run(4, *flags, SCENARIOS, "train", env={"RANKWATCH_TIMEOUT": timeout}).finish(124)
    assert job.verdict() == ("HANG", [2]), job.stderr
    assert f"rank 2 hung: ranks 0-1,3 waited {timeout} s for it in all_reduce #7" in job.stderr
    assert_drained(job, [0, 1, 3])


@on("ucc", "nccl")
def test_no_rank_leaves_with_ok_after_a_mismatch_in_its_last_call(backend):
    job = backend.run(4, SCENARIOS, "mismatch", "last").finish(1)
    assert job.verdict() == ("MISMATCH", [3])
    assert [text[:7] for text in returned(job).values()] == ["ABORTED"] * 4


@on("shm", "ucc")
def test_a_broadcast_that_only_its_root_makes_fails_the_job(backend):
    job = backend.run(2, SCENARIOS, "mismatch", "extra").finish(1)
    assert re.search(r"rank 1 left the job while rank 0 waited for it in \w+ #2", job.stderr)


@on("shm")
def test_members_that_are_listed_in_another_order_are_an_error_at_once(backend):
    job = backend.run(2, SCENARIOS, "mismatch", "order").finish(1)
    assert re.search(r'communicator "g": rank . and rank . list different members', job.stderr)


@on("shm", "ucc")
def test_a_rank_that_has_done_its_sends_may_leave_and_a_suspension_is_no_hang(backend):
    job = backend.start("late_ring", env={"RANKWATCH_TIMEOUT": 5})
    # Time itself is the subject: first for several updates, and then for more than the timeout.
    time.sleep(1.2)
    for number, seconds in [(signal.SIGSTOP, 5), (signal.SIGCONT, 0.3)]:
        job.signal_every_process(number)
        time.sleep(seconds)
    backend.space.touch("go")
    assert returned(job.finish(0)) == dict.fromkeys(range(4), "OK")


@on("shm")
def test_a_second_program_cannot_join_as_the_same_rank(backend):
    job = backend.run(2, "sh", "-c", f"{SCENARIOS} end && {SCENARIOS} end").finish(1)
    assert "another process has already joined as this rank" in job.stdout
