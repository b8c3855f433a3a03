"""When a failed job starts again, when it does not, and what the run's summary says."""

import os
import re
import signal


def attempts(job):
    return sum(event["event"] == "attempt_started" for event in job.events())


def test_the_third_equal_failure_ends_the_run_unless_the_user_insists(space):
    flags = ["--max-restarts", 4, "--restart-backoff", 0]
    job = space.run(*flags, space.script("1 / 0")).finish(1)
    assert attempts(job) == 3
    assert "stopping early: the same failure has come 3 times in a row" in job.stderr
    assert attempts(space.run(*flags, "--restart-on-repeats", "rank.py").finish(1)) == 5
    assert attempts(space.run(*flags, "false").finish(1)) == 5


def test_a_stop_cuts_the_pause_between_attempts_short(space):
    job = space.run("--max-restarts", 9, "--restart-backoff", "1h", "false")
    job.expect("the restart waits 3600 s", stream="stderr")
    job.signal(signal.SIGTERM)
    assert attempts(job.finish(143)) == 2


def test_the_summary_gives_attempts_causes_and_time_lost(space):
    script = space.script("[lambda: 1 / 0, lambda: os.kill(os.getpid(), 9), int][attempt]()")
    job = space.run("--max-restarts", 2, "--restart-backoff", 1, script).finish(0)
    summary = job.stderr[job.stderr.index("rankwatch: the job succeeded after 3 attempts") :]
    assert re.search(r"attempt 0, EXCEPTION, .* lost: rank 0 raised: ZeroDivisionError", summary)
    assert re.search(r"attempt 1, KILLED, [\d.]+ s lost: rank 0 was killed", summary)
    assert "attempt 1, KILLED" in job.events()[-2]["detail"]


def test_a_lost_emulated_node_is_replaced(space):
    script = space.script("print(rank, os.getppid())\nif attempt == 0: signal.pause()")
    job = space.run("--emulate-nodes", 2, "--max-restarts", 1, script)
    os.kill(int(job.expect(r"1 (\d+)\n")[0]), signal.SIGKILL)
    assert job.finish(0).verdict() == ("NODE_LOST", [1])
