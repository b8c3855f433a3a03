"""The probe in real PyTorch jobs, in short. mistakes_test.py has the rest."""

import signal

from tests.interop.mistaken_jobs import cause_of, last_report, line_of, run


def test_a_deadlock_is_explained_with_default_flags_and_again_when_the_job_is_stopped(space):
    job = run(space, 2, "extra_collective")
    job.expect("it is left running", stream="stderr")
    assert "the job is stuck: rank 1 probably made a different call at step 6" in job.stderr
    assert f"float32[2, 3], at extra_collective ({line_of('extra_collective')})" in job.stderr
    assert "all_reduce(5 float32), from DDP's backward pass" in job.stderr
    job.signal(signal.SIGTERM)
    assert job.finish(143).verdict() == ("STOPPED", [])
    assert "before that, rank 1 probably made a different call" in last_report(job)


def test_an_exception_behind_a_barrier_is_the_verdict_in_warm_ranks_too(space):
    job = run(space, 2, "barrier_in_finally", "--preload", "torch", gloo_timeout=[2]).finish(1)
    assert job.verdict() == ("EXCEPTION", [1])
    assert "rank 1 raised: LookupError: no such class" in last_report(job)
    assert line_of("barrier_in_finally") in last_report(job)
    assert "cold, since" not in job.stderr
    assert cause_of(job) is None


def test_a_nan_gets_a_warning_with_its_step_and_rank(space):
    job = run(space, 2, "nan").finish(0)
    assert "NaN or infinite at step 7, first on rank 1" in job.stderr.splitlines()[-1]
